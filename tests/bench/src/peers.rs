//! Builds and starts the Java contenders in `tests/bench/peers`.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use tempfile::TempDir;
use weir_services::{install, process::run};

const POM: &str = include_str!("../peers/pom.xml");
/// The first with virtual threads.
const OLDEST_JAVA: u32 = 21;

pub struct Peers {
    jdk: PathBuf,
    jars: PathBuf,
    classes: TempDir,
}

impl Peers {
    pub fn build() -> Result<Self> {
        let (jdk, jars, classes) = (newest_jdk()?, jars()?.join("*"), tempfile::tempdir()?);
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("peers");
        let mut javac = Command::new(jdk.join("bin/javac"));
        javac.args(["-proc:none", "-Xlint:all,-classfile,-path,-try", "-Werror", "-cp"]).arg(&jars);
        run(javac
            .arg("-d")
            .arg(classes.path())
            .arg("-sourcepath")
            .arg(&sources)
            .arg(sources.join("Peer.java")))?;
        Ok(Self { jdk, jars, classes })
    }

    /// Takes the arguments that `Peer.java` describes.
    pub fn command(&self) -> Result<Command> {
        let mut java = Command::new(self.jdk.join("bin/java"));
        java.args(["-XX:+UseParallelGC", "-Xms1g", "-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=off"]);
        java.arg("--enable-native-access=ALL-UNNAMED");
        java.arg("-cp").arg(env::join_paths([&self.jars, self.classes.path()])?).arg("Peer");
        Ok(java)
    }
}

fn jars() -> Result<PathBuf> {
    install::cached(&install::name_for("peers", POM), |dir| install::jars(dir, POM, &[]))
}

fn newest_jdk() -> Result<PathBuf> {
    let major = |home: &Path| -> Option<u32> {
        let release = fs::read_to_string(home.join("release")).ok()?;
        release.split_once("JAVA_VERSION=\"")?.1.split(['.', '"']).next()?.parse().ok()
    };
    let installed = fs::read_dir("/usr/lib/jvm").into_iter().flatten().flatten().map(|entry| entry.path());
    let homes = installed.chain(env::var_os("JAVA_HOME").map(PathBuf::from));
    homes
        .filter(|home| major(home) >= Some(OLDEST_JAVA) && home.join("bin/javac").exists())
        .max_by_key(|home| major(home))
        .with_context(|| format!("the Java contenders need JDK {OLDEST_JAVA} or later: set JAVA_HOME to one"))
}
