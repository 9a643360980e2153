//! `wasi:http`, for `fetch` and other standard clients: an adapter onto [`Caller::request`].
//!
//! Bodies are whole, since a redirect sends one again. Requests run beside the guest, and end with their call.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{Request, Response, header::CONTENT_LENGTH};
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use wasmtime::component::ResourceTable;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks};

use super::{Caller, Failed, Http, MAX_HEAD_BYTES, wit};
use crate::{
    bindings::weir::worker::{log::Level, types::Header},
    capabilities::{allowance::Allowance, answers::Answers, log::InstanceLog},
    gauge::{self, Gauge},
    trace::Scope,
};

/// For each instance. Further requests wait for their turn.
const REQUESTS_AT_ONCE: usize = 16;
/// A guest can leave two such writes unread in each handle that it holds.
const WRITE_BYTES: usize = 32 << 10;
const KEPT_BODY_BYTES: usize = 256 << 10;

type Pending<T> = Box<dyn Future<Output = Result<T, Error>> + Send>;

pub(crate) struct WasiHttp {
    context: WasiHttpCtx,
    room_bytes: usize,
    sender: Sender,
}

struct Sender {
    caller: Caller,
    allowance: Allowance,
    instance_log: InstanceLog,
    deadline: Instant,
    /// Bytes of the bodies that the host holds for this instance.
    room: Arc<Semaphore>,
    /// From a call's first request on. Dropping the sender ends those that still run.
    call: Option<(Arc<Flights>, watch::Sender<()>)>,
}

/// The requests of one call.
struct Flights {
    turns: Semaphore,
    clock: Mutex<Clock>,
}

/// Runs while any request does, so that requests side by side count once.
#[derive(Default)]
struct Clock {
    flying: usize,
    since: Option<Instant>,
    total: Duration,
}

struct Flight<'a>(&'a Mutex<Clock>);

/// A response's body, which takes its room until the guest has read or dropped it.
struct Held {
    bytes: Vec<u8>,
    _room: OwnedSemaphorePermit,
    _charge: gauge::Held,
}

impl WasiHttp {
    pub fn new(
        http: Option<Arc<Http>>,
        answers: Answers,
        gauge: Gauge,
        allowance: Allowance,
        instance_log: InstanceLog,
        memory_bytes: usize,
    ) -> Self {
        let caller = Caller { http, answers, gauge, unfollowed: Arc::default() };
        let mut context = WasiHttpCtx::new();
        context.set_field_size_limit(MAX_HEAD_BYTES);
        let room_bytes = memory_bytes.min(Semaphore::MAX_PERMITS);
        let room = Arc::new(Semaphore::new(room_bytes));
        Self {
            context,
            room_bytes,
            sender: Sender { caller, allowance, instance_log, deadline: Instant::now(), room, call: None },
        }
    }

    /// `deadline` is that of the running call.
    pub fn view<'a>(&'a mut self, table: &'a mut ResourceTable, deadline: Instant) -> WasiHttpCtxView<'a> {
        self.sender.deadline = deadline;
        WasiHttpCtxView { ctx: &mut self.context, table, hooks: &mut self.sender }
    }

    pub fn caller(&self) -> &Caller {
        &self.sender.caller
    }

    /// Bodies that the guest never read are in no budget, so between calls it may keep only a few.
    pub fn holds_unread_bodies(&self) -> bool {
        self.room_bytes - self.sender.room.available_permits() > KEPT_BODY_BYTES
    }

    /// Ends the requests that still run, and says for how long any did.
    pub fn end_call(&mut self) -> Duration {
        *self.sender.caller.unfollowed.lock() = None;
        self.sender.call.take().map_or(Duration::ZERO, |(flights, _)| {
            let clock = flights.clock.lock();
            clock.total + clock.since.map(|since| since.elapsed()).unwrap_or_default()
        })
    }
}

