//! Connections, and what their failures mean to an operator.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use lapin::{
    Channel, Connection, ConnectionProperties, ErrorKind, Queue,
    options::{QueueDeclareOptions, QueueDeleteOptions},
    tcp::{OwnedIdentity, OwnedTLSConfig},
    types::{FieldTable, ShortString},
    uri::{AMQPScheme, AMQPUri},
};
use tokio::{sync::Mutex, time::timeout};

use crate::{BrokerError, BrokerSettings};

const PATIENCE: Duration = Duration::from_secs(10);
/// The broker gives a silent host's messages to another after two or three of these.
const HEARTBEAT_SECONDS: u16 = 10;

/// A channel may hold acknowledgements to a quorum queue back for a moment, and forgets them if it closes.
pub const SETTLING: Duration = Duration::from_millis(100);

const OK: u16 = 200;
const ACCESS_REFUSED: u16 = 403;
const NOT_FOUND: u16 = 404;
const RESOURCE_LOCKED: u16 = 405;
pub const PRECONDITION_FAILED: u16 = 406;
const NOT_ALLOWED: u16 = 530;

#[derive(Clone, Debug)]
pub struct Fault {
    /// The reply code, if the broker answered.
    pub code: Option<u16>,
    pub detail: String,
}

impl Fault {
    pub fn new(detail: impl Into<String>) -> Self {
        Self { code: None, detail: detail.into() }
    }

    /// `action` completes "cannot …".
    pub fn explain(&self, action: &str) -> BrokerError {
        let text = format!("cannot {action}: {}", self.detail);
        match self.code {
            Some(ACCESS_REFUSED | NOT_ALLOWED) => BrokerError::Refused(format!(
                "{text}; check the login, the virtual host and the user's permissions"
            )),
            Some(PRECONDITION_FAILED) => BrokerError::Refused(text),
            _ if self.detail.contains("certificate") => BrokerError::Refused(format!(
                "{text}; check `ssl.ca.location`, and the host's name in the URL"
            )),
            None if self.detail.contains("corrupt message") => BrokerError::Refused(format!(
                "{text}; this port does not speak TLS, and the usual one that does is 5671"
            )),
            _ => BrokerError::Unavailable(text),
        }
    }

    /// A queue whose node is down, or that has no leader yet, gives the same code.
    fn is_missing_queue(&self) -> bool {
        self.code == Some(NOT_FOUND) && self.detail.contains("no queue")
    }
}

impl From<lapin::Error> for Fault {
    fn from(error: lapin::Error) -> Self {
        match error.kind() {
            ErrorKind::ProtocolError(reply) => Self {
                code: Some(reply.get_id()),
                detail: reply.get_message().as_str().trim_end_matches('.').to_owned(),
            },
            ErrorKind::ParsingError(_) => Self::new(
                "a message has a property or a header's name that is not UTF-8, or headers that nest too deeply; \
                 remove it from the queue with another client",
            ),
            _ => Self::new(error.to_string()),
        }
    }
}

pub async fn in_time<T>(request: impl Future<Output = lapin::Result<T>>) -> Result<T, Fault> {
    Ok(timeout(PATIENCE, request).await.map_err(|_| Fault::new(format!("no answer in {PATIENCE:?}")))??)
}

/// lapin's own conversion panics on a long name.
pub fn short(name: &str) -> ShortString {
    ShortString::truncated(name)
}

pub async fn depth(channel: &Channel, queue: &str) -> Result<Queue, Fault> {
    let passive = QueueDeclareOptions::default().passive();
    in_time(channel.queue_declare(short(queue), passive, FieldTable::default())).await
}

pub async fn close(channel: &Channel) -> Result<(), Fault> {
    in_time(channel.close(OK, "done".into())).await
}

pub struct Dialler {
    servers: Vec<AMQPUri>,
    /// The one that answered last is tried first.
    favourite: AtomicUsize,
    ca: Option<String>,
    identity: Option<(String, String)>,
}

