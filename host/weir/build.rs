//! Lists the files under `assets/projects`, which `weir plugin new` carries. That folder links to the
//! SDKs, since a packaged crate can read nothing outside itself.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

const ROOT: &str = "assets/projects";
/// What tools leave in a source folder, besides names that begin with a dot.
const LITTER: [&str; 4] = ["__pycache__", "node_modules", "target", "package-lock.json"];

fn main() -> io::Result<()> {
    let mut files = Vec::new();
    collect(Path::new(ROOT), &mut files)?;
    files.sort();
    let mut list = String::from("&[\n");
    for file in &files {
        // Not the folders: litter in one would rebuild the binary.
        println!("cargo::rerun-if-changed={ROOT}/{file}");
        let path = format!("/{ROOT}/{file}");
        list += &format!("({file:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), {path:?}))),\n");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("projects.rs"), list + "]")
}

fn collect(folder: &Path, files: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with('.') || LITTER.contains(&&*name) {
            continue;
        }
        if path.is_dir() {
            collect(&path, files)?;
        } else {
            files.push(path.strip_prefix(ROOT).unwrap_or(&path).display().to_string());
        }
    }
    Ok(())
}
