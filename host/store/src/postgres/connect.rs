//! From a `postgres://` URL to a connection, for the store and for plugins' databases alike.
//!
//! An error never quotes the URL: in a malformed one, any part may be the password.

use std::{error::Error as _, ops::Deref};

use tokio::task::AbortHandle;
use tokio_postgres::{Client, Config, config::SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{self, Check};
use crate::StoreError;

pub struct PostgresConnector {
    config: Config,
    tls: MakeRustlsConnect,
}

impl PostgresConnector {
    pub fn new(url: &str) -> Result<Self, StoreError> {
        // The client library knows neither `sslrootcert` nor the modes that verify.
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut mode, mut root_file, mut others) = (None, None, Vec::new());
        for pair in query.split('&') {
            match url::form_urlencoded::parse(pair.as_bytes()).next() {
                Some((name, value)) if name == "sslmode" => mode = Some(value),
                Some((name, value)) if name == "sslrootcert" => root_file = Some(value),
                Some(_) => others.push(pair),
                None => {}
            }
        }
        let has_scheme = address.starts_with("postgres://") || address.starts_with("postgresql://");
        let mut config = format!("{address}?{}", others.join("&"))
            .parse::<Config>()
            .ok()
            .filter(|config| has_scheme && !config.get_hosts().is_empty())
            .ok_or_else(|| {
                let form = "postgres://USER:PASSWORD@HOST:PORT/DATABASE";
                StoreError::BadUrl(format!("must be {form}, percent-encoded and with known parameters only"))
            })?;

        let root_file = root_file.as_deref();
        let (mode, check) = match (mode.as_deref(), root_file) {
            (Some("disable"), _) => (SslMode::Disable, Check::Nothing),
            (None | Some("prefer"), None) => (SslMode::Prefer, Check::Nothing),
            (Some("require"), None) => (SslMode::Require, Check::Nothing),
            (Some("verify-full"), _) | (None, Some(_)) | (Some("require"), Some("system")) => {
                (SslMode::Require, Check::IssuerAndName(tls::roots(root_file)?))
            }
            (Some("require" | "verify-ca"), Some(file)) if file != "system" => {
                (SslMode::Require, Check::Issuer(tls::roots(root_file)?))
            }
            _ => {
                let modes =
                    "disable, prefer (without sslrootcert), require, verify-ca (with it) or verify-full";
                return Err(StoreError::BadUrl(format!("must have an sslmode of {modes}")));
            }
        };
        config.ssl_mode(mode);
        if config.get_application_name().is_none() {
            config.application_name("weir");
        }
        Ok(Self { config, tls: MakeRustlsConnect::new(tls::client_config(check)) })
    }

    /// The caller sets the deadline.
    pub async fn connect(&self) -> Result<PostgresConnection, tokio_postgres::Error> {
        let (client, socket) = self.config.connect(self.tls.clone()).await?;
        Ok(PostgresConnection { client, socket: tokio::spawn(socket).abort_handle() })
    }
}

/// Dropping it closes the socket at once, even while a statement runs.
pub struct PostgresConnection {
    client: Client,
    socket: AbortHandle,
}

impl Deref for PostgresConnection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for PostgresConnection {
    fn drop(&mut self) {
        self.socket.abort();
    }
}

/// The library's own text gives the kind of an error and leaves out its cause.
pub fn describe_postgres_error(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(server), _) => format!("{} (SQLSTATE {})", server.message(), server.code().code()),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
