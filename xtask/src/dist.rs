//! The release archive: all that a machine needs to run Weir and to write plugins for it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::root;

/// The last three are there because the docs link to them.
const COPIED: [&str; 8] = [
    "README.md",
    "LICENSE-MIT",
    "LICENSE-APACHE",
    "config",
    "docs",
    "wit",
    "plugins/python/validate.py",
    "plugins/js/validate.ts",
];
/// Each shell, and the name under which it looks for the script.
const COMPLETIONS: [(&str, &str); 3] = [("bash", "weir.bash"), ("zsh", "_weir"), ("fish", "weir.fish")];

/// Writes the archive and its checksum into `target/dist`. The plugins must be built.
pub fn assemble(binary: &Path) -> Result<PathBuf> {
    let sh = Shell::new()?;
    let binary = std::path::absolute(binary)?;
    sh.change_dir(root());
    let platform = cmd!(sh, "rustc --print host-tuple").read()?;
    let name = format!("weir-{}-{platform}", env!("CARGO_PKG_VERSION"));
    let scratch = sh.create_temp_dir()?;
    let (scratch, folder) = (scratch.path(), &scratch.path().join(&name));

    sh.create_dir(folder)?;
    let weir = &folder.join("weir");
    cmd!(sh, "strip -o {weir} {binary}").quiet().run()?;
    check_libraries(&cmd!(sh, "readelf --dynamic {weir}").read()?)?;
    sh.write_file(folder.join("THIRD-PARTY-NOTICES.txt"), crate::notices::text()?)?;
    // Only what is committed: a checkout's config/ may hold secrets and a host's data.
    for file in cmd!(sh, "git ls-files -z -- {COPIED...}").read()?.split_terminator('\0') {
        sh.write_file(folder.join(file), sh.read_binary_file(file)?)?;
    }
    let example = folder.join("config/weir.toml");
    sh.write_file(&example, sh.read_file(&example)?.replace("../target/plugins/", "../plugins/"))?;
    for sample in sh.read_dir("plugins")?.iter().filter(|sample| sample.join("Cargo.toml").exists()) {
        let file = Path::new(sample.file_name().unwrap_or_default()).with_extension("wasm");
        sh.write_file(
            folder.join("plugins").join(&file),
            sh.read_binary_file(Path::new("target/plugins").join(&file))?,
        )?;
    }
    for (shell, file) in COMPLETIONS {
        sh.write_file(
            folder.join("completions").join(file),
            cmd!(sh, "{weir} completions {shell}").read()? + "\n",
        )?;
    }

    let (output, archive) = (sh.create_dir("target/dist")?, format!("{name}.tar.gz"));
    sh.change_dir(&output);
    cmd!(
        sh,
        "tar --create --gzip --sort=name --owner=0 --group=0 --file {archive} --directory {scratch} {name}"
    )
    .quiet()
    .run()?;
    sh.write_file(format!("{archive}.sha256"), cmd!(sh, "sha256sum {archive}").read()? + "\n")?;
    try_out(&output.join(&archive)).context("the archive does not work")?;
    Ok(output.join(archive))
}

/// The C library comes in several files, and libgcc with it.
fn check_libraries(dynamic_section: &str) -> Result<()> {
    const ALLOWED: [&str; 6] =
        ["[libc.so", "[libm.so", "[libdl.so", "[libpthread.so", "[libgcc_s.so", "[ld-linux"];
    let needed = dynamic_section.lines().filter(|line| line.contains("(NEEDED)"));
    let others = Vec::from_iter(needed.filter(|line| !ALLOWED.iter().any(|name| line.contains(name))));
    ensure!(others.is_empty(), "the binary needs more than the C library: {others:?}");
    Ok(())
}

/// Unpacks it elsewhere, and uses the binary, the example and a sample plugin together.
fn try_out(archive: &Path) -> Result<()> {
    let sh = Shell::new()?;
    let elsewhere = sh.create_temp_dir()?;
    sh.change_dir(elsewhere.path());
    cmd!(sh, "tar --extract --strip-components=1 --file {archive}").quiet().run()?;
    let weir = elsewhere.path().join("weir");
    cmd!(sh, "{weir} check --offline --config config/weir.toml").read()?;
    let schema = cmd!(sh, "{weir} schema").read()?;
    ensure!(schema == sh.read_file("config/weir.schema.json")?.trim_end(), "its schema is not its binary's");
    Ok(())
}
