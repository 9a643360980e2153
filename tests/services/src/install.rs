//! Installs what a service needs, once, however many processes ask at the same time.

use std::{
    env,
    fs::{self, File},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::process::run;

/// `~/.cache/weir`, created if need be.
pub fn cache_dir() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let base =
        base.or_else(|| Some(env::home_dir()?.join(".cache"))).context("set HOME or XDG_CACHE_HOME")?;
    let dir = base.join("weir");
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    Ok(dir)
}

/// Excludes other processes that lock the same name, until the file is dropped.
pub fn lock(name: &str) -> Result<File> {
    let file = File::create(cache_dir()?.join(format!("{name}.lock")))?;
    file.lock()?;
    Ok(file)
}

/// The cache's folder `name`. If it is missing, `fill` makes its contents; a failure leaves nothing behind.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let dir = cache_dir()?.join(name);
    let _lock = lock(name)?;
    if !dir.exists() {
        let staging = tempfile::tempdir_in(cache_dir()?)?;
        fill(staging.path()).with_context(|| format!("cannot install {name}"))?;
        fs::rename(staging.keep(), &dir)?;
    }
    Ok(dir)
}

/// The cache's folder `name`, with these conda-forge packages in it. They must not mind being moved.
pub fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let dir = cached(name, |dir| {
        let micromamba = find("micromamba").context("put micromamba on PATH, then run this again")?;
        eprintln!("Installing {}", packages.join(" "));
        let options = "create --yes --quiet --override-channels --channel conda-forge --prefix";
        run(Command::new(micromamba).args(options.split(' ')).arg(dir.join("env")).args(packages)).map(drop)
    })?;
    Ok(dir.join("env"))
}

/// Fetches the jars that `pom` depends on into `dir`. `options` go to Maven.
pub fn jars(dir: &Path, pom: &str, options: &[&str]) -> Result<()> {
    fs::write(dir.join("pom.xml"), pom)?;
    let mut maven = Command::new(program("mvn", "maven")?);
    maven.current_dir(dir).args(["--batch-mode", "--quiet", "-DoutputDirectory=."]).args(options);
    run(maven.arg("org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies")).map(drop)
}

/// Python, and a folder for its `PYTHONPATH` that has these packages.
pub fn python_with(stem: &str, requirements: &str) -> Result<(PathBuf, PathBuf)> {
    let python = program("python3", "python3")?;
    let packages = cached(&name_for(stem, requirements), |dir| {
        if run(Command::new(&python).args(["-m", "pip", "--version"])).is_err() {
            debian_packages(&["python3-pip"])?;
        }
        let install = ["-m", "pip", "install", "--quiet", "--target"];
        run(Command::new(&python).args(install).arg(dir).args(requirements.lines())).map(drop)
    })?;
    Ok((python, packages))
}

/// A name for [`cached`] that changes with what the folder is made from.
pub fn name_for(stem: &str, sources: impl Hash) -> String {
    format!("{stem}-{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(sources))
}

/// The cache's folder `name`, emptied.
pub fn empty_dir(name: &str) -> Result<PathBuf> {
    remove_dir(name)?;
    let dir = cache_dir()?.join(name);
    fs::create_dir(&dir)?;
    Ok(dir)
}

pub fn remove_dir(name: &str) -> Result<()> {
    let dir = cache_dir()?.join(name);
    if dir.exists() {
        fs::remove_dir_all(dir)?;
    }
    Ok(())
}

/// Looks on `PATH`, and where Debian keeps servers.
pub fn find(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).chain(["/usr/sbin".into()]).map(|dir| dir.join(name)).find(|file| file.is_file())
}

/// Finds a program, installing its Debian package if it is missing.
pub fn program(name: &str, package: &str) -> Result<PathBuf> {
    if find(name).is_none() {
        debian_packages(&[package])?;
    }
    find(name).with_context(|| format!("`{name}` is not on PATH, though the package {package} is installed"))
}

pub fn debian_packages(packages: &[&str]) -> Result<()> {
    let _lock = lock("apt")?;
    let names = packages.join(" ");
    eprintln!("Installing {names}");
    let apt_get = || {
        let mut command = as_root();
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-y", "-o", "DPkg::Lock::Timeout=300"]);
        command
    };
    run(apt_get().arg("update"))
        .and_then(|_| run(apt_get().args(["install", "--no-install-recommends"]).args(packages)))
        .map(drop)
        .with_context(|| format!("cannot install {names}: install it yourself, then run this again"))
}

/// Installs a package that comes with a system service of its name, and turns that service off.
pub fn debian_server(package: &str) -> Result<()> {
    debian_packages(&[package])?;
    run(as_root().args(["invoke-rc.d", package, "stop"]))?;
    run(as_root().args(["update-rc.d", package, "disable"])).map(drop)
}

/// Puts a Debian package's files into `dir`, and installs only the libraries that it needs. No service starts.
pub fn unpack_debian_package(package: &str, dir: &Path) -> Result<()> {
    let downloads = tempfile::tempdir()?;
    let download = || run(Command::new("apt-get").args(["download", package]).current_dir(&downloads));
    // Installing nothing refreshes the lists of packages.
    download().or_else(|_| debian_packages(&[]).and_then(|()| download()))?;
    let file = fs::read_dir(&downloads)?.next().context("no package came")??.path();
    run(Command::new("dpkg-deb").arg("--extract").arg(&file).arg(dir))?;

    let needs = run(Command::new("dpkg-deb").arg("--field").arg(&file).arg("Depends"))?;
    let is_installed = |name: &str| {
        let status = run(Command::new("dpkg-query").args(["--show", "--showformat=${Status}", name]));
        status.is_ok_and(|status| status.contains("ok installed"))
    };
    let names = needs.split(',').filter_map(|need| need.split_whitespace().next());
    let is_library = |name: &str| name.starts_with("lib") && !name.starts_with("libjs-");
    let missing = Vec::from_iter(names.filter(|name| is_library(name) && !is_installed(name)));
    if missing.is_empty() { Ok(()) } else { debian_packages(&missing) }
}

fn as_root() -> Command {
    Command::new(if rustix::process::geteuid().is_root() { "env" } else { "sudo" })
}
