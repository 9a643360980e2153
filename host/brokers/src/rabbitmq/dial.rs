//! Reaches one of the broker's nodes.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use amq_protocol_uri::{AMQPScheme, AMQPUri};
use futures_util::future::join_all;
use parking_lot::Mutex;
use rustls::pki_types::{PrivateKeyDer, ServerName, pem::PemObject};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;

use super::amqp::{Connection, Fault, PATIENCE};
use crate::{BrokerError, BrokerSettings, tls};

pub struct Dialler {
    nodes: Mutex<Arc<Nodes>>,
    /// The one that answered last is tried first.
    favourite: AtomicUsize,
}

struct Nodes {
    settings: BrokerSettings,
    servers: Vec<AMQPUri>,
    tls: Option<TlsConnector>,
}

fn config(text: &str) -> BrokerError {
    BrokerError::Config(text.to_owned())
}

impl Dialler {
    pub fn new(settings: &BrokerSettings) -> Result<Self, BrokerError> {
        Ok(Self { nodes: Mutex::new(Arc::new(Nodes::new(settings)?)), favourite: AtomicUsize::new(0) })
    }

    /// For the connections that are made from now on.
    pub fn renew(&self, settings: &BrokerSettings) -> Result<(), BrokerError> {
        let old = &self.nodes().settings;
        if old != settings {
            old.keeps(&["side.queue.type", "consumer.timeout.ms"], settings)?;
            *self.nodes.lock() = Arc::new(Nodes::new(settings)?);
        }
        Ok(())
    }

    pub async fn dial(&self, name: &str) -> Result<Arc<Connection>, BrokerError> {
        let nodes = self.nodes();
        let (first, count) = (self.favourite.load(Ordering::Relaxed), nodes.servers.len());
        let mut failure = config("`servers` is empty");
        for index in (first..first + count).map(|index| index % count) {
            match nodes.connect(&nodes.servers[index], &format!("weir: {name}")).await {
                Ok(connection) => {
                    self.favourite.store(index, Ordering::Relaxed);
                    return Ok(connection);
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// A node that is cut off from its cluster still takes connections.
    pub fn prefer_next(&self) {
        self.favourite.fetch_add(1, Ordering::Relaxed);
    }

    /// Whether a node's process has ended on a machine that runs, which the other nodes learn at once.
    pub async fn finds_a_node_stopped(&self) -> bool {
        let nodes = self.nodes();
        let tries = join_all(nodes.servers.iter().map(|uri| timeout(PATIENCE / 10, reach(uri)))).await;
        tries
            .iter()
            .any(|tried| matches!(tried, Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused))
    }

    fn nodes(&self) -> Arc<Nodes> {
        self.nodes.lock().clone()
    }
}

impl Nodes {
    fn new(settings: &BrokerSettings) -> Result<Self, BrokerError> {
        let ca = settings.pem("ssl.ca.location")?;
        let identity = match (settings.pem("ssl.certificate.location")?, settings.pem("ssl.key.location")?) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => {
                return Err(config(
                    "`ssl.certificate.location` and `ssl.key.location` go together; set both",
                ));
            }
        };
        let mut servers = Vec::new();
        for server in settings.servers.split(',') {
            let mut uri: AMQPUri =
                server.parse().map_err(|why| config(&format!("`servers` holds a bad URL: {why}")))?;
            if uri.scheme == AMQPScheme::AMQP && (ca.is_some() || identity.is_some()) {
                return Err(config(
                    "the `ssl.*` properties have no effect on an amqp:// URL; write amqps://",
                ));
            }
            // By the standard, a trailing slash names the empty virtual host, which nobody has.
            if uri.vhost.is_empty() {
                "/".clone_into(&mut uri.vhost);
            }
            let login = &mut uri.authority.userinfo;
            for (name, part) in [("username", &mut login.username), ("password", &mut login.password)] {
                if let Some(value) = settings.properties.get(name) {
                    part.clone_from(value);
                }
            }
            servers.push(uri);
        }
        let wants_tls = servers.iter().any(|uri| uri.scheme == AMQPScheme::AMQPS);
        let tls = wants_tls.then(|| connector(ca, identity)).transpose()?;
        Ok(Self { settings: settings.clone(), servers, tls })
    }

    async fn connect(&self, uri: &AMQPUri, name: &str) -> Result<Arc<Connection>, BrokerError> {
        let action = format!("connect to RabbitMQ at {}:{}", uri.authority.host, uri.authority.port);
        let connect = async {
            let stream = reach(uri).await.map_err(|error| explain(error, &action))?;
            let opened = match self.tls.as_ref().filter(|_| uri.scheme == AMQPScheme::AMQPS) {
                None => Connection::open(stream, uri, name).await,
                Some(tls) => {
                    let host = ServerName::try_from(uri.authority.host.clone())
                        .map_err(|error| config(&format!("cannot {action}: {error}")))?;
                    let stream = tls.connect(host, stream).await.map_err(|error| explain(error, &action))?;
                    Connection::open(stream, uri, name).await
                }
            };
            opened.map_err(|fault| fault.explain(&action))
        };
        let patience = uri.query.connection_timeout().unwrap_or(PATIENCE);
        timeout(patience, connect)
            .await
            .map_err(|_| Fault::new(format!("no answer in {patience:?}")).explain(&action))?
    }
}

async fn reach(uri: &AMQPUri) -> io::Result<TcpStream> {
    let stream = TcpStream::connect((uri.authority.host.as_str(), uri.authority.port)).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

fn explain(error: io::Error, action: &str) -> BrokerError {
    let advice = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            "check `ssl.ca.location`, and the host's name in the URL"
        }
        Some(rustls::Error::InvalidMessage(_)) => {
            "this port does not speak TLS, and the usual one that does is 5671"
        }
        Some(rustls::Error::AlertReceived(_)) => {
            "check `ssl.certificate.location`, and the broker's TLS settings"
        }
        _ => return Fault::from(error).explain(action),
    };
    BrokerError::Refused(format!("cannot {action}: {error}; {advice}"))
}

/// Trusts `ca` as well as the system's authorities.
fn connector(ca: Option<String>, identity: Option<(String, String)>) -> Result<TlsConnector, BrokerError> {
    let builder =
        tls::trusting([tls::system_certificates(), tls::certificates_in(&ca.unwrap_or_default())].concat());
    let client = match identity {
        None => builder.with_no_client_auth(),
        Some((certificate, key)) => {
            let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
                .map_err(|_| config("the file that `ssl.key.location` names holds no unencrypted key"))?;
            builder.with_client_auth_cert(tls::certificates_in(&certificate), key).map_err(|error| {
                config(&format!("cannot use `ssl.certificate.location` with its key: {error}"))
            })?
        }
    };
    Ok(Arc::new(client).into())
}
