//! Kept connections that die while they are idle, as behind a NAT or a load balancer that forgot them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::future::join_all;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
    sync::Barrier,
};
use weir_sandbox::{Handler, PluginOptions};

use crate::support::*;

const KEPT: usize = 6;

#[derive(Clone, Copy, PartialEq)]
enum Cut {
    Closes,
    StaysSilent,
}

/// A webhook with [`KEPT`] idle connections, each of which is dead to its next request. New ones work.
async fn with_dead_connections(cut: Cut) -> Handler {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (together, accepted) = (Arc::new(Barrier::new(KEPT)), AtomicUsize::new(0));
    tokio::spawn(async move {
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            let (together, dies) = (together.clone(), accepted.fetch_add(1, SeqCst) < KEPT);
            tokio::spawn(async move {
                let (mut lines, mut answered) = (BufReader::new(stream).lines(), false);
                while let Ok(Some(line)) = lines.next_line().await {
                    match (line.is_empty(), dies, answered) {
                        (true, true, true) if cut == Cut::Closes => return,
                        (false, ..) | (true, true, true) => continue,
                        (true, true, false) => _ = together.wait().await,
                        (true, false, _) => {}
                    }
                    lines.get_mut().write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
                    answered = true;
                }
            });
        }
    });
    let options = with_http(json!({ "url": url }), vec![grant(&url)]);
    let webhook = load("webhook", PluginOptions { timeout: Duration::from_secs(3), ..options }).await;
    let warmed = join_all((0..KEPT).map(|_| outcome(&webhook, ""))).await;
    assert!(warmed.iter().all(|outcome| kind(outcome) == "done"), "{warmed:?}");
    webhook
}

async fn assert_one_free_failure(webhook: &Handler) {
    let first = outcome(webhook, "").await;
    assert_eq!((kind(&first), class(&first)), ("unavailable", "connection failed"));
    for _ in 0..KEPT {
        assert_eq!(kind(&outcome(webhook, "").await), "done");
    }
}

#[tokio::test]
async fn one_broken_connection_clears_all_that_are_kept_and_costs_no_attempt() {
    assert_one_free_failure(&with_dead_connections(Cut::Closes).await).await;
}

#[tokio::test]
async fn one_silent_connection_clears_all_that_are_kept_and_costs_no_attempt() {
    let webhook = with_dead_connections(Cut::StaysSilent).await;
    tokio::time::sleep(Duration::from_millis(1100)).await;
    assert_one_free_failure(&webhook).await;
}
