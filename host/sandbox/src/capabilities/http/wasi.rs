//! `wasi:http`, for `fetch` and other standard clients: an adapter onto [`Caller::request`].
//!
//! Bodies are whole, since a redirect sends one again. Requests run beside the guest, and end with their call.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response, header::CONTENT_LENGTH};
use http_body_util::{BodyExt, Full};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wasmtime::component::ResourceTable;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks};

use super::{Caller, Failed, MAX_HEAD_BYTES, wit};
use crate::{
    bindings::weir::worker::{log::Level, types::Header},
    capabilities::log::InstanceLog,
    gauge::{self, Gauge},
    trace::Scope,
};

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
    /// Of the call whose code runs.
    caller: Option<Arc<Caller>>,
    instance_log: InstanceLog,
    /// Bytes of the bodies that the host holds for this instance.
    room: Arc<Semaphore>,
}

/// A response's body, which takes its room until the guest has read or dropped it.
struct Held {
    bytes: Vec<u8>,
    _room: OwnedSemaphorePermit,
    _charge: gauge::Held,
}

impl WasiHttp {
    pub fn new(instance_log: InstanceLog, memory_bytes: usize) -> Self {
        let mut context = WasiHttpCtx::new();
        context.set_field_size_limit(MAX_HEAD_BYTES);
        let room_bytes = memory_bytes.min(Semaphore::MAX_PERMITS);
        let room = Arc::new(Semaphore::new(room_bytes));
        Self { context, room_bytes, sender: Sender { caller: None, instance_log, room } }
    }

    pub fn view<'a>(&'a mut self, table: &'a mut ResourceTable, caller: Arc<Caller>) -> WasiHttpCtxView<'a> {
        self.sender.caller = Some(caller);
        WasiHttpCtxView { ctx: &mut self.context, table, hooks: &mut self.sender }
    }

    /// Bodies that the guest never read are in no budget, so between calls it may keep only a few.
    pub fn holds_unread_bodies(&self) -> bool {
        self.room_bytes - self.sender.room.available_permits() > KEPT_BODY_BYTES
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
        let Some(caller) = self.caller.clone() else {
            return Box::new(async { Err(Error::ConnectionTerminated) });
        };
        let (call, instance_log, room) = (caller.clone(), self.instance_log.clone(), self.room.clone());
        let timeout = options.and_then(|options| options.first_byte_timeout);
        let allowed = caller.spend();
        let exchange = async move {
            allowed.map_err(|error| error_code(error.into(), &instance_log))?;
            let mut charge = caller.gauge.hold(0);
            let (request, request_room) = gather(request, timeout, &room, &mut charge).await?;
            let answer = caller.request(request).await;
            drop((request_room, charge));
            response(answer.map_err(|failed| error_code(failed, &instance_log))?, &room, &caller.gauge)
        };
        let exchange = Scope::current().around(exchange);
        Box::new(async move {
            tokio::select! {
                biased;
                () = call.flights.ended() => Err(Error::ConnectionTerminated),
                response = exchange => Ok((response?, Box::new(async { Ok(()) }) as Pending<()>)),
            }
        })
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
