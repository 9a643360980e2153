//! Accepts connections, and keeps only so many open.
//!
//! At the limit a newcomer takes the place of the connection that has been idle longest. Turning it
//! away would let idle clients keep out the probes, and so get a healthy host killed.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::Router;
use axum_server::{accept::Accept, tls_rustls::RustlsAcceptor};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::sleep,
};
use tokio_util::task::AbortOnDropHandle;

/// A quarter of the usual limit of open files, which the pipelines need more.
const MAX_CONNECTIONS: usize = 256;
/// A connection that sends no whole request head in this time is closed.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// Accepting fails while the process is out of files.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// The least is the first to be closed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Activity {
    IdleSince(Instant),
    AnsweringSince(Instant),
}

struct Connection {
    activity: Arc<Mutex<Activity>>,
    task: AbortOnDropHandle<()>,
}

/// Runs until it is dropped, which closes every connection.
pub async fn serve(listener: TcpListener, tls: Option<RustlsAcceptor>, routes: Router) {
    let mut open = Vec::<Connection>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        open.retain(|connection| !connection.task.is_finished());
        if open.len() >= MAX_CONNECTIONS
            && let Some(idlest) = (0..open.len()).min_by_key(|&index| *open[index].activity.lock())
        {
            open.swap_remove(idlest);
        }
        let activity = Arc::new(Mutex::new(Activity::IdleSince(Instant::now())));
        let task = tokio::spawn(attend(stream, tls.clone(), routes.clone(), activity.clone()));
        open.push(Connection { activity, task: AbortOnDropHandle::new(task) });
    }
}

async fn attend(
    stream: TcpStream,
    tls: Option<RustlsAcceptor>,
    routes: Router,
    activity: Arc<Mutex<Activity>>,
) {
    let Some(tls) = tls else { return answer_requests(stream, routes, activity).await };
    if let Ok((stream, routes)) = tls.accept(stream, routes).await {
        answer_requests(stream, routes, activity).await;
    }
}

async fn answer_requests(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    routes: Router,
    activity: Arc<Mutex<Activity>>,
) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |request: hyper::Request<hyper::body::Incoming>| {
        *activity.lock() = Activity::AnsweringSince(Instant::now());
        let (response, activity) = (routes.call(request), activity.clone());
        async move {
            let response = response.await;
            *activity.lock() = Activity::IdleSince(Instant::now());
            response
        }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    // How a connection ends is its client's affair.
    http.serve_connection(TokioIo::new(stream), service).await.ok();
}
