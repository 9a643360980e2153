//! From a `postgres://` URL to a connection, for the store and for plugins' databases alike.
//!
//! An error never quotes the URL: in a malformed one, any part may be the password.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::task::AbortHandle;
use tokio_postgres::{
    Client, Config,
    config::{Host, SslMode, TargetSessionAttrs},
    tls::MakeTlsConnect,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    metered::Metered,
    tls::{self, Check},
};
use crate::{StoreError, describe_postgres_error};

const DEFAULT_PORT: u16 = 5432;
/// For each host of the URL, so that a silent one leaves time for the next.
const HOST_DEADLINE: Duration = Duration::from_secs(4);

pub struct PostgresConnector {
    config: Config,
    tls: MakeRustlsConnect,
    max_reply_bytes: usize,
}

impl PostgresConnector {
    /// A connection closes if the answer to one request passes `max_reply_bytes`.
    pub fn new(url: &str, max_reply_bytes: usize) -> Result<Self, StoreError> {
        // The client library knows neither `sslrootcert` nor the modes that verify.
        // It reads all before the first `@` as credentials, so a `?` there starts no query.
        let login_end = url.find('@').unwrap_or(0);
        let query_start = url[login_end..].find('?').map_or(url.len(), |offset| login_end + offset);
        let (address, query) = (&url[..query_start], url[query_start..].trim_start_matches('?'));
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
            .filter(|config| {
                has_scheme && !config.get_hosts().is_empty() && config.get_hostaddrs().is_empty()
            })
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
        Ok(Self { config, tls: MakeRustlsConnect::new(tls::client_config(check)), max_reply_bytes })
    }

    pub(super) fn with_limit(&self, max_reply_bytes: usize) -> Self {
        Self { config: self.config.clone(), tls: self.tls.clone(), max_reply_bytes }
    }

    /// Tries the URL's hosts in turn. The error is why the last one failed.
    pub async fn connect(&self) -> Result<PostgresConnection, String> {
        let ports = self.config.get_ports();
        let mut failure = String::new();
        for (index, host) in self.config.get_hosts().iter().enumerate() {
            let port = ports.get(index).or(ports.first()).copied().unwrap_or(DEFAULT_PORT);
            failure = match tokio::time::timeout(HOST_DEADLINE, self.connect_to(host, port)).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(cause)) => cause,
                Err(_) => format!("no connection within {HOST_DEADLINE:?}"),
            };
        }
        Err(failure)
    }

    async fn connect_to(&self, host: &Host, port: u16) -> Result<PostgresConnection, String> {
        let describe = |error| describe_postgres_error(&error);
        let socket = Metered::connect(host, port, self.max_reply_bytes).await;
        let socket = socket.map_err(|error| format!("cannot connect: {error}"))?;
        let overflowed = socket.overflowed.clone();
        let name = if let Host::Tcp(name) = host { name } else { "" };
        let tls = MakeTlsConnect::<Metered>::make_tls_connect(&mut self.tls.clone(), name);
        let tls = tls.map_err(|error| error.to_string())?;
        let (client, socket) = self.config.connect_raw(socket, tls).await.map_err(describe)?;
        let connection =
            PostgresConnection { client, socket: tokio::spawn(socket).abort_handle(), overflowed };

        let wanted = self.config.get_target_session_attrs();
        if wanted != TargetSessionAttrs::Any {
            // An unnamed statement, since a pooler may give the next request to another session.
            let row =
                connection.query_typed_one("SHOW transaction_read_only", &[]).await.map_err(describe)?;
            let is_read_only = row.try_get::<_, &str>(0).map_err(describe)? == "on";
            if is_read_only != (wanted == TargetSessionAttrs::ReadOnly) {
                return Err("the server is not what target_session_attrs asks for".into());
            }
        }
        Ok(connection)
    }
}

/// Dropping it closes the socket at once, even while a statement runs.
pub struct PostgresConnection {
    client: Client,
    socket: AbortHandle,
    overflowed: Arc<AtomicBool>,
}

impl PostgresConnection {
    /// Whether it closed because a reply was too large.
    pub fn has_overflowed(&self) -> bool {
        self.overflowed.load(Ordering::Acquire)
    }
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
