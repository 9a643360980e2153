//! What only async handlers can do. The servers prove it by what they hold back, so no test needs to be on time.

use std::{future::pending, sync::Arc};

use axum::Router;
use futures_util::future::join_all;
use serde_json::json;
use tokio::{
    net::TcpListener,
    sync::{Barrier, watch},
};
use weir_sandbox::{Handler, PluginOptions};

use super::guest::{Guest, answer, case, run};
use crate::support::*;

const CALLS: usize = 30;

on_guests! {
    [async_rust, async_python, async_js]:
    a_call_makes_two_requests_at_once,
    a_timeout_abandons_its_request,
    one_instance_holds_many_calls,
    one_call_is_cancelled_alone,
    one_call_wakes_another,
    each_call_has_its_own_downstreams_answers,
}

/// A handler with one instance, whose server answers each body as `reply` does.
async fn served<F: Future<Output: axum::response::IntoResponse> + Send + 'static>(
    guest: Guest,
    reply: impl Fn(String) -> F + Clone + Send + Sync + 'static,
) -> Handler {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let router = Router::new().fallback(move |body: String| reply(body));
    tokio::spawn(axum::serve(listener, router).into_future());
    let options = with_http(json!({ "answers": "answers", "url": url }), vec![grant(&url)]);
    guest.load(PluginOptions { max_instances: 1, ..options }).await.unwrap()
}

/// Its server echoes no request until this many have come.
async fn meeting(guest: Guest, requests: usize) -> Handler {
    let barrier = Arc::new(Barrier::new(requests));
    served(guest, move |body| {
        let barrier = barrier.clone();
        async move {
            barrier.wait().await;
            body
        }
    })
    .await
}

/// Counts the requests `hold`, which get no answer.
#[derive(Clone, Copy, Default)]
struct Held {
    came: usize,
    closed: usize,
    others: usize,
}

struct Closing(watch::Sender<Held>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.send_modify(|held| held.closed += 1);
    }
}

/// Its server echoes any other request once the client has closed every `hold`.
async fn holding(guest: Guest) -> (Handler, watch::Receiver<Held>) {
    let (sender, receiver) = watch::channel(Held::default());
    let reply = move |body: String| {
        let sender = sender.clone();
        async move {
            if body == "hold" {
                sender.send_modify(|held| held.came += 1);
                let _closing = Closing(sender);
                return pending().await;
            }
            sender.send_modify(|held| held.others += 1);
            sender.subscribe().wait_for(|held| held.closed == held.came).await.unwrap();
            body
        }
    };
    (served(guest, reply).await, receiver)
}

async fn a_call_makes_two_requests_at_once(guest: Guest) {
    let outcome = run(&meeting(guest, 2).await, case("post-both", None)).await;
    assert_eq!(answer(&outcome), json!(["first", "second"]));
}

async fn a_timeout_abandons_its_request(guest: Guest) {
    let (handler, held) = holding(guest).await;
    // On a busy machine the timeout may pass before the request has arrived.
    for ms in ["50", "500", "5000"] {
        assert_eq!(answer(&run(&handler, case("give-up", ms)).await), "after");
        if held.borrow().closed > 0 {
            return;
        }
    }
    panic!("the request never came");
}

async fn one_instance_holds_many_calls(guest: Guest) {
    let handler = meeting(guest, CALLS).await;
    let names = Vec::from_iter((0..CALLS).map(|call| call.to_string()));
    let outcomes = join_all(names.iter().map(|name| run(&handler, case("meet", name.as_str())))).await;
    for (name, outcome) in names.iter().zip(outcomes) {
        assert_eq!(answer(&outcome), json!([name, CALLS]));
    }
}

async fn one_call_is_cancelled_alone(guest: Guest) {
    let (handler, held) = holding(guest).await;
    let until = async |is_met: fn(&Held) -> bool| drop(held.clone().wait_for(is_met).await.unwrap());
    let cancelled = async {
        tokio::select! {
            outcome = run(&handler, case("meet", "hold")) => panic!("{outcome:?}"),
            () = until(|held| held.others == 1) => {}
        }
    };
    let spared = async {
        until(|held| held.came == 1).await;
        run(&handler, case("meet", "spared")).await
    };
    assert_eq!(answer(&tokio::join!(cancelled, spared).1), json!(["spared", 2]));
    assert_eq!(answer(&run(&handler, case("meet", "later")).await), json!(["later", 3]));
}

async fn one_call_wakes_another(guest: Guest) {
    let handler = meeting(guest, 1).await;
    let outcomes = join_all((0..CALLS).map(|_| run(&handler, case("take-turns", None)))).await;
    let mut turns = Vec::from_iter(outcomes.iter().map(|outcome| answer(outcome).as_u64().unwrap()));
    turns.sort_unstable();
    assert_eq!(turns, Vec::from_iter(1..=CALLS as u64));
}

async fn each_call_has_its_own_downstreams_answers(guest: Guest) {
    let statuses = ["502", "503", "504"];
    let barrier = Arc::new(Barrier::new(statuses.len()));
    let handler = served(guest, move |body| {
        let barrier = barrier.clone();
        async move {
            barrier.wait().await;
            body.parse::<axum::http::StatusCode>().unwrap()
        }
    })
    .await;
    let place = guest.place(["my own choice"; 3]);
    let outcomes = join_all(statuses.map(|status| run(&handler, case("post-then-retry", status)))).await;
    for (status, outcome) in statuses.iter().zip(outcomes) {
        assert_eq!(class(&outcome), format!("failed in the handler at {place}, after HTTP {status}"));
    }
}
