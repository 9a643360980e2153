//! Many calls of an async handler in one instance, and what one of them can cost the others.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use weir_core::{Delivery, Header, Outcome, Record};
use weir_sandbox::{Budget, Fault, Handler, PluginOptions, trace::Scope};

use crate::support::*;

const MIB: usize = 1 << 20;
const DONE: Result<&str, Fault> = Ok("done");

fn roomy(settings: Value) -> PluginOptions {
    PluginOptions { max_instances: 1000, ..options(settings) }
}

/// All calls that share, share one instance.
fn cramped(settings: Value, timeout: Duration) -> PluginOptions {
    PluginOptions { max_instances: 1, timeout, ..options(settings) }
}

async fn within(budget: &Arc<Budget>, options: PluginOptions) -> Handler {
    Handler::load(&SANDBOX.within(budget.clone()), &compiled("misbehave-async").await, options).await.unwrap()
}

async fn run(handler: &Handler, delivery: Delivery) -> Result<&'static str, Fault> {
    Ok(kind(&handler.call(&[delivery], None).await?.outcomes[0]))
}

async fn run_all(handler: &Handler, payloads: &[&str]) -> Vec<Result<&'static str, Fault>> {
    join_all(payloads.iter().map(|payload| run(handler, delivery(payload)))).await
}

fn apart(payload: &str) -> Delivery {
    Delivery { runs_apart: true, ..delivery(payload) }
}

#[tokio::test]
async fn ten_thousand_waiting_calls_take_a_few_instances() {
    let budget = Budget::new(64 * MIB);
    let handler = within(&budget, roomy(json!({ "ms": 300 }))).await;
    assert!(handler.is_async() && handler.waits());
    assert!(run_all(&handler, &[""; 10_000]).await.iter().all(|result| *result == DONE));
    assert!(budget.instances() <= 40, "{}", budget.instances());
    assert!(budget.room_bytes() / handler.instance_bytes() > 10_000);
}

#[tokio::test]
async fn calls_one_after_another_keep_their_instance() {
    let handler = load("misbehave-async", roomy(json!({}))).await;
    for count in 1..=20 {
        assert_eq!(reason(&outcome(&handler, "count-calls").await), count.to_string());
    }
}

#[tokio::test]
async fn a_call_that_fails_among_others_is_blamed_only_when_it_runs_apart() {
    let timeout = Duration::from_millis(1500);
    let fails = async |wrong: &str, class: &str| {
        let handler = load("misbehave-async", cramped(json!({ "ms": 60_000 }), timeout)).await;
        let wrong = format!("{wrong}-at-once");
        let results = run_all(&handler, &[&["sound"; 199][..], &[&wrong]].concat()).await;
        assert_eq!(results, vec![Err(Fault::Interrupted); 200], "{wrong}");
        assert_says(run(&handler, apart(&wrong)).await.unwrap_err().reason().class(), class);
        assert_eq!(run(&handler, apart("sound-at-once")).await, DONE);
    };
    let wrongs =
        [("panic", "panic at"), ("leak", "memory limit"), ("loop", "timed out"), ("block", "timed out")];
    join_all(wrongs.map(|(wrong, class)| fails(wrong, class))).await;
}

#[tokio::test]
async fn a_call_times_out_alone_and_one_that_may_wait_for_its_lock_is_not_blamed() {
    let timeout = Duration::from_secs(2);
    let handler = load("misbehave-async", cramped(json!({ "ms": 20 }), timeout)).await;
    let results = run_all(&handler, &["sleep", "never-end", "sound"]).await;
    assert_eq!(results, [Err(Fault::Timeout(timeout)), Err(Fault::Interrupted), DONE]);
    assert_eq!(run(&handler, apart("never-end")).await, Err(Fault::Timeout(timeout)));
    assert_eq!(run(&handler, delivery("sound")).await, DONE);
}

