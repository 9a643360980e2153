//! `weir plugin new`. The project carries its own copy of the SDK, so it builds with no checkout of Weir.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use weir_config::schema_text;
use weir_sandbox::World;

use super::{
    assets::{Layout, assets_in, create},
    project::{COMPONENT, Language},
};
use crate::terminal::say;

const MAX_NAME_CHARS: usize = 100;

const CARGO_CONFIG: &str = r#"# The sandbox checks its limits at each function call, so code with fewer calls runs faster there.
[target.'cfg(target_family = "wasm")']
rustflags = ["-Cllvm-args=--inline-threshold=1000"]
"#;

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
    let mut files =
        Vec::from_iter(layout.sdk_files().into_iter().map(|(path, text)| (Path::new(sdk).join(path), text)));
    // The manifest names the plugin. Crates of one name that share a target directory can also be given each other's build.
    let package = name.to_lowercase().replace('.', "-");
    for (path, text) in assets_in(&format!("{assets}/template/{}", world.name())) {
        let text = match path {
            "Cargo.toml" => text.replacen("name = \"plugin\"", &format!("name = \"plugin-{package}\""), 1),
            "package.json" => {
                text.replacen('{', &format!("{{\n  \"name\": \"{package}\",\n  \"version\": \"0.1.0\","), 1)
            }
            _ => text.to_owned(),
        };
        files.push((path.into(), text.into()));
    }
    if assets == "rust" {
        files.push((".cargo/config.toml".into(), CARGO_CONFIG.into()));
    }
    if assets == "python" {
        files.push((
            "pyproject.toml".into(),
            format!("[project]\nname = \"{package}\"\nversion = \"0.1.0\"\n").into(),
        ));
    }
    let own = assets_in(world.name()).chain(assets_in("any"));
    files.extend(own.map(|(path, text)| (path.into(), filled(text).into_bytes())));
    files.push((".gitignore".into(), format!("/{COMPONENT}\n/weir-data\n{ignored}\n").into()));
    files.push(("weir.schema.json".into(), schema_text().into()));
    files
}
