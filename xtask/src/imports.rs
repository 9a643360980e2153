//! Checks that the code under `host` can be read from the bottom up: a crate depends only on those
//! below it, and sibling modules do not import each other in a cycle.
//!
//! A module stands for itself and everything inside it. It may use its parent, and its parent may use it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use proc_macro2::{TokenStream, TokenTree};
use syn::{
    Attribute, Item, UseTree,
    visit::{self, Visit},
};

/// The folders under `host`, from the bottom up.
const LAYERS: [&[&str]; 9] = [
    &["core"],
    &["engine"],
    &["insight"],
    &["brokers", "formats", "store"],
    &["sql"],
    &["sandbox"],
    &["api", "config"],
    &["runtime"],
    &["weir"],
];

pub fn check() -> Result<()> {
    let mut problems = Vec::new();
    for entry in fs::read_dir(crate::root().join("host"))? {
        let folder = entry?.path();
        let Ok(manifest) = fs::read_to_string(folder.join("Cargo.toml")) else { continue };
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        problems.extend(upward_dependencies(&name, &manifest));
        for root in ["src/lib.rs", "src/main.rs"].map(|file| folder.join(file)) {
            if root.exists() {
                let mut modules = Modules::default();
                modules.add(&[], &parse(&root)?, &folder.join("src"))?;
                problems.extend(modules.cycles().iter().map(|cycle| format!("a cycle in {name}:\n{cycle}")));
            }
        }
    }
    problems.sort();
    ensure!(problems.is_empty(), "the imports under host/ are out of order\n{}", problems.join("\n"));
    Ok(())
}

fn upward_dependencies(name: &str, manifest: &str) -> Vec<String> {
    let layer = |name: &str| LAYERS.iter().position(|layer| layer.contains(&name));
    let Some(own) = layer(name) else { return vec![format!("add {name} to LAYERS in {}", file!())] };
    let dependencies = manifest.split("\n[").filter(|table| table.starts_with("dependencies]"));
    dependencies
        .flat_map(str::lines)
        .filter_map(|line| line.strip_prefix("weir-")?.split(['.', ' ']).next())
        .filter(|other| layer(other).is_none_or(|other| other >= own))
        .map(|other| format!("{name} depends on {other}, which is not below it"))
        .collect()
}

fn parse(file: &Path) -> Result<Vec<Item>> {
    let read = || anyhow::Ok(syn::parse_file(&fs::read_to_string(file)?)?.items);
    read().with_context(|| format!("cannot read {}", file.display()))
}

/// The segments of a path. As the name of a module it starts below the crate's root.
type Segments = Vec<String>;

/// For each module, the siblings that it uses, with one example of each.
type Edges = BTreeMap<Segments, BTreeMap<Segments, String>>;

#[derive(Default)]
struct Modules(BTreeMap<Segments, Module>);

impl Modules {
    /// Adds a module and those inside it, whose files are in `folder`.
    fn add(&mut self, name: &[String], items: &[Item], folder: &Path) -> Result<()> {
        let mut module = Module::default();
        for item in items {
            match item {
                Item::Mod(child) if !is_test_only(&child.attrs) => {
                    let folder = folder.join(child.ident.to_string());
                    let name = [name, &[child.ident.to_string()]].concat();
                    let file = Some(folder.with_extension("rs")).filter(|file| file.exists());
                    match &child.content {
                        Some((_, items)) => self.add(&name, items, &folder)?,
                        None => self.add(&name, &parse(&file.unwrap_or(folder.join("mod.rs")))?, &folder)?,
                    }
                }
                _ => module.visit_item(item),
            }
        }
        self.0.insert(name.to_vec(), module);
        Ok(())
    }

    /// The module that `path` names, or that defines what it names. `None` if that is outside the crate.
    fn resolve(&self, from: &[String], path: &[String], hops: u8) -> Option<Segments> {
        let Some((first, rest)) = path.split_first() else { return Some(from.to_vec()) };
        let (module, child) = (self.0.get(from)?, [from, &path[..1]].concat());
        match first.as_str() {
            "crate" => self.resolve(&[], rest, hops),
            "self" => self.resolve(from, rest, hops),
            "super" => self.resolve(from.split_last()?.1, rest, hops),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest, hops),
            _ if module.defines.contains(first) => Some(from.to_vec()),
            _ => {
                // Globs can lead in a circle, and `use anyhow::anyhow` leads to itself.
                let hops = hops.checked_sub(1)?;
                match module.imports.get(first) {
                    Some(import) => self.resolve(from, &[import, rest].concat(), hops),
                    None => module.globs.iter().find_map(|glob| {
                        let source = self.resolve(from, glob, hops).filter(|source| source != from)?;
                        self.resolve(&source, path, hops)
                    }),
                }
            }
        }
    }

    fn edges(&self) -> Edges {
        const MAX_HOPS: u8 = 6;
        let mut edges = Edges::new();
        for (from, module) in &self.0 {
            for path in &module.paths {
                // A path uses each module on its way, as well as the one that defines the item.
                for to in (1..=path.len()).filter_map(|end| self.resolve(from, &path[..end], MAX_HOPS)) {
                    let Some(fork) = from.iter().zip(&to).position(|(a, b)| a != b) else { continue };
                    let siblings = edges.entry(from[..=fork].to_vec()).or_default();
                    let example = format!("{} uses {}", from.join("::"), path.join("::"));
                    siblings.entry(to[..=fork].to_vec()).or_insert(example);
                }
            }
        }
        edges
    }

    /// The shortest cycle through each edge that is on one, as a line for each of its edges.
    fn cycles(&self) -> BTreeSet<String> {
        let edges = self.edges();
        let pairs = edges.iter().flat_map(|(from, used)| used.keys().map(move |to| (from, to)));
        let cycles = pairs.filter_map(|(from, to)| shortest_route(&edges, to, from));
        cycles.map(|cycle| describe(&edges, cycle)).collect()
    }
}

