//! The tokens. The two without a name come from the configuration, or else are generated once into `data_dir`.
//!
//! No error here quotes a token.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use subtle::ConstantTimeEq;
use uuid::Uuid;
use weir_api::Access;
use weir_config::{Config, ConfigError, TokenRole};

use super::holder::Holder;
use crate::files;

const MAX_TOKEN_BYTES: usize = 1024;

pub(super) struct Tokens {
    change: String,
    read: String,
    named: Vec<(String, Holder)>,
}

impl Tokens {
    pub fn establish(config: &Config) -> Result<Self, ConfigError> {
        let establish = |access| {
            let path = file(config, access);
            if configured(config, access).is_none() && !path.exists() {
                let token = format!("{}{}\n", Uuid::new_v4().simple(), Uuid::new_v4().simple());
                files::replace(&path, token.as_bytes(), files::PRIVATE).map_err(|error| {
                    let problem =
                        format!("cannot write {}: {error}; name a writable directory", path.display());
                    ConfigError::at("data_dir", problem)
                })?;
            }
            find(config, access).map_err(|problem| ConfigError::at(key(access), problem))
        };
        Self::new(establish(Access::Change)?, establish(Access::Read)?, config)
    }

    /// Takes the tokens that `config` sets. A generated one stays.
    pub fn renew(&mut self, config: &Config) -> Result<(), ConfigError> {
        let renewed = |access, old| {
            checked(configured(config, access).unwrap_or(old))
                .map_err(|problem| ConfigError::at(key(access), problem))
        };
        *self =
            Self::new(renewed(Access::Change, &self.change)?, renewed(Access::Read, &self.read)?, config)?;
        Ok(())
    }

    fn new(change: String, read: String, config: &Config) -> Result<Self, ConfigError> {
        if change == read {
            let problem = "is the same as admin.token, so it could change everything; give it another value";
            return Err(ConfigError::at(key(Access::Read), problem));
        }
        let named = config.admin.tokens.iter().filter_map(|it| {
            let (name, pipelines) = (Some(it.name.as_str().into()), it.pipelines.as_deref().map(Into::into));
            Some((it.token.clone()?.0, Holder { name, role: it.role, pipelines }))
        });
        Ok(Self { change, read, named: named.collect() })
    }

    /// A named token comes first, in case it was given the value of a generated one.
    pub fn holder(&self, given: &str) -> Option<Holder> {
        let is = |token: &str| bool::from(token.as_bytes().ct_eq(given.as_bytes()));
        let unnamed = |role| Holder { name: None, role, pipelines: None };
        let named = self.named.iter().find(|(token, _)| is(token)).map(|(_, holder)| holder.clone());
        named
            .or_else(|| is(&self.change).then(|| unnamed(TokenRole::Deployer)))
            .or_else(|| is(&self.read).then(|| unnamed(TokenRole::Viewer)))
    }
}

/// The token that a host with this configuration uses. Generates nothing.
pub fn find(config: &Config, access: Access) -> Result<String, String> {
    configured(config, access).map_or_else(|| read(&file(config, access)), checked)
}

pub fn read(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(2 * MAX_TOKEN_BYTES as u64).read_to_string(&mut text))
        .map_err(|error| format!("cannot read the token in {}: {error}", path.display()))?;
    checked(&text).map_err(|problem| format!("{}: {problem}", path.display()))
}

fn checked(text: &str) -> Result<String, String> {
    let token = text.trim();
    if !(1..=MAX_TOKEN_BYTES).contains(&token.len()) || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!(
            "a token is 1 to {MAX_TOKEN_BYTES} ASCII characters without spaces; replace this one"
        ));
    }
    Ok(token.to_owned())
}

fn configured(config: &Config, access: Access) -> Option<&str> {
    let secret = match access {
        Access::Change => &config.admin.token,
        Access::Read => &config.admin.read_token,
    };
    secret.as_ref().map(|secret| secret.0.as_str())
}

fn key(access: Access) -> &'static str {
    match access {
        Access::Change => "admin.token",
        Access::Read => "admin.read_token",
    }
}

fn file(config: &Config, access: Access) -> PathBuf {
    config.data_dir.join(key(access))
}
