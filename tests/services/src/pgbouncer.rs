//! Debian's PgBouncer in transaction mode, in front of a [`Postgres`]. Its other settings are the stock ones.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
};

use anyhow::Result;
use tempfile::TempDir;

use crate::{
    Postgres, install,
    postgres::{self, PASSWORD},
    process::{self, Server, Signal},
};

/// Not the usual port, which Debian's own pooler may hold.
pub const PORT: u16 = 16432;

const SHARED: &str = "pgbouncer-shared";
const LOG: &str = "pgbouncer.log";

/// A pooler for every database and user of its server. Dropping it ends it.
pub struct Pgbouncer {
    _server: Server,
    _dir: TempDir,
    port: u16,
}

impl Pgbouncer {
    pub fn start(postgres: &Postgres, port: u16) -> Result<Self> {
        Self::start_with(postgres, port, &[])
    }

    /// `settings` are lines of `pgbouncer.ini`, such as `("default_pool_size", "2")`.
    pub fn start_with(postgres: &Postgres, port: u16, settings: &[(&str, &str)]) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("weir-pgbouncer-").tempdir()?;
        let mut command = prepare(dir.path(), postgres.port(), port, settings)?;
        let server = Server::start(&mut command, &dir.path().join(LOG), || process::is_listening(port))?;
        Ok(Self { _server: server, _dir: dir, port })
    }

    pub fn url(&self) -> String {
        postgres::url(self.port)
    }
}

fn prepare(dir: &Path, server_port: u16, port: u16, settings: &[(&str, &str)]) -> Result<Command> {
    let files = install::cached("pgbouncer", |dir| install::unpack_debian_package("pgbouncer", dir))?;
    let settings = String::from_iter(settings.iter().map(|(name, value)| format!("{name} = {value}\n")));
    let config = format!(
        "[databases]\n\
         * = host=127.0.0.1 port={server_port} auth_user=weir\n\
         [pgbouncer]\n\
         listen_addr = 127.0.0.1\n\
         listen_port = {port}\n\
         unix_socket_dir =\n\
         auth_type = scram-sha-256\n\
         auth_file = users.txt\n\
         pool_mode = transaction\n\
         {settings}"
    );
    fs::write(dir.join("pgbouncer.ini"), config)?;
    fs::write(dir.join("users.txt"), format!("\"weir\" \"{PASSWORD}\"\n"))?;
    let mut command = Command::new(files.join("usr/sbin/pgbouncer"));
    // It refuses to stay root.
    if rustix::process::geteuid().is_root() {
        fs::set_permissions(dir, Permissions::from_mode(0o755))?;
        command.arg("--user=nobody");
    }
    command.arg("pgbouncer.ini").current_dir(dir);
    Ok(command)
}

/// Starts the shared PostgreSQL, and a pooler on [`PORT`], unless they are up. Returns whether this call started it.
pub fn up() -> Result<bool> {
    postgres::up()?;
    let _lock = install::lock(SHARED)?;
    if process::is_listening(PORT) {
        return Ok(false);
    }
    down()?;
    let dir = install::empty_dir(SHARED)?;
    let mut command = prepare(&dir, postgres::PORT, PORT, &[])?;
    Server::start_detached(SHARED, &mut command, &dir.join(LOG), || process::is_listening(PORT))?;
    Ok(true)
}

/// Ends the shared pooler if [`up`] started it.
pub fn down() -> Result<()> {
    process::stop_detached(SHARED, Signal::KILL)?;
    install::remove_dir(SHARED)
}
