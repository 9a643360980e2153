//! Finds a host's admin API and its token.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
};

use anyhow::{Result, anyhow};
use url::Url;
use weir_api::{
    Access,
    client::{CONNECT_TIMEOUT, Client},
};
use weir_config::{Config, ConfigError};
use weir_runtime::admin::tokens;

use crate::args::ConfigArg;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection and output")]
pub struct Connection {
    #[command(flatten)]
    pub config: ConfigArg,
    /// A host's admin address, such as https://worker-1:9470 [default: admin.listen]
    #[arg(long, value_name = "URL", value_parser = admin_url)]
    admin: Option<Url>,
    /// A file that holds the token [default: admin.token, or the one in data_dir]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The authority that signed the host's certificate, in PEM [default: admin.tls.ca]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Connection {
    /// With both `--admin` and `--token-file` it needs no configuration, which may be broken just now.
    pub fn open(&self, needed: Access) -> Result<Client> {
        let token = self.token_file.as_deref().map(tokens::read).transpose().map_err(anyhow::Error::msg)?;
        if let (Some(base), Some(token)) = (&self.admin, &token) {
            return Client::new(base.clone(), token.clone(), self.ca.as_deref());
        }
        let config = self.config.load_lenient().map_err(with_way_around)?;
        let base = self.admin.clone().map_or_else(|| configured_url(&config), Ok)?;
        let token = token.map_or_else(|| configured_token(&config, needed), Ok)?;
        let ca = config.admin.tls.as_ref().map(|tls| tls.ca.as_deref().unwrap_or(&tls.certificate));
        Client::new(base, token, self.ca.as_deref().or(ca))
    }

    /// With the configuration's read-only token, unless `--token-file` names a token.
    pub fn open_read_only(&self) -> Result<Client> {
        let mut client = self.open(Access::Read)?;
        if self.token_file.is_none() {
            let config = self.config.load_lenient()?;
            require_token(&config, Access::Read)?;
            client.token = tokens::find(&config, Access::Read).map_err(anyhow::Error::msg)?;
        }
        Ok(client)
    }

    /// The admin address, if nothing takes a connection there.
    pub async fn deserted_address(&self, config: &Config) -> Option<Url> {
        let base = self.admin.clone().or_else(|| configured_url(config).ok())?;
        let addresses = base.socket_addrs(|| None).ok()?;
        let connection = tokio::time::timeout(CONNECT_TIMEOUT, tokio::net::TcpStream::connect(&*addresses));
        (!matches!(connection.await, Ok(Ok(_)))).then_some(base)
    }
}

fn admin_url(text: &str) -> Result<Url, &'static str> {
    let is_plain = |url: &Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
    let url = text.parse().ok().filter(|url: &Url| matches!(url.scheme(), "http" | "https") && is_plain(url));
    url.ok_or("give an address such as http://127.0.0.1:9470 or https://worker-1:9470")
}

fn configured_url(config: &Config) -> Result<Url> {
    let listen = config.admin.listen;
    let ip = match listen.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    };
    let scheme = if config.admin.tls.is_some() { "https" } else { "http" };
    Ok(format!("{scheme}://{}", SocketAddr::new(ip, listen.port())).parse()?)
}

fn configured_token(config: &Config, needed: Access) -> Result<String> {
    let find = |access| {
        require_token(config, access)?;
        tokens::find(config, access).map_err(|problem| {
            anyhow!("{problem}; if no host has run here yet, start `weir run`, or else give --token-file")
        })
    };
    find(Access::Change).or_else(|error| match needed {
        Access::Read => find(Access::Read).map_err(|_| error),
        Access::Change => Err(error),
    })
}

/// A configured token that cannot be read must not fall back on one in `data_dir`.
fn require_token(config: &Config, access: Access) -> Result<(), ConfigError> {
    let key = match access {
        Access::Change => "token",
        Access::Read => "read_token",
    };
    config.require_secrets(&["admin", key]).map_err(with_way_around)
}

fn with_way_around(error: ConfigError) -> ConfigError {
    ConfigError(format!(
        "{error}\nTo reach a running host without this file, \
         give --admin URL and --token-file DATA_DIR/admin.token"
    ))
}
