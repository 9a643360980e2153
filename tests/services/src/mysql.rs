//! MySQL 8.4 from conda-forge: one server that `cargo xtask up` shares, and private ones to break. It speaks TLS too.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

pub use crate::mariadb::{PASSWORD, url};
use crate::{
    certificates, install,
    process::{self, Server, Signal, run},
};

/// Not the usual port, which another server may hold.
pub const PORT: u16 = 13307;
/// For [`Mysql::start_with`]: the mode that Amazon RDS defaults to, which cuts a value to fit its column.
pub const NOT_STRICT: &str = "--sql-mode=NO_ENGINE_SUBSTITUTION";

const SHARED: &str = "mysql-shared";

/// A server with a user `weir` that has all rights, and a database `weir`. Dropping it ends it.
pub struct Mysql {
    server: Option<Server>,
    installation: PathBuf,
    dir: PathBuf,
    port: u16,
    options: Vec<String>,
}

impl Mysql {
    /// Keeps its files in `dir`.
    pub fn start(dir: &Path, port: u16) -> Result<Self> {
        Self::start_with(dir, port, &[])
    }

    /// `options` go to `mysqld`, at each restart too.
    pub fn start_with(dir: &Path, port: u16, options: &[&str]) -> Result<Self> {
        let mut mysql = Self::prepare(dir, port, options)?;
        mysql.restart()?;
        Ok(mysql)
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
        self.server = Some(Server::start(&mut self.command(), &self.log(), || self.is_up())?);
        Ok(())
    }

    /// Runs statements through `mysql`. Returns a line for each row, with tabs between columns.
    pub fn sql(&self, statements: &str) -> Result<String> {
        let mut client = Command::new(self.installation.join("bin/mysql"));
        client.args(["--no-defaults", "--batch", "--skip-column-names", "--default-character-set=utf8mb4"]);
        client.args(["--connect-timeout=10", "--host=127.0.0.1", "--user=weir"]);
        client.args([format!("--port={}", self.port), format!("--password={PASSWORD}")]);
        Ok(run(client.args(["--execute", statements, "weir"]))?.trim_end().to_owned())
    }

    fn prepare(dir: &Path, port: u16, options: &[&str]) -> Result<Self> {
        let installation = install::conda("mysql-8.4", &["mysql-server=8.4", "mysql-client=8.4"])?;
        fs::create_dir_all(dir)?;
        if !dir.join("data").exists() {
            certificates::write(dir)?;
            run(Command::new("cp").arg("-R").arg(empty_data(&installation)?).arg(dir))?;
        }
        let options = options.iter().map(|&option| option.to_owned()).collect();
        Ok(Self { server: None, installation, dir: dir.canonicalize()?, port, options })
    }

    fn command(&self) -> Command {
        let mut server = mysqld(&self.installation, &self.dir);
        server.args(["--bind-address=127.0.0.1", "--max-connections=300", &format!("--port={}", self.port)]);
        // Relative to the data, since a socket's path must be short.
        server.args(["--socket=./socket", "--mysqlx=OFF"]);
        for (option, file) in [("cert", certificates::CERTIFICATE), ("key", certificates::KEY)] {
            server.arg(format!("--ssl-{option}={}", self.dir.join(file).display()));
        }
        server.args(&self.options);
        server
    }

    fn is_up(&self) -> bool {
        process::is_listening(self.port) && self.sql("DO 1").is_ok()
    }

    fn log(&self) -> PathBuf {
        self.dir.join("server.log")
    }
}

/// Making a data folder takes several times as long as copying one.
fn empty_data(installation: &Path) -> Result<PathBuf> {
    let setup = format!(
        "CREATE DATABASE weir COLLATE utf8mb4_0900_ai_ci;\n\
         CREATE USER weir@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n\
         GRANT ALL ON *.* TO weir@'127.0.0.1' WITH GRANT OPTION;\n"
    );
    let dir = install::cached(&install::name_for("mysql-data", (installation, &setup)), |dir| {
        let file = dir.join("setup.sql");
        fs::write(&file, &setup)?;
        run(mysqld(installation, dir).args(["--initialize-insecure", "--init-file"]).arg(file)).map(drop)
    })?;
    Ok(dir.join("data"))
}

fn mysqld(installation: &Path, dir: &Path) -> Command {
    let mut command = Command::new(installation.join("bin/mysqld"));
    command.args(["--no-defaults", "--skip-name-resolve", "--innodb-redo-log-capacity=16M"]);
    // Oracle's defaults. This build has others.
    command.args(["--character-set-server=utf8mb4", "--collation-server=utf8mb4_0900_ai_ci"]);
    command.arg("--basedir").arg(installation).arg("--datadir").arg(dir.join("data")).env("TMPDIR", dir);
    if rustix::process::geteuid().is_root() {
        command.arg("--user=root");
    }
    command
}

/// Starts the shared server on [`PORT`], empty, unless it is up. Returns whether this call started it.
pub fn up() -> Result<bool> {
    let _lock = install::lock(SHARED)?;
    if process::is_listening(PORT) {
        return Ok(false);
    }
    down()?;
    let mysql = Mysql::prepare(&install::cache_dir()?.join(SHARED), PORT, &[])?;
    Server::start_detached(SHARED, &mut mysql.command(), &mysql.log(), || mysql.is_up())?;
    Ok(true)
}

/// Ends the shared server if [`up`] started it, and deletes its data.
pub fn down() -> Result<()> {
    process::stop_detached(SHARED, Signal::KILL)?;
    install::remove_dir(SHARED)
}