impl WasiHttpHooks for Sender {
    fn set_host_header(&mut self) -> bool {
        false
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        WRITE_BYTES
    }

    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Pending<()>,
    ) -> Pending<(Response<WasiBody>, Pending<()>)> {
        let (flights, running) = self.call.get_or_insert_with(|| {
            let flights = Flights { turns: Semaphore::new(REQUESTS_AT_ONCE), clock: Mutex::default() };
            (Arc::new(flights), watch::Sender::new(()))
        });
        let (flights, mut call_ended) = (flights.clone(), running.subscribe());
        let (caller, instance_log, room, deadline) =
            (self.caller.clone(), self.instance_log.clone(), self.room.clone(), self.deadline);
        let timeout = options.and_then(|options| options.first_byte_timeout);
        // Without a grant the answer is `denied`, however often it is asked.
        let allowed = if caller.http.is_some() { self.allowance.spend() } else { Ok(()) };
        let exchange = async move {
            allowed.map_err(|cause| error_code(wit::Error::Other(cause).into(), &instance_log))?;
            let mut charge = caller.gauge.hold(0);
            let (request, request_room) = gather(request, timeout, &room, &mut charge).await?;
            let _turn = flights.turns.acquire().await;
            let flight = caller.http.is_some().then(|| Flight::begin(&flights.clock));
            let answer = caller.request(request, deadline).await;
            drop((flight, request_room, charge));
            response(answer.map_err(|failed| error_code(failed, &instance_log))?, &room, &caller.gauge)
        };
        let exchange = Scope::current().around(exchange);
        Box::new(async move {
            tokio::select! {
                biased;
                _ = call_ended.changed() => Err(Error::ConnectionTerminated),
                response = exchange => Ok((response?, Box::new(async { Ok(()) }) as Pending<()>)),
            }
        })
    }
}

impl<'a> Flight<'a> {
    fn begin(shared: &'a Mutex<Clock>) -> Self {
        let mut clock = shared.lock();
        clock.flying += 1;
        clock.since.get_or_insert_with(Instant::now);
        Self(shared)
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        let clock = &mut *self.0.lock();
        clock.flying -= 1;
        if let Some(since) = clock.since.take_if(|_| clock.flying == 0) {
            clock.total += since.elapsed();
        }
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn take(room: &Arc<Semaphore>, bytes: usize) -> Option<OwnedSemaphorePermit> {
    room.clone().try_acquire_many_owned(bytes.try_into().ok()?).ok()
}

/// Waits for the guest to finish the body. Trailers are dropped.
async fn gather(
    request: Request<WasiBody>,
    timeout: Option<Duration>,
    room: &Arc<Semaphore>,
    charge: &mut gauge::Held,
) -> Result<(wit::Request, OwnedSemaphorePermit), Error> {
    let too_large = || Error::HttpRequestBodySize(None);
    let (head, mut frames) = request.into_parts();
    let (mut body, mut taken) = (Vec::new(), take(room, 0).ok_or_else(too_large)?);
    while let Some(frame) = frames.frame().await {
        let Ok(data) = frame?.into_data() else { continue };
        taken.merge(take(room, data.len()).ok_or_else(too_large)?);
        charge.add(data.len());
        body.extend_from_slice(&data);
    }
    // The body was already held to that length, and the client states it again.
    let headers = head.headers.iter().filter(|(name, _)| *name != CONTENT_LENGTH);
    let request = wit::Request {
        method: head.method.to_string(),
        url: head.uri.to_string(),
        headers: headers.map(super::wit_header).collect(),
        body,
        timeout_ms: timeout.map(|timeout| timeout.as_millis().try_into().unwrap_or(u32::MAX)),
    };
    Ok((request, taken))
}

fn response(
    answer: wit::Response,
    room: &Arc<Semaphore>,
    gauge: &Gauge,
) -> Result<Response<WasiBody>, Error> {
    let taken = take(room, answer.body.len()).ok_or(Error::HttpResponseBodySize(None))?;
    let body = Full::new(Bytes::from_owner(Held {
        _charge: gauge.hold(answer.body.len()),
        bytes: answer.body,
        _room: taken,
    }));
    let mut response = Response::builder().status(answer.status);
    for Header { name, value } in answer.headers {
        response = response.header(name, value.unwrap_or_default());
    }
    response.body(body.map_err(Error::from).boxed_unsync()).map_err(|_| Error::HttpProtocolError)
}

/// Most of these codes have no room for a cause, and `fetch` shows none. So the log gets its class, and the
/// reason of a message that then fails gets the rest.
fn error_code(Failed { error, failure }: Failed, instance_log: &InstanceLog) -> Error {
    instance_log.write(Level::Warn, &format!("an HTTP request got no response: {}", failure.class));
    match error {
        wit::Error::Denied(_) => Error::HttpRequestDenied,
        wit::Error::Connect(_) => Error::ConnectionRefused,
        wit::Error::Timeout => Error::HttpResponseTimeout,
        wit::Error::TooLarge => Error::HttpResponseBodySize(None),
        wit::Error::Other(cause) => Error::InternalError(Some(cause)),
    }
}
