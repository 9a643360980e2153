//! PostgreSQL: one server that `cargo xtask up` shares, and private ones to break.
//!
//! The server refuses to run as root, so for root it runs as `nobody`. It speaks TLS too.

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{
    certificates, install,
    process::{self, Server, Signal, run},
};

/// Not the usual port, which Debian's own server may hold.
pub const PORT: u16 = 15432;
pub const PASSWORD: &str = "loopback-only";

const SHARED: &str = "postgres-shared";
const NOBODY: u32 = 65534;

/// A server with a superuser `weir` and a database `weir`. Dropping it ends it.
pub struct Postgres {
    server: Option<Server>,
    programs: PathBuf,
    dir: PathBuf,
    port: u16,
}

impl Postgres {
    /// Keeps its files in `dir`, whose parents must be open to other users, as `/tmp` is.
    pub fn start(dir: &Path, port: u16) -> Result<Self> {
        let mut postgres = Self::prepare(dir, port)?;
        postgres.restart()?;
        Ok(postgres)
    }

    pub fn url(&self) -> String {
        url(self.port)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The PEM certificate that vouches for the server as `127.0.0.1`, and under no other name.
    pub fn ca_file(&self) -> PathBuf {
        self.dir.join(certificates::CA)
    }

    /// Stops without a checkpoint, so the next start recovers as after a crash.
    pub fn stop(&mut self) -> Result<()> {
        self.server.take().map_or(Ok(()), |server| server.stop(Signal::QUIT))
    }

    /// Stops the server hard if it runs, and starts it on the same port and data.
    pub fn restart(&mut self) -> Result<()> {
        self.stop()?;
        self.server = Some(Server::start(&mut self.command(), &self.log(), || self.sql("SELECT").is_ok())?);
        Ok(())
    }

    /// Runs statements through `psql`. Returns a line for each row, with tabs between columns.
    pub fn sql(&self, statements: &str) -> Result<String> {
        let mut psql = Command::new(self.programs.join("psql"));
        psql.args(["-XqAt", "-F", "\t", "-v", "ON_ERROR_STOP=1", "-c", statements, &self.url()]);
        Ok(run(psql.env("PGCONNECT_TIMEOUT", "10"))?.trim_end().to_owned())
    }

    /// The whole database, as statements for [`Postgres::sql`].
    pub fn dump(&self) -> Result<String> {
        let dump =
            run(Command::new(self.programs.join("pg_dump")).args(["--inserts", "--no-owner", &self.url()]))?;
        let is_for_the_server =
            |line: &&str| !line.starts_with('\\') && !line.starts_with("--") && !line.is_empty();
        Ok(dump.lines().filter(is_for_the_server).flat_map(|line| [line, "\n"]).collect())
    }

    /// Like [`Postgres::sql`], for more than a command line holds.
    pub fn load(&self, file: &Path) -> Result<()> {
        let mut psql = Command::new(self.programs.join("psql"));
        run(psql.args(["-Xq", "-v", "ON_ERROR_STOP=1", &self.url(), "-f"]).arg(file)).map(drop)
    }

    fn prepare(dir: &Path, port: u16) -> Result<Self> {
        fs::create_dir_all(dir)?;
        let postgres = Self { server: None, programs: programs()?, dir: dir.canonicalize()?, port };
        if dir.join("data").exists() {
            return Ok(postgres);
        }
        certificates::write(dir)?;
        fs::write(dir.join("password"), PASSWORD)?;
        fs::set_permissions(dir.join(certificates::KEY), Permissions::from_mode(0o600))?;
        if is_root() {
            for name in [".", "password", certificates::CERTIFICATE, certificates::KEY] {
                chown(dir.join(name), Some(NOBODY), Some(NOBODY))?;
            }
        }
        let options = "-D data -U weir --pwfile=password -A scram-sha-256 -E UTF8 --no-locale --no-sync";
        run(postgres.program("initdb").args(options.split(' ')))?;
        fs::write(dir.join("create.sql"), "CREATE DATABASE weir\n")?;
        let mut single_user = postgres.program("postgres");
        single_user.args(["--single", "-F", "-D", "data", "postgres"]);
        let created = single_user.stdin(fs::File::open(dir.join("create.sql"))?).output()?;
        anyhow::ensure!(created.status.success(), "{}", String::from_utf8_lossy(&created.stderr));
        Ok(postgres)
    }

    fn command(&self) -> Command {
        let mut postgres = self.program("postgres");
        postgres.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-N", "300", "-l"]);
        postgres.arg(format!("--port={}", self.port));
        postgres.arg(format!("--ssl_cert_file=../{}", certificates::CERTIFICATE));
        postgres.arg(format!("--ssl_key_file=../{}", certificates::KEY));
        postgres
    }

    fn program(&self, name: &str) -> Command {
        let mut command = Command::new(self.programs.join(name));
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(&self.dir);
        command
    }

    fn log(&self) -> PathBuf {
        self.dir.join("server.log")
    }
}

impl Drop for Postgres {
    /// A kill would leave the server's children and shared memory behind.
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

pub fn url(port: u16) -> String {
    format!("postgres://weir:{PASSWORD}@127.0.0.1:{port}/weir")
}

/// Starts the shared server on [`PORT`], empty, unless it is up. Returns whether this call started it.
pub fn up() -> Result<bool> {
    let _lock = install::lock(SHARED)?;
    if process::is_listening(PORT) {
        return Ok(false);
    }
    down()?;
    // Not in the cache, which `nobody` cannot enter when it is root's.
    let dir = tempfile::Builder::new().prefix("weir-postgres-").tempdir()?.keep();
    std::os::unix::fs::symlink(&dir, install::cache_dir()?.join(SHARED))?;
    let postgres = Postgres::prepare(&dir, PORT)?;
    Server::start_detached(SHARED, &mut postgres.command(), &postgres.log(), || {
        postgres.sql("SELECT").is_ok()
    })?;
    Ok(true)
}

/// Ends the shared server if [`up`] started it, and deletes its data.
pub fn down() -> Result<()> {
    process::stop_detached(SHARED, Signal::QUIT)?;
    let link = install::cache_dir()?.join(SHARED);
    if link.exists() {
        fs::remove_dir_all(fs::read_link(&link)?)?;
    }
    if link.is_symlink() {
        fs::remove_file(link)?;
    }
    Ok(())
}

/// The folder with `initdb`, `postgres` and `psql`.
fn programs() -> Result<PathBuf> {
    let find = || {
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let debian =
            versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists());
        debian.max().or_else(|| Some(install::find("initdb")?.parent()?.to_owned()))
    };
    if find().is_none() {
        install::debian_server("postgresql")?;
    }
    find().context("`initdb` is missing, though the package postgresql is installed")
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
