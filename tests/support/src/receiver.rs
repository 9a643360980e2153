//! A scripted HTTP service on loopback, which remembers every request.
//!
//! A request takes effect when its delay is over, even if the caller has gone, as on a real service.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, HeaderName, StatusCode, Uri},
};
use parking_lot::Mutex;
use tokio::{net::TcpSocket, runtime::Runtime, time::sleep};

/// A flag that a test flips and a script reads. It starts off.
#[derive(Clone, Debug, Default)]
pub struct Switch(Arc<AtomicBool>);

impl Switch {
    pub fn turn_on(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub fn is_on(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    pub idempotency_key: String,
    pub headers: HeaderMap,
    pub body: String,
    /// How many requests had this body before.
    pub earlier: u32,
    pub arrived: Instant,
}

#[derive(Clone, Debug)]
pub struct Reply {
    status: u16,
    headers: HeaderMap,
    body: String,
    delay: Duration,
    gate: Option<Switch>,
}

impl Reply {
    pub fn ok() -> Self {
        Self::status(200)
    }

    pub fn status(status: u16) -> Self {
        Self { status, headers: HeaderMap::new(), body: String::new(), delay: Duration::ZERO, gate: None }
    }

    pub fn redirect(status: u16, location: &str) -> Self {
        Self::status(status).with_header("location", location)
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        let name: HeaderName = name.parse().expect("a header's name");
        self.headers.append(name, value.parse().expect("a header's value"));
        self
    }

    pub fn with_body(self, body: impl Into<String>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Withholds the reply until the switch is on, or the receiver is dropped.
    pub fn once(self, gate: &Switch) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }
}

#[derive(Default)]
struct History {
    requests: Vec<Request>,
    /// Indexes into `requests`, in the order of their 2xx answers.
    accepted: Vec<usize>,
    refused: usize,
    bodies: HashMap<String, u32>,
}

struct Service {
    script: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    history: Mutex<History>,
}

pub struct Receiver {
    url: String,
    service: Arc<Service>,
    _runtime: Runtime,
}

impl Receiver {
    pub fn accepting() -> Self {
        Self::start(|_| Reply::ok())
    }

    pub fn start(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::start_at("127.0.0.1:0", script)
    }

    /// On a [`free_address`](crate::free_address), a receiver can go and come back.
    pub fn start_at(address: &str, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().expect("a runtime");
        let listener = runtime.block_on(async {
            let socket = TcpSocket::new_v4()?;
            socket.set_nodelay(true)?;
            socket.set_reuseaddr(true)?;
            socket.bind(address.parse().expect("an address"))?;
            socket.listen(4096)
        });
        let listener = listener.expect("a loopback port");
        let url = format!("http://{}", listener.local_addr().expect("the listener's address"));
        let service = Arc::new(Service { script: Box::new(script), history: Mutex::default() });
        let router =
            Router::new().fallback(answer).layer(DefaultBodyLimit::max(16 << 20)).with_state(service.clone());
        runtime.spawn(async { axum::serve(listener, router).await });
        Self { url, service, _runtime: runtime }
    }

    /// The origin, with no path.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Every request, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.service.history.lock().requests.clone()
    }

    /// The requests that got a 2xx, in the order of their answers.
    pub fn accepted(&self) -> Vec<Request> {
        let history = self.service.history.lock();
        history.accepted.iter().map(|&index| history.requests[index].clone()).collect()
    }

    pub fn accepted_bodies(&self) -> Vec<String> {
        self.accepted().into_iter().map(|request| request.body).collect()
    }

    pub fn accepted_count(&self) -> usize {
        self.service.history.lock().accepted.len()
    }

    /// How many requests got another answer than a 2xx.
    pub fn refused_count(&self) -> usize {
        self.service.history.lock().refused
    }

    /// How many requests have come with this body.
    pub fn times_seen(&self, body: &str) -> u32 {
        self.service.history.lock().bodies.get(body).copied().unwrap_or(0)
    }

    /// How many requests have come to this path.
    pub fn requests_to(&self, path: &str) -> usize {
        self.service.history.lock().requests.iter().filter(|request| request.path == path).count()
    }
}

async fn answer(
    State(service): State<Arc<Service>>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, HeaderMap, String) {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let (index, reply) = {
        let mut history = service.history.lock();
        let seen = history.bodies.entry(text(&body)).or_default();
        *seen += 1;
        let request = Request {
            path: uri.path().to_owned(),
            idempotency_key: headers
                .get("idempotency-key")
                .map(|key| text(key.as_bytes()))
                .unwrap_or_default(),
            headers,
            body: text(&body),
            earlier: *seen - 1,
            arrived: Instant::now(),
        };
        let reply = (service.script)(&request);
        history.requests.push(request);
        (history.requests.len() - 1, reply)
    };
    let status = StatusCode::from_u16(reply.status).expect("a valid status");
    let effect = tokio::spawn(async move {
        if !reply.delay.is_zero() {
            sleep(reply.delay).await;
        }
        while reply.gate.as_ref().is_some_and(|gate| !gate.is_on()) {
            sleep(Duration::from_millis(10)).await;
        }
        if status.is_success() {
            service.history.lock().accepted.push(index);
        } else {
            service.history.lock().refused += 1;
        }
    });
    // It fails only while the receiver is being dropped.
    let _ = effect.await;
    (status, reply.headers, reply.body)
}
