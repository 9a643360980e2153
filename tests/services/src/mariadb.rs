//! MariaDB: one server that `cargo xtask up` shares, and private ones to break. It speaks TLS too.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::{
    certificates, install,
    process::{self, Server, Signal, run},
};

/// Not the usual port, which Debian's own server may hold.
pub const PORT: u16 = 13306;
pub const PASSWORD: &str = "loopback-only";

const SHARED: &str = "mariadb-shared";

/// A server with a user `weir` that has all rights, and a database `weir`. Dropping it ends it.
pub struct Mariadb {
    server: Option<Server>,
    dir: PathBuf,
    port: u16,
}

impl Mariadb {
    /// Keeps its files in `dir`.
    pub fn start(dir: &Path, port: u16) -> Result<Self> {
        let mut mariadb = Self::prepare(dir, port)?;
        mariadb.restart()?;
        Ok(mariadb)
    }

    pub fn url(&self) -> String {
        url(self.port)
    }

    /// The PEM certificate that vouches for the server as `127.0.0.1`.
    pub fn ca_file(&self) -> PathBuf {
        self.dir.join(certificates::CA)
    }

    /// Kills the server, so the next start recovers from a crash.
    pub fn stop(&mut self) -> Result<()> {
        self.server.take().map_or(Ok(()), |server| server.stop(Signal::KILL))
    }

    /// Kills the server if it runs, and starts it on the same port and data.
    pub fn restart(&mut self) -> Result<()> {
        self.stop()?;
        self.server = Some(Server::start(&mut self.command()?, &self.log(), || self.sql("DO 1").is_ok())?);
        Ok(())
    }

    /// Runs statements through `mariadb`. Returns a line for each row, with tabs between columns.
    pub fn sql(&self, statements: &str) -> Result<String> {
        let mut client = Command::new(install::program("mariadb", "mariadb-client-core")?);
        client.args(["--no-defaults", "--batch", "--skip-column-names", "--default-character-set=utf8mb4"]);
        client.args(["--connect-timeout=10", "--skip-ssl", "--host=127.0.0.1", "--user=weir"]);
        client.args([format!("--port={}", self.port), format!("--password={PASSWORD}")]);
        Ok(run(client.args(["--execute", statements, "weir"]))?.trim_end().to_owned())
    }

    fn prepare(dir: &Path, port: u16) -> Result<Self> {
        fs::create_dir_all(dir)?;
        let mariadb = Self { server: None, dir: dir.canonicalize()?, port };
        if !dir.join("data").exists() {
            certificates::write(dir)?;
            let setup = format!(
                "CREATE DATABASE IF NOT EXISTS weir CHARACTER SET utf8mb4;\n\
                 CREATE USER IF NOT EXISTS weir@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n\
                 GRANT ALL ON *.* TO weir@'127.0.0.1' WITH GRANT OPTION;\n"
            );
            fs::write(dir.join("setup.sql"), setup)?;
            run(mariadb.program("mariadb-install-db")?.arg("--skip-test-db"))?;
        }
        Ok(mariadb)
    }

    fn command(&self) -> Result<Command> {
        let mut server = self.program("mariadbd")?;
        server.args(["--bind-address=127.0.0.1", "--max-connections=300", &format!("--port={}", self.port)]);
        // Relative to the data, since a socket's path must be short.
        server.args(["--socket=./socket", "--init-file=../setup.sql"]);
        for (option, file) in [("cert", certificates::CERTIFICATE), ("key", certificates::KEY)] {
            server.arg(format!("--ssl-{option}={}", self.dir.join(file).display()));
        }
        if rustix::process::geteuid().is_root() {
            server.arg("--user=root");
        }
        Ok(server)
    }

    fn program(&self, name: &str) -> Result<Command> {
        // The server's own set-up script needs this, and its package does not say so.
        install::program("my_print_defaults", "mariadb-client-core")?;
        let mut command = Command::new(install::program(name, "mariadb-server-core")?);
        command.args(["--no-defaults", "--skip-name-resolve", "--innodb-log-file-size=16M"]);
        command.arg(format!("--datadir={}", self.dir.join("data").display()));
        // A server that starts deletes the temporary tables that it finds, another server's too.
        command.env("TMPDIR", &self.dir);
        Ok(command)
    }

    fn log(&self) -> PathBuf {
        self.dir.join("server.log")
    }
}

pub fn url(port: u16) -> String {
    format!("mysql://weir:{PASSWORD}@127.0.0.1:{port}/weir")
}

/// Starts the shared server on [`PORT`], empty, unless it is up. Returns whether this call started it.
pub fn up() -> Result<bool> {
    let _lock = install::lock(SHARED)?;
    if process::is_listening(PORT) {
        return Ok(false);
    }
    down()?;
    let mariadb = Mariadb::prepare(&install::cache_dir()?.join(SHARED), PORT)?;
    Server::start_detached(SHARED, &mut mariadb.command()?, &mariadb.log(), || mariadb.sql("DO 1").is_ok())?;
    Ok(true)
}

/// Ends the shared server if [`up`] started it, and deletes its data.
pub fn down() -> Result<()> {
    process::stop_detached(SHARED, Signal::KILL)?;
    let dir = install::cache_dir()?.join(SHARED);
    if dir.exists() {
        fs::remove_dir_all(dir)?;
    }
    Ok(())
}
