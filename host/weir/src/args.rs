//! The argument that names the configuration file.

use std::path::PathBuf;

use weir_config::{Config, ConfigError};

#[derive(Clone, Debug, PartialEq, clap::Args)]
pub struct ConfigArg {
    /// The configuration file
    #[arg(short, long, value_name = "FILE", default_value = "weir.toml")]
    pub config: PathBuf,
}

impl ConfigArg {
    pub fn load(&self) -> Result<Config, ConfigError> {
        Config::load(&self.config)
    }

    /// For a command that calls no downstream, and so runs without most secrets.
    pub fn load_lenient(&self) -> Result<Config, ConfigError> {
        Config::load_lenient(&self.config)
    }

    /// For a command that needs the broker's secrets and no others.
    pub fn load_for_broker(&self) -> Result<Config, ConfigError> {
        let config = self.load_lenient()?;
        config.require_secrets(&["broker"])?;
        Ok(config)
    }
}
