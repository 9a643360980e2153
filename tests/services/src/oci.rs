//! Debian's OCI registry, and the clients that are not Weir's: `oras` and `cosign`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use tempfile::TempDir;

use crate::{
    install,
    process::{self, Server, free_ports},
};

/// The user `ci`, with the password `secret`.
const HTPASSWD: &str = "ci:$2b$05$weirweirweirweirweirweC6psXbt/7XKa8brcUZBk2gLL4Kgptv6";
const BASIC_LOGIN: &str = "Y2k6c2VjcmV0";

/// It wants a login. Dropping it ends it and deletes its data.
pub struct Registry {
    server: Option<Server>,
    dir: TempDir,
    port: u16,
}

impl Registry {
    pub fn start() -> Result<Self> {
        let package =
            install::cached("docker-registry", |dir| install::unpack_debian_package("docker-registry", dir))?;
        let (dir, [port]) = (tempfile::Builder::new().prefix("weir-oci-").tempdir()?, free_ports()?);
        let settings = format!(
            "version: 0.1\nstorage: {{ filesystem: {{ rootdirectory: data }} }}\nhttp: {{ addr: '127.0.0.1:{port}' }}\n\
             auth: {{ htpasswd: {{ realm: tests, path: htpasswd }} }}\n"
        );
        fs::write(dir.path().join("registry.yml"), settings)?;
        fs::write(dir.path().join("htpasswd"), HTPASSWD)?;
        let login = format!(r#"{{"auths": {{"127.0.0.1:{port}": {{"auth": "{BASIC_LOGIN}"}}}}}}"#);
        fs::write(dir.path().join("config.json"), login)?;
        let mut command = Command::new(package.join("usr/bin/docker-registry"));
        command.current_dir(dir.path()).args(["serve", "registry.yml"]);
        let server =
            Server::start(&mut command, &dir.path().join("server.log"), || process::is_listening(port))?;
        Ok(Self { server: Some(server), dir, port })
    }

    pub fn stop(&mut self) {
        self.server = None;
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// For `DOCKER_CONFIG`.
    pub fn logins(&self) -> &Path {
        self.dir.path()
    }

    /// Where it keeps the blob with this SHA-256.
    pub fn blob_file(&self, hex: &str) -> PathBuf {
        self.dir.path().join(format!("data/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]))
    }
}

/// `oras` or `cosign`, whose keys have no password.
pub fn client(name: &str) -> Result<Command> {
    let mut command =
        Command::new(install::conda("oci-clients", &["oras=1", "cosign=3"])?.join("bin").join(name));
    command.env("COSIGN_PASSWORD", "").env("COSIGN_YES", "true");
    Ok(command)
}
