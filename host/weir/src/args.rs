//! The argument that names the configuration file.

use std::path::PathBuf;

use weir_config::{Config, ConfigError, Pipeline};
use weir_formats::Registry;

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

/// For a command that shows or judges messages as the pipeline sees them.
pub fn registry_for(config: &Config, pipeline: &Pipeline) -> Result<Option<Registry>, ConfigError> {
    if !pipeline.decodes {
        return Ok(None);
    }
    config.require_secrets(&["schema_registry"])?;
    weir_runtime::open_registry(config)
}
