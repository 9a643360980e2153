//! The releases that the tests run, and where each comes from.

use std::{env, path::PathBuf};

use anyhow::{Result, bail};

use crate::install;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// From Debian.
    V3_10,
    /// From conda-forge.
    V4_2,
}

#[derive(Clone)]
pub(super) struct Programs {
    pub scripts: PathBuf,
    /// The root of the Erlang that runs it.
    pub erlang: PathBuf,
}

impl Release {
    /// Holds the version of the private nodes that tests start.
    pub const VARIABLE: &str = "E2E_RABBITMQ";

    pub fn selected() -> Result<Self> {
        match env::var(Self::VARIABLE).as_deref() {
            Err(_) | Ok("4.2") => Ok(Self::V4_2),
            Ok("3.10") => Ok(Self::V3_10),
            Ok(other) => bail!("{} is `{other}`; write 4.2 or 3.10", Self::VARIABLE),
        }
    }

    pub(super) fn install(self) -> Result<Programs> {
        match self {
            Self::V3_10 => {
                let scripts = PathBuf::from("/usr/lib/rabbitmq/bin");
                if !scripts.join("rabbitmq-server").exists() {
                    install::debian_server("rabbitmq-server")?;
                }
                Ok(Programs { scripts, erlang: "/usr/lib/erlang".into() })
            }
            Self::V4_2 => {
                let root = install::conda("rabbitmq-4.2.5", &["rabbitmq-server=4.2.5"])?;
                // The wrappers in `bin` name the folder that the package was first put in.
                Ok(Programs { scripts: root.join("lib/rabbitmq/sbin"), erlang: root.join("lib/erlang") })
            }
        }
    }
}
