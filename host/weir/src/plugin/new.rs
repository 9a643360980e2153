//! `weir plugin new`. The project carries its own copy of the SDK, so it builds with no checkout of Weir.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use weir_config::schema_text;
use weir_sandbox::World;

use super::project::{COMPONENT, Language};
use crate::terminal::say;

/// The files under `assets/projects`, by their path there.
const ASSETS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/projects.rs"));
/// Keeps cargo from taking a manifest among the assets for a crate, which it would not pack.
const DISGUISE: &str = ".in";
const MAX_NAME_CHARS: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// The folder to make. Its name is also the pipeline's and the topic's
    name: PathBuf,
    /// The language to write it in
    #[arg(long, ignore_case = true)]
    lang: Language,
    /// Start a policy rather than a handler
    #[arg(long)]
    policy: bool,
}

struct Layout {
    assets: &'static str,
    sdk: &'static str,
    source: &'static str,
    native_test: &'static str,
    ignored: &'static str,
}

impl Layout {
    fn of(language: Language) -> Self {
        let (assets, sdk, source, native_test, ignored) = match language {
            Language::Rust => ("rust", "weir-sdk", "src/lib.rs", "cargo test", "/target"),
            Language::Python => {
                ("python", "weir_sdk", "plugin.py", ".venv/bin/python -m pytest", "/.venv\n__pycache__")
            }
            Language::Js => ("js", "weir-sdk", "plugin.ts", "npm test", "node_modules"),
        };
        Self { assets, sdk, source, native_test, ignored }
    }
}

pub fn run(args: Args) -> Result<()> {
    let (folder, layout) = (&args.name, Layout::of(args.lang));
    let name = name_of(folder)?;
    let mut present = fs::read_dir(folder).into_iter().flatten().flatten();
    ensure!(
        present.all(|entry| entry.file_name() == ".git"),
        "{} exists and is not empty; choose another name",
        folder.display()
    );
    let world = if args.policy { World::Policy } else { World::Handler };
    for (path, contents) in files(&name, &layout, world) {
        let path = folder.join(path);
        create(&path, &contents).with_context(|| format!("cannot write {}", path.display()))?;
    }
    say(format!("Wrote the {} {}. In its folder, run:", world.name(), folder.join(layout.source).display()))?;
    say("")?;
    for command in ["weir plugin build", "weir plugin test", "weir run --create-topics"] {
        say(format!("  {command}"))?;
    }
    Ok(())
}

fn name_of(folder: &Path) -> Result<String> {
    let whole = std::path::absolute(folder).context("cannot tell where the folder would be")?;
    let name = whole.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    ensure!(
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(is_allowed)
            && name.len() <= MAX_NAME_CHARS,
        "{name:?} cannot name a pipeline and its topic; use up to {MAX_NAME_CHARS} letters, digits, `.`, `_` and `-`, \
         beginning with a letter or digit"
    );
    Ok(name)
}

fn files(name: &str, layout: &Layout, world: World) -> Vec<(PathBuf, Vec<u8>)> {
    let Layout { assets, sdk, source, native_test, ignored } = *layout;
    let blanks = [
        ("name", name),
        ("world", world.name()),
        ("source", source),
        ("native_test", native_test),
        ("sdk", sdk),
    ];
    let filled = |text: &str| {
        blanks
            .iter()
            .fold(text.to_owned(), |text, (blank, value)| text.replace(&format!("{{{{{blank}}}}}"), value))
    };
    let copies = [
        (format!("{assets}/sdk"), PathBuf::from(sdk)),
        ("wit".to_owned(), Path::new(sdk).join("wit")),
        ("licences".to_owned(), sdk.into()),
        (format!("{assets}/template/{}", world.name()), PathBuf::new()),
    ];
    let mut files: Vec<(PathBuf, Vec<u8>)> = Vec::new();
    for (from, to) in copies {
        files.extend(assets_in(&from).map(|(path, text)| (to.join(path), text.into())));
    }
    // Crates of one name that share a target directory can be given each other's build.
    if let Some((_, manifest)) = files.iter_mut().find(|(path, _)| path == "Cargo.toml") {
        let named = format!("name = \"plugin-{}\"", name.to_lowercase().replace('.', "-"));
        let renamed = String::from_utf8_lossy(manifest).replacen("name = \"plugin\"", &named, 1);
        *manifest = renamed.into_bytes();
    }
    let own = assets_in(world.name()).chain(assets_in("any"));
    files.extend(own.map(|(path, text)| (path.into(), filled(text).into_bytes())));
    files.push((".gitignore".into(), format!("/{COMPONENT}\n/weir-data\n{ignored}\n").into()));
    files.push(("weir.schema.json".into(), schema_text().into()));
    files
}

fn assets_in(folder: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    ASSETS.iter().filter_map(move |&(path, text)| {
        let path = path.strip_prefix(folder)?.strip_prefix('/')?;
        Some((path.strip_suffix(DISGUISE).unwrap_or(path), text))
    })
}

fn create(path: &Path, contents: &[u8]) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mode = if contents.starts_with(b"#!/") { 0o777 } else { 0o666 };
    fs::File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(contents)
}