fn shortest_route<'a>(edges: &'a Edges, from: &'a Segments, to: &Segments) -> Option<Vec<&'a Segments>> {
    let (mut routes, mut seen) = (VecDeque::from([vec![from]]), BTreeSet::from([from]));
    while let Some(route) = routes.pop_front() {
        let last = *route.last()?;
        if last == to {
            return Some(route);
        }
        let next = edges.get(last).into_iter().flat_map(BTreeMap::keys);
        routes.extend(
            next.filter(|&module| seen.insert(module)).map(|module| [&route[..], &[module]].concat()),
        );
    }
    None
}

/// Starts at the first name, so that a cycle reads the same from whichever edge it was found.
fn describe(edges: &Edges, mut cycle: Vec<&Segments>) -> String {
    let first = (0..cycle.len()).min_by_key(|&index| cycle[index]).unwrap_or(0);
    cycle.rotate_left(first);
    let steps = cycle.iter().zip(cycle.iter().cycle().skip(1));
    let lines = steps.map(|(&a, &b)| format!("  {} -> {}: {}", a.join("::"), b.join("::"), edges[a][b]));
    lines.collect::<Vec<_>>().join("\n")
}

#[derive(Default)]
struct Module {
    defines: BTreeSet<String>,
    imports: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    /// Every path that the code names, as it is written.
    paths: BTreeSet<Segments>,
}

impl Module {
    fn import(&mut self, mut path: Segments, tree: &UseTree) {
        let (ident, alias) = match tree {
            UseTree::Path(step) => {
                return self.import([path, vec![step.ident.to_string()]].concat(), &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(path.clone(), tree));
            }
            UseTree::Glob(_) => {
                self.paths.insert(path.clone());
                return self.globs.push(path);
            }
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        path.extend((ident != "self").then(|| ident.to_string()));
        self.imports.extend(alias.or(path.last().cloned()).map(|name| (name, path.clone())));
        self.paths.insert(path);
    }

    /// Finds the paths among a macro's arguments, which `syn` leaves unparsed.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Segments::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(ident) if colons == 2 => {
                    path.push(ident.to_string());
                    self.paths.insert(path.clone());
                }
                TokenTree::Ident(ident) => path = vec![ident.to_string()],
                TokenTree::Group(group) => self.scan(group.stream()),
                _ => path.clear(),
            }
            colons = 0;
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = match item {
            Item::Const(item) => (&item.attrs, Some(&item.ident)),
            Item::Enum(item) => (&item.attrs, Some(&item.ident)),
            Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
            Item::Impl(item) => (&item.attrs, None),
            Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
            Item::Static(item) => (&item.attrs, Some(&item.ident)),
            Item::Struct(item) => (&item.attrs, Some(&item.ident)),
            Item::Trait(item) => (&item.attrs, Some(&item.ident)),
            Item::Type(item) => (&item.attrs, Some(&item.ident)),
            Item::Use(item) => (&item.attrs, None),
            _ => return,
        };
        if !is_test_only(attributes) {
            self.defines.extend(name.map(ToString::to_string));
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_test_only(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import(Segments::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan(call.tokens.clone());
    }

    /// `pub(in crate::a)` uses nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| {
        let condition = list.tokens.to_string().replace(' ', "");
        list.path.is_ident("cfg") && (condition == "test" || condition.starts_with("all(test,"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycles(source: &str) -> Vec<String> {
        let mut modules = Modules::default();
        modules.add(&[], &syn::parse_file(source).unwrap().items, Path::new("")).unwrap();
        modules.cycles().into_iter().collect()
    }

    #[test]
    fn a_cycle_is_found_through_re_exports_inline_paths_and_macros() {
        let found = cycles(
            "mod top {
                pub use self::{a::inner::A as Renamed, b::*};
                mod a { pub mod inner { pub struct A(crate::top::B); } }
                mod b { pub struct B; fn f() { println!(\"{}\", super::c::C); } }
                mod c { use super::Renamed; pub const C: u8 = 0; }
            }",
        );
        let lines = [
            "  top::a -> top::b: top::a::inner uses crate::top::B",
            "  top::b -> top::c: top::b uses super::c",
            "  top::c -> top::a: top::c uses super::Renamed",
        ];
        assert_eq!(found, [lines.join("\n")]);
    }

    #[test]
    fn parents_and_tests_make_no_cycle() {
        let found = cycles(
            "use a::A;
            struct Root;
            mod a { use crate::{Root, b::B}; pub struct A; }
            mod b {
                use anyhow::anyhow;
                pub struct B;
                impl B { #[cfg(test)] fn a() -> crate::A {} }
                #[cfg(test)] use crate::A;
                #[cfg(test)] mod tests { use crate::a::A; }
            }",
        );
        assert_eq!(found, [""; 0]);
    }

    #[test]
    fn only_tests_may_depend_on_a_crate_above() {
        let manifest = "\n[dependencies]\nweir-core.workspace = true\nweir-store = { path = '../store' }\n\
                        [dev-dependencies]\nweir-insight.workspace = true";
        assert_eq!(
            upward_dependencies("engine", manifest),
            ["engine depends on store, which is not below it"]
        );
    }
}
