//! One connection to a server, on which many requests wait at once.

use std::{
    borrow::Cow,
    collections::HashMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering},
    },
    time::Duration,
};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use hmac::{Hmac, Mac};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tokio_util::{codec::LengthDelimitedCodec, task::AbortOnDropHandle};

use super::frame::{Answer, Fault, Request};
use crate::{BrokerError, BrokerSettings, tls};

pub const PATIENCE: Duration = Duration::from_secs(8);
/// Sixteen times what a server takes by default.
const MAX_FRAME_BYTES: usize = 256 << 20;
const MAX_UNSENT: usize = 64;

type Waiting = Arc<Mutex<HashMap<i32, oneshot::Sender<Answer>>>>;

pub struct Dialler {
    pub settings: BrokerSettings,
    pub name_servers: Vec<String>,
    tls: Option<TlsConnector>,
    /// The access key, and the signer made of the secret one.
    login: Option<(String, Hmac<sha1::Sha1>)>,
}

pub struct Connection {
    address: String,
    unsent: mpsc::Sender<Bytes>,
    waiting: Waiting,
    next_opaque: AtomicI32,
    traffic: AbortOnDropHandle<()>,
}

impl Dialler {
    pub fn new(settings: &BrokerSettings) -> Result<Self, BrokerError> {
        let signer =
            settings.properties.get("secret.key").and_then(|key| Hmac::new_from_slice(key.as_bytes()).ok());
        let login = match (settings.properties.get("access.key"), signer) {
            (Some(key), Some(signer)) => Some((key.clone(), signer)),
            (None, None) => None,
            _ => {
                return Err(BrokerError::Config(
                    "`access.key` and `secret.key` go together; set both".into(),
                ));
            }
        };
        let ca = settings.pem("ssl.ca.location")?;
        let wants_tls = settings.choice("ssl", &["false", "true"])? == "true" || ca.is_some();
        let name_servers = settings.servers.split(',').map(str::to_owned).collect();
        Ok(Self { settings: settings.clone(), name_servers, tls: wants_tls.then(|| connector(ca)), login })
    }

    pub async fn dial(&self, address: &str) -> Result<Connection, Fault> {
        let dialled = timeout(PATIENCE, self.connect(address)).await.unwrap_or_else(|late| Err(late.into()));
        dialled.map_err(|error| {
            let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
            let advice = matches!(cause, Some(rustls::Error::InvalidCertificate(_)))
                .then(|| "check `ssl.ca.location`, and the names in the certificate".to_owned());
            Fault { advice, ..Fault::new(format!("no connection to RocketMQ at {address}: {error}")) }
        })
    }

    async fn connect(&self, address: &str) -> io::Result<Connection> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok(Connection::over(stream, address)) };
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Connection::over(tls.connect(name, stream).await?, address))
    }

    pub fn sign<'a>(&self, request: &'a Request) -> Cow<'a, Request> {
        let Some((key, mut signer)) = self.login.clone() else { return Cow::Borrowed(request) };
        let request = request.clone().with("AccessKey", key);
        request.fields.values().for_each(|value| signer.update(value.as_bytes()));
        signer.update(&request.body);
        Cow::Owned(request.with("Signature", STANDARD.encode(signer.finalize().into_bytes())))
    }
}

/// Trusts `ca` in place of the system's authorities.
fn connector(ca: Option<String>) -> TlsConnector {
    let authorities = ca.map_or_else(tls::system_certificates, |pem| tls::certificates_in(&pem));
    Arc::new(tls::trusting(authorities).with_no_client_auth()).into()
}

impl Connection {
    fn over(stream: impl AsyncRead + AsyncWrite + Send + 'static, address: &str) -> Self {
        let (mut writer, mut reader) =
            LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_framed(stream).split();
        let ((unsent, mut requests), waiting) = (mpsc::channel::<Bytes>(MAX_UNSENT), Waiting::default());
        let callers = waiting.clone();
        let traffic = tokio::spawn(async move {
            let write = async {
                while let Some(request) = requests.recv().await
                    && writer.send(request).await.is_ok()
                {}
            };
            let read = async {
                while let Some(answer) =
                    reader.next().await.and_then(|frame| Answer::decode(frame.ok()?.freeze()))
                {
                    if let Some(caller) =
                        answer.is_answer().then(|| callers.lock().remove(&answer.opaque)).flatten()
                    {
                        let _ = caller.send(answer);
                    }
                }
            };
            tokio::select! { () = write => {}, () = read => {} }
        });
        Self {
            address: address.to_owned(),
            unsent,
            waiting,
            next_opaque: AtomicI32::new(0),
            traffic: AbortOnDropHandle::new(traffic),
        }
    }

    pub fn is_open(&self) -> bool {
        !self.unsent.is_closed()
    }

    /// A request that gets no answer ends the connection: the server may have moved, or be cut off.
    pub async fn call(&self, request: &Request, patience: Duration) -> Result<Answer, Fault> {
        struct Withdrawal<'a>(&'a Waiting, i32);
        impl Drop for Withdrawal<'_> {
            fn drop(&mut self) {
                self.0.lock().remove(&self.1);
            }
        }
        let (opaque, (caller, answer)) =
            (self.next_opaque.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.waiting.lock().insert(opaque, caller);
        let _withdrawal = Withdrawal(&self.waiting, opaque);
        let exchange = async {
            self.unsent.send(request.encode(opaque)).await.ok()?;
            tokio::select! {
                biased;
                answer = answer => answer.ok(),
                () = self.unsent.closed() => None,
            }
        };
        let answer = timeout(patience, exchange).await.map_err(|_| {
            self.traffic.abort();
            Fault::new(format!("no answer from {} in {patience:?}", self.address))
        })?;
        answer.ok_or_else(|| Fault::new(format!("the connection to {} has closed", self.address)))
    }
}