impl Dialler {
    pub fn new(settings: &BrokerSettings) -> Result<Self, BrokerError> {
        let (ca, config) =
            (settings.pem("ssl.ca.location")?, |text: &str| BrokerError::Config(text.to_owned()));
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
            uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
            uri.query.connection_timeout.get_or_insert(PATIENCE.as_millis() as u64);
            servers.push(uri);
        }
        Ok(Self { servers, favourite: AtomicUsize::new(0), ca, identity })
    }

    async fn dial(&self, name: &str) -> Result<Connection, BrokerError> {
        let (first, count) = (self.favourite.load(Ordering::Relaxed), self.servers.len());
        let mut failure = BrokerError::Config("`servers` is empty".into());
        for index in (first..first + count).map(|index| index % count) {
            let uri = &self.servers[index];
            match in_time(self.connect(uri.clone(), name)).await {
                Ok(connection) => {
                    self.favourite.store(index, Ordering::Relaxed);
                    return Ok(connection);
                }
                Err(fault) => {
                    failure = fault.explain(&format!(
                        "connect to RabbitMQ at {}:{}",
                        uri.authority.host, uri.authority.port
                    ));
                }
            }
        }
        Err(failure)
    }

    async fn connect(&self, uri: AMQPUri, name: &str) -> lapin::Result<Connection> {
        let identity =
            self.identity.clone().map(|(pem, key)| OwnedIdentity::PKCS8 { pem: pem.into(), key: key.into() });
        let tls = OwnedTLSConfig { identity, cert_chain: self.ca.clone() };
        let properties = ConnectionProperties::default().with_connection_name(format!("weir: {name}").into());
        Connection::connect_uri_with_config(uri, properties, tls, lapin::runtime::default_runtime()?).await
    }
}

/// A connection that is made when it is needed, and again when it has ended. lapin's own recovery
/// stays off: a channel that dies must take its delivery tags with it.
pub struct Link {
    dialler: Arc<Dialler>,
    name: String,
    current: Mutex<Option<Arc<Connection>>>,
    /// For looking at queues, which a host that stands by does all the time.
    lookout: Mutex<Option<Channel>>,
}

impl Link {
    pub fn new(dialler: &Arc<Dialler>, name: &str) -> Self {
        Self {
            dialler: dialler.clone(),
            name: name.to_owned(),
            current: Mutex::default(),
            lookout: Mutex::default(),
        }
    }

    pub async fn connection(&self) -> Result<Arc<Connection>, BrokerError> {
        let mut current = self.current.lock().await;
        match current.as_ref().filter(|connection| connection.status().connected()) {
            Some(connection) => Ok(connection.clone()),
            None => Ok(current.insert(Arc::new(self.dialler.dial(&self.name).await?)).clone()),
        }
    }

    pub async fn channel(&self) -> Result<Channel, BrokerError> {
        self.channel_on(&self.connection().await?).await
    }

    pub async fn channel_on(&self, connection: &Arc<Connection>) -> Result<Channel, BrokerError> {
        let opened = in_time(connection.create_channel()).await;
        if opened.is_err() {
            self.retire(connection).await;
        }
        opened.map_err(|fault| fault.explain("open a channel to RabbitMQ"))
    }

    /// Ends a connection that no longer answers, and with it all that it holds.
    pub async fn retire(&self, connection: &Arc<Connection>) {
        self.current.lock().await.take_if(|current| Arc::ptr_eq(current, connection));
        let connection = connection.clone();
        tokio::spawn(async move { in_time(connection.close(OK, "retired".into())).await });
    }

    pub async fn close(&self) {
        if let Some(connection) = self.current.lock().await.take() {
            let _ = in_time(connection.close(OK, "done".into())).await;
        }
    }

    /// `None` if there is no such queue.
    pub async fn look_at(&self, queue: &str) -> Result<Option<Queue>, BrokerError> {
        let mut lookout = self.lookout.lock().await;
        let channel = match lookout.take().filter(|channel| channel.status().connected()) {
            Some(channel) => channel,
            None => self.channel().await?,
        };
        match depth(&channel, queue).await {
            Ok(queue) => {
                *lookout = Some(channel);
                Ok(Some(queue))
            }
            Err(fault) if fault.is_missing_queue() => Ok(None),
            Err(fault) => Err(fault.explain(&format!("look at queue `{queue}`"))),
        }
    }

    pub async fn require(&self, queue: &str) -> Result<Queue, BrokerError> {
        let missing = || BrokerError::Unavailable(format!("the broker has no queue `{queue}`; create it"));
        self.look_at(queue).await?.ok_or_else(missing)
    }

    /// An exclusive queue serves as a lock: one connection has it, until it lets go or dies.
    pub async fn try_lock(&self, connection: &Arc<Connection>, name: &str) -> Result<bool, BrokerError> {
        let channel = self.channel_on(connection).await?;
        let declared =
            channel.queue_declare(short(name), QueueDeclareOptions::exclusive(), FieldTable::default());
        match in_time(declared).await {
            Ok(_) => Ok(true),
            Err(Fault { code: Some(RESOURCE_LOCKED), .. }) => Ok(false),
            Err(fault) => Err(fault.explain(&format!("declare the exclusive queue `{name}`"))),
        }
    }

    pub async fn unlock(&self, connection: &Arc<Connection>, name: &str) {
        let Ok(channel) = self.channel_on(connection).await else { return };
        if in_time(channel.queue_delete(short(name), QueueDeleteOptions::default())).await.is_err() {
            self.retire(connection).await;
        }
    }
}