#[tokio::test]
async fn the_requests_of_a_failed_instance_end_before_its_calls_do() {
    let (arrived, leave) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
    let (has_arrived, may_leave) = (arrived.clone(), leave.clone());
    let hold = move || async move {
        has_arrived.add_permits(1);
        may_leave.acquire().await.unwrap().forget();
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(hold)).into_future());
    let options = PluginOptions { max_instances: 1, ..with_http(json!({ "url": url }), vec![grant(&url)]) };
    let handler = load("misbehave-async", options).await;

    let innocent = async { (run(&handler, delivery("sound")).await, arrived.is_closed()) };
    let guilty = async {
        arrived.acquire().await.unwrap().forget();
        assert_eq!(run(&handler, delivery("panic-at-once")).await, Err(Fault::Interrupted));
        tokio::time::sleep(Duration::from_millis(50)).await;
        arrived.close();
        leave.add_permits(1);
    };
    assert_eq!(tokio::join!(innocent, guilty).0, (Err(Fault::Interrupted), true));
}

#[tokio::test]
async fn a_cancelled_calls_request_is_closed_while_another_call_blocks_the_instance() {
    use tokio::io::AsyncReadExt;

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let options = PluginOptions { max_instances: 1, ..with_http(json!({ "url": url }), vec![grant(&url)]) };
    let handler = load("misbehave-async", options).await;
    let shared_bytes = handler.instance_bytes();

    let mut cancelled = Box::pin(run(&handler, delivery("sound")));
    let (mut socket, _) = tokio::select! {
        result = &mut cancelled => panic!("{result:?}"),
        accepted = listener.accept() => accepted.unwrap(),
    };
    let cancel = async {
        // That is how the host shows that it has seen the plugin block.
        while handler.instance_bytes() < 100 * shared_bytes {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        drop(cancelled);
        socket.read_to_end(&mut Vec::new()).await.ok();
    };
    tokio::select! {
        biased;
        result = run(&handler, delivery("block-at-once")) => panic!("the step ended first: {result:?}"),
        () = cancel => {}
    }
}

#[tokio::test]
async fn calls_that_run_apart_take_turns_on_a_bounded_number_of_instances() {
    let budget = Budget::new(1024 * MIB);
    let handler = within(&budget, roomy(json!({ "ms": 100 }))).await;
    let results = join_all((0..1000).map(|_| run(&handler, apart("sound")))).await;
    assert!(results.iter().all(|result| *result == DONE));
    assert!((2..500).contains(&budget.instances()), "{}", budget.instances());
}

#[tokio::test]
async fn a_call_that_runs_apart_gets_the_only_instance_from_calls_that_never_stop() {
    let handler = load("misbehave-async", cramped(json!({ "ms": 20 }), Duration::from_secs(30))).await;
    let stream = async |delay| {
        tokio::time::sleep(Duration::from_millis(delay)).await;
        while run(&handler, delivery("sound")).await == DONE {}
    };
    let late = async {
        tokio::time::sleep(Duration::from_millis(50)).await;
        run(&handler, apart("sound")).await
    };
    tokio::select! {
        _ = join_all([0, 7, 14].map(stream)) => panic!("a sound call failed"),
        result = late => assert_eq!(result, DONE),
    }
}

#[tokio::test]
async fn a_plugin_that_blocks_gets_an_instance_for_each_call_and_fails_none() {
    let budget = Budget::new(1024 * MIB);
    let handler = within(&budget, roomy(json!({ "ms": 1 }))).await;
    let shared_bytes = handler.instance_bytes();
    let log = log_of(async {
        for calls in [10, 40] {
            assert_eq!(run_all(&handler, &vec!["block-briefly"; calls]).await, vec![DONE; calls]);
        }
    });
    assert_eq!(log.await.matches("made a blocking call").count(), 1);
    assert!(budget.instances() > 5 && handler.instance_bytes() > 100 * shared_bytes);
}

#[tokio::test]
async fn calls_that_blocking_holds_up_do_not_time_out() {
    let handler = load("misbehave-async", cramped(json!({ "ms": 100 }), Duration::from_millis(600))).await;
    let results = run_all(&handler, &["block-briefly"; 30]).await;
    assert!(results.iter().all(|result| [DONE, Err(Fault::Interrupted)].contains(result)), "{results:?}");
    assert!(results.contains(&Err(Fault::Interrupted)));
}

#[tokio::test]
async fn large_messages_spread_over_instances_and_exhaust_none() {
    let handler = load("misbehave-async", roomy(json!({ "ms": 50 }))).await;
    let large = "x".repeat(MIB);
    assert_eq!(run_all(&handler, &[large.as_str(); 100]).await, vec![DONE; 100]);
}

#[tokio::test]
async fn an_instance_that_leaks_slowly_is_replaced_before_it_fails_a_call() {
    let handler = load("misbehave-async", roomy(json!({ "ms": 1 }))).await;
    for _ in 0..25 {
        assert_eq!(run_all(&handler, &["leak-slowly"; 4]).await, vec![DONE; 4]);
    }
}

#[tokio::test]
async fn last_words_stay_with_their_call_and_out_of_the_log() {
    let handler = load("misbehave-async", cramped(json!({ "ms": 60_000 }), Duration::from_secs(30))).await;
    let log = log_of(async {
        run_all(&handler, &["sound", "panic-at-once"]).await;
        assert_says(run(&handler, apart("panic-at-once")).await.unwrap_err(), "asked to panic");
    });
    let log = log.await;
    assert_says(&log, "its 2 calls run again apart: the plugin trapped: panic at");
    assert!(!log.contains("asked to panic"), "{log}");
}

#[tokio::test]
async fn a_guest_that_breaks_the_rules_of_a_step_fails_its_call() {
    let handler = load("bad-steps", options(json!({}))).await;
    for wrong in ["end-unknown", "end-twice", "same-id"] {
        let fault = run(&handler, delivery(wrong)).await.unwrap_err();
        assert_says(fault.reason().class(), "broke the rules of a step");
    }
    assert_eq!(run(&handler, delivery("too-many")).await, Err(Fault::WrongCount { messages: 1, answers: 2 }));
    assert_eq!(run(&handler, delivery("flood")).await, Err(Fault::Requests));
    assert_eq!(run(&handler, delivery("strays")).await, DONE);
}

#[tokio::test]
async fn the_frozen_async_handler_still_runs() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/frozen/0.2.0-dev.1/async-handler.wasm");
    let compiled = SANDBOX.compile(std::fs::read(path).unwrap().into()).await.unwrap();
    let server = Server::start(|_| ()).await;
    let options = with_http(json!({ "ms": 1, "url": server.url }), vec![grant(&server.url)]);
    let handler = Handler::load(&SANDBOX, &compiled, options).await.unwrap();
    assert!(handler.is_async());
    assert_eq!(outcome(&handler, "sound").await, Outcome::Done(Vec::new()));
    assert_eq!(server.received()[0].body, "sound");
}

