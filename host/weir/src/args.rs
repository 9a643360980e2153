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
}
