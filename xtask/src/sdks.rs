//! The Python and JavaScript SDKs: their tools, their unit tests, and the guests that are written with them.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use weir_services::{install, node, process::run};

use crate::{execute, root};

/// Each has a folder for each language, in which each file is a guest.
const GUEST_FOLDERS: [&str; 2] = ["plugins", "tests/conformance"];
const TEMPLATES: [&str; 2] = ["handler", "policy"];
/// Of each guest, so that a few checkouts on one machine do not evict each other's.
const BUILDS_KEPT: usize = 3;

struct Language {
    name: &'static str,
    extension: &'static str,
    /// All that a component depends on, besides its own source and the WIT.
    inputs: [&'static str; 2],
    /// The SDK's own build command, which `weir plugin build` runs too.
    builder: fn() -> Result<Command>,
}

const LANGUAGES: [Language; 2] = [
    Language {
        name: "python",
        extension: "py",
        inputs: ["guest-sdk/python/weir_sdk", "guest-sdk/python/requirements.txt"],
        builder: || python("weir_sdk.build"),
    },
    Language {
        name: "js",
        extension: "ts",
        inputs: ["guest-sdk/js/weir-sdk", "guest-sdk/js/package-lock.json"],
        builder: || script("weir-sdk/bin/build.js"),
    },
];

/// Writes every guest to `target/plugins/NAME-LANGUAGE.wasm`.
pub fn build() -> Result<()> {
    build_folders(&GUEST_FOLDERS)
}

/// Apart from the rest, since each takes long to build and no test needs them.
pub fn build_for_benchmark() -> Result<()> {
    build_folders(&["tests/bench/guests"])
}

fn build_folders(folders: &[&str]) -> Result<()> {
    let output = root().join("target/plugins");
    fs::create_dir_all(&output)?;
    for language in &LANGUAGES {
        for folder in folders {
            let sources = files(&root().join(folder).join(language.name))?;
            for source in sources.iter().filter(|file| file.extension() == Some(language.extension.as_ref()))
            {
                let stem = source.file_stem().unwrap_or_default().display().to_string();
                let name = format!("{}-{}", stem.replace('_', "-"), language.name);
                // A running test never sees half a file.
                let partial = output.join(format!("{name}.{}.partial", std::process::id()));
                fs::copy(component(language, source, &name)?, &partial)?;
                fs::rename(partial, output.join(format!("{name}.wasm")))?;
            }
        }
    }
    Ok(())
}

/// The unit tests of both SDKs, and those of their templates.
pub fn test() -> Result<()> {
    let (python_sdk, js_sdk) = (root().join("guest-sdk/python"), root().join("guest-sdk/js"));
    let folders = TEMPLATES.map(|name| format!("template/{name}"));
    let mut tsx = script("node_modules/.bin/tsx")?;
    tsx.args(["--test", "--test-reporter=spec"]).current_dir(&js_sdk);
    for folder in folders.iter().map(String::as_str).chain(["tests"]) {
        // Apart, since both templates have a module `plugin`.
        execute(
            python("pytest")?.args(["-q", "-p", "no:cacheprovider"]).current_dir(python_sdk.join(folder)),
        )?;
        let sources = files(&js_sdk.join(folder))?;
        tsx.args(sources.iter().filter(|file| file.to_string_lossy().ends_with(".test.ts")));
    }
    execute(&mut tsx)
}

pub fn ruff() -> Result<Command> {
    python("ruff")
}

/// With the bindings that componentize-py gives a component, for both worlds at once.
pub fn mypy() -> Result<Command> {
    let bindings = root().join("target/python-bindings");
    if bindings.exists() {
        fs::remove_dir_all(&bindings)?;
    }
    let mut generate = Command::new(virtual_environment()?.join("bin/componentize-py"));
    generate.args(["--wit-path=wit", "--world=stepped-handler", "--world=policy", "bindings"]);
    generate.arg(&bindings);
    run(generate.current_dir(root()))?;
    python("mypy")
}

pub fn tsc() -> Result<Command> {
    link_node_modules()?;
    node::tool("tsc")
}

/// A build takes many seconds and never gives the same bytes twice, so wasmtime's cache too is of use
/// only if builds are kept. They are, by their inputs.
fn component(language: &Language, source: &Path, name: &str) -> Result<PathBuf> {
    // A guest may import those beside it.
    let mut inputs = vec![source.parent().unwrap_or(source).to_owned(), root().join("wit")];
    inputs.extend(language.inputs.map(|input| root().join(input)));
    let folder = install::cache_dir()?.join("components").join(name);
    let built = folder.join(format!("{}.wasm", fingerprint(&inputs)?));
    let _lock = install::lock(&format!("component-{name}"))?;
    if !built.exists() {
        execute(
            (language.builder)()?.arg(source).arg("--wit").arg(root().join("wit")).arg("--out").arg(&built),
        )?;
        let mut builds = files(&folder)?;
        builds.sort_by_key(|build| build.metadata().and_then(|metadata| metadata.modified()).ok());
        builds.iter().rev().skip(BUILDS_KEPT).try_for_each(fs::remove_file)?;
    }
    Ok(built)
}

/// `python -m MODULE`, which finds the SDK.
fn python(module: &str) -> Result<Command> {
    let mut python = Command::new(virtual_environment()?.join("bin/python"));
    python.args(["-B", "-m", module]).env("PYTHONPATH", root().join("guest-sdk/python"));
    Ok(python)
}

/// It is made in its place, since its scripts name their own path.
fn virtual_environment() -> Result<PathBuf> {
    let requirements = root().join("guest-sdk/python/requirements.txt");
    let name = format!("python-tools-{}", fingerprint(&[&requirements])?);
    let dir = install::cache_dir()?.join(&name);
    let _lock = install::lock(&name)?;
    let complete = dir.join("complete");
    if !complete.exists() {
        eprintln!("Installing {}", requirements.display());
        let python = install::program("python3", "python3")?;
        if run(Command::new(&python).args(["-c", "import ensurepip"])).is_err() {
            install::debian_packages(&["python3-venv"])?;
        }
        run(Command::new(python).args(["-m", "venv", "--clear"]).arg(&dir))?;
        run(Command::new(dir.join("bin/pip")).args(["install", "--requirement"]).arg(requirements))?;
        fs::write(complete, "")?;
    }
    Ok(dir)
}

/// Node.js, running a file under `guest-sdk/js`.
fn script(path: &str) -> Result<Command> {
    link_node_modules()?;
    let mut node = Command::new(install::program("node", "nodejs")?);
    node.arg(root().join("guest-sdk/js").join(path));
    Ok(node)
}

/// Checkouts share one installation. Modules are looked up only in folders above their importer.
fn link_node_modules() -> Result<()> {
    let sdk = root().join("guest-sdk/js");
    let name = format!("js-tools-{}", fingerprint(&[sdk.join("package-lock.json")])?);
    let installed = install::cached(&name, |dir| {
        eprintln!("Installing {}", sdk.join("package.json").display());
        for file in ["package.json", "package-lock.json"] {
            fs::copy(sdk.join(file), dir.join(file))?;
        }
        run(Command::new(install::program("npm", "npm")?).args(["ci", "--ignore-scripts"]).current_dir(dir))
            .map(drop)
    })?;
    let (link, modules) = (sdk.join("node_modules"), installed.join("node_modules"));
    if fs::read_link(&link).is_ok_and(|target| target != modules) {
        fs::remove_file(&link)?;
    }
    if !link.exists() {
        symlink(modules, &link).with_context(|| format!("cannot create {}", link.display()))?;
    }
    Ok(())
}

fn fingerprint(paths: &[impl AsRef<Path>]) -> Result<String> {
    let mut hasher = DefaultHasher::new();
    for path in paths {
        for file in files(path.as_ref())? {
            (file.file_name(), fs::read(&file)?).hash(&mut hasher);
        }
    }
    Ok(format!("{:016x}", hasher.finish()))
}

/// The file itself, or all files below the folder but Python's caches, in a fixed order.
fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if path.is_file() {
        return Ok(vec![path.to_owned()]);
    }
    let mut found = Vec::new();
    for entry in fs::read_dir(path).with_context(|| format!("cannot read {}", path.display()))? {
        let entry = entry?;
        if entry.file_name() != "__pycache__" {
            found.extend(files(&entry.path())?);
        }
    }
    found.sort();
    Ok(found)
}