#[tokio::test]
async fn requests_and_log_lines_carry_the_trace_of_their_own_call() {
    let server = Server::start(|_| ()).await;
    let options = with_http(json!({ "ms": 20, "url": server.url }), vec![grant(&server.url)]);
    let handler = load("misbehave-async", PluginOptions { max_instances: 1, ..options }).await;
    let trace = |number: usize| format!("{:032x}", number + 1);
    let payloads = ["first", "speak", "last"];
    let call = async |(number, payload): (usize, &str)| {
        let parent = format!("00-{}-00f067aa0ba902b7-01", trace(number));
        let headers = vec![Header { name: b"traceparent"[..].into(), value: Some(parent.as_bytes().into()) }];
        let delivery =
            delivery_of(Record { payload: Some(payload.as_bytes().into()), headers, ..Record::default() });
        assert_eq!(Scope::Passing(delivery.message.clone()).around(run(&handler, delivery)).await, DONE);
    };
    let log = log_of(async { _ = join_all(payloads.into_iter().enumerate().map(call)).await }).await;
    assert_says(log.lines().find(|line| line.contains("spoken")).unwrap(), &trace(1));
    assert_eq!(server.received().len(), 3);
    for request in server.received() {
        let number = payloads.iter().position(|payload| *payload == request.body).unwrap();
        assert_says(request.headers["traceparent"].to_str().unwrap(), &trace(number));
    }
}
