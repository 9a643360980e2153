//! The same cases for the SDKs of all languages, on the guests of `tests/conformance`.

/// Runs each named `async fn(Guest)` on each of these guests.
macro_rules! on_guests {
    ($guests:tt: $($test:ident),+ $(,)?) => {
        $(on_guests!($test on $guests);)+
    };
    ($test:ident on [$($guest:ident),+]) => {
        mod $test {$(
            #[tokio::test]
            async fn $guest() {
                super::$test(super::Guest::$guest()).await;
            }
        )+}
    };
}

mod concurrency;
mod fetch;
mod guest;

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use axum::{http::StatusCode, response::IntoResponse};
use serde_json::{Value, json};
use tokio::net::TcpSocket;
use weir_core::{BreakerState, Decision, Level, Mode, Outcome, Pressure, Publish, Record};
use weir_sandbox::{InitError, LoadError};

use self::guest::{Guest, Language, answer, case, header, run};
use crate::support::*;

const THROWS: [&str; 3] = [r#"panic!("{text}")"#, "raise RuntimeError", "throw new Error(text)"];

on_guests! {
    [rust, python, js, async_rust, async_python, async_js]:
    a_message_arrives_and_is_published_byte_for_byte,
    outcomes_keep_their_order_reason_and_delay,
    bad_settings_are_refused_by_key_and_never_quoted,
    an_exception_tells_its_message_and_place_and_spares_the_rest_of_a_batch,
    http_results_become_the_same_outcomes,
    a_crash_after_an_outage_costs_no_attempt_and_a_plugins_own_choice_stands,
    a_failure_is_logged_nowhere_and_its_class_is_its_place,
    whole_numbers_keep_every_digit,
    a_capability_without_its_grant_is_unavailable,
    a_standard_client_goes_through_the_grant,
    one_pool_serves_call_after_call_within_the_default_memory,
}

on_guests! { [rust, python, js]: a_policy_sees_the_pressure_and_gives_each_decision }

on_guests! { [rust, python, js, async_rust]: validate_does_the_same_job }

// Rust's guests here are built for a target without clocks and randomness, and from no snapshot.
on_guests! {
    [python, js, async_python, async_js]:
    randomness_and_the_clock_are_not_those_of_the_build,
    endless_recursion_fails_only_its_call,
}

async fn a_message_arrives_and_is_published_byte_for_byte(guest: Guest) {
    let handler = guest.handler().await;
    let headers = vec![
        header("do", Some(b"echo")),
        header("é", Some(&[0xff])),
        header("é", None),
        header("", Some(b"")),
    ];
    let every_byte: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    for bytes in [None, Some(&[][..]), Some(&every_byte[..])] {
        let (key, payload) = (bytes.map(Into::into), bytes.map(Into::into));
        let record = Record { key, payload, headers: headers.clone(), ..Record::default() };
        let Record { key, payload, headers, .. } = record.clone();
        let expected = Outcome::Done(vec![Publish { topic: "answers".into(), key, payload, headers }]);
        assert!(run(&handler, delivery_of(record)).await == expected, "{:?} bytes", bytes.map(<[u8]>::len));
    }

    let batch: Vec<_> = (0..20).map(|_| case("describe", None)).collect();
    for (delivery, outcome) in batch.iter().zip(outcomes(&handler, &batch).await) {
        let expected = json!({
            "id": delivery.message.id.to_string(), "topic": "orders", "partition": 3, "offset": 42,
            "timestamp_ms": 1000, "attempt": 2, "priority": "normal", "batch": 20,
        });
        assert_eq!(answer(&outcome), expected);
    }
}

async fn outcomes_keep_their_order_reason_and_delay(guest: Guest) {
    let batch =
        [case("retry", "späť 🌊"), case("speak", ""), case("unavailable", "down"), case("reject", "")];
    let after = Some(Duration::from_millis(1500));
    let answers = outcomes(&guest.handler().await, &batch).await;
    assert_eq!(
        Vec::from_iter(answers.iter().map(|answer| (kind(answer), reason(answer), delay(answer)))),
        [
            ("retry", "späť 🌊", after),
            ("done", "", None),
            ("unavailable", "down", after),
            ("reject", "", None)
        ]
    );
    assert!(matches!(answers[3], Outcome::Reject { reached_downstream: false, .. }));
}

async fn bad_settings_are_refused_by_key_and_never_quoted(guest: Guest) {
    for settings in [json!({}), json!({ "answers": 31337, "reason": 31337 })] {
        let of_handler = guest.load(options(settings.clone())).await.err();
        for (refusal, key) in [(of_handler, "answers"), (guest.policy(settings).await.err(), "reason")] {
            let Some(LoadError::Refused(InitError { cause, .. })) = refusal else { panic!("{refusal:?}") };
            assert!(cause.contains(key) && !cause.contains("31337"), "{cause}");
        }
    }
}

async fn an_exception_tells_its_message_and_place_and_spares_the_rest_of_a_batch(guest: Guest) {
    let handler = guest.handler().await;
    let place = guest.place(THROWS);

    for text in ["the card is cursed".to_owned(), "the card is cursed ".repeat(500)] {
        let outcome = run(&handler, case("throw", text.as_str())).await;
        assert_eq!(kind(&outcome), "retry");
        assert_says(reason(&outcome), "the card is cursed");
        assert_says(reason(&outcome), &place);
        if guest.language != Language::Rust {
            assert_says(reason(&outcome), &format!("at explode ({place}) | at act ("));
        }
    }
    // Only a fault makes the host rerun a batch singly. Retries for all would cost the innocent an attempt.
    let fault = handler.call(&[case("describe", None), case("throw", "one bad apple")], None).await;
    assert_says(fault.unwrap_err(), "one bad apple");
    assert_eq!(kind(&run(&handler, case("describe", None)).await), "done");
}

/// Answers with the status in the body. Every redirect leads to a page that answers 200.
async fn status_server() -> Server {
    Server::start(|request| match request.body.parse::<StatusCode>() {
        Ok(status) if request.uri == "/" => {
            (status, [("retry-after", "7"), ("location", "/login?next=1")], " why ").into_response()
        }
        _ if request.uri == "/" => (StatusCode::FOUND, [("location", "/moved")]).into_response(),
        _ => "welcome".into_response(),
    })
    .await
}

/// A bound port on which nothing listens.
fn deaf() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

async fn http_results_become_the_same_outcomes(guest: Guest) {
    let server = status_server().await;
    let handler = guest.posting_to(&server.url, &server.url).await;
    let after = Some(Duration::from_secs(7));
    for (status, expected) in [
        ("201", ("done", "", None)),
        ("302", ("unavailable", "HTTP 302: redirected to /login", after)),
        ("303", ("reject", "HTTP 303: redirected to /login", None)),
        ("307", ("unavailable", "HTTP 307: redirected to /login", after)),
        ("401", ("unavailable", "HTTP 401", after)),
        ("408", ("retry", "HTTP 408: why", after)),
        ("409", ("retry", "HTTP 409: why", after)),
        ("422", ("reject", "HTTP 422: why", None)),
        ("429", ("unavailable", "HTTP 429: why", after)),
        ("500", ("retry", "HTTP 500: why", after)),
        ("502", ("unavailable", "HTTP 502: why", after)),
        ("503", ("unavailable", "HTTP 503: why", after)),
        ("504", ("unavailable", "HTTP 504: why", after)),
    ] {
        let delivery = case("post", status);
        let outcome = run(&handler, delivery.clone()).await;
        assert_eq!((kind(&outcome), reason(&outcome), delay(&outcome)), expected);
        assert_eq!(class(&outcome), expected.1.split(':').next().unwrap());
        assert!(!matches!(outcome, Outcome::Reject { reached_downstream: false, .. }));
        let request = server.received().pop().unwrap();
        assert_eq!(request.headers["idempotency-key"], delivery.message.id.to_string());
    }
    for sender in guest.senders() {
        for (status, expected) in [
            ("302", "unavailable"),
            ("303", "reject"),
            ("307", "unavailable"),
            ("409", "retry"),
            ("502", "unavailable"),
        ] {
            let outcome = run(&handler, case(sender, status)).await;
            assert_eq!(kind(&outcome), expected, "{sender}: {outcome:?}");
            assert_says(class(&outcome), &format!("HTTP {status}"));
            assert_eq!(reason(&outcome).contains("to /login"), status.starts_with('3'), "{outcome:?}");
        }
    }
    assert_eq!(answer(&run(&handler, case("get-manually", "")).await), 302);
    assert!(server.received().iter().all(|request| request.uri == "/"));

    let (_socket, url) = deaf();
    let handler = guest.posting_to(&url, &url).await;
    for sender in guest.senders() {
        let outcome = run(&handler, case(sender, "")).await;
        assert_eq!((kind(&outcome), class(&outcome)), ("unavailable", "connection failed"), "{outcome:?}");
        assert_says(reason(&outcome), &url);
    }
    for outcome in outcomes(&handler, &[case("post", ""), case("post", "")]).await {
        assert_eq!((kind(&outcome), class(&outcome)), ("unavailable", "connection failed"));
    }
}

async fn a_crash_after_an_outage_costs_no_attempt_and_a_plugins_own_choice_stands(guest: Guest) {
    let server = status_server().await;
    let handler = guest.posting_to(&server.url, &server.url).await;
    let crash = run(&handler, case("post-then-throw", "502")).await;
    assert_eq!((kind(&crash), class(&crash)), ("unavailable", "HTTP 502"));
    assert_says(reason(&crash), "after the request");
    for status in ["200", "500"] {
        assert_eq!(kind(&run(&handler, case("post-then-throw", status)).await), "retry");
    }
    assert_eq!(kind(&run(&handler, case("post", "502")).await), "unavailable");
    assert_eq!(kind(&run(&handler, case("throw", "in the next call")).await), "retry");

    let chosen = run(&handler, case("post-then-retry", "502")).await;
    let place = guest.place(["my own choice"; 3]);
    assert_eq!(
        (kind(&chosen), class(&chosen)),
        ("retry", &*format!("failed in the handler at {place}, after HTTP 502"))
    );
}

async fn a_failure_is_logged_nowhere_and_its_class_is_its_place(guest: Guest) {
    let (handler, policy) = (guest.handler().await, guest.policy(json!({ "reason": "" })).await.unwrap());
    let what = ["the plugin trapped: panic", "RuntimeError", "Error"][guest.language as usize];
    let thrown = format!("{what} at {}", guest.place(THROWS));
    let rejected = format!(
        "rejected by the handler at {}",
        guest.place(["reject(text)", "Reject(message", "reject(message"])
    );
    let log = log_of(async {
        for card in ["card-4111", "card-5500\nand more"] {
            assert_eq!(class(&run(&handler, case("throw", card)).await), thrown);
            assert_eq!(class(&run(&handler, case("reject", card)).await), rejected);
            let in_batch = handler.call(&[case("throw", card), case("speak", "")], None).await.unwrap_err();
            assert!(in_batch.reason().class().ends_with(&thrown), "{in_batch:?}");
            let in_policy =
                policy.decide(Pressure::default(), &[case("throw", card)]).await.unwrap_err().reason();
            assert!(
                in_policy.detail().contains("card-") && !in_policy.class().contains("card-"),
                "{in_policy:?}"
            );
            run(&handler, case("stray-throw", card)).await;
        }
        run(&handler, case("speak", "on purpose")).await;
    });
    let log = log.await;
    assert!(log.contains("on purpose") && !log.contains("card-") && !log.contains("and more"), "{log}");
}

async fn whole_numbers_keep_every_digit(guest: Guest) {
    let server = Server::start(|request| request.body.clone()).await;
    let handler = guest.posting_to(&server.url, &server.url).await;
    let ids =
        json!({ "id": 9_007_199_254_740_993_u64, "more": [i64::MIN, u64::MAX, 0.5, "9007199254740993"] });
    assert_eq!(answer(&run(&handler, case("json", ids.to_string().as_str())).await), json!([ids, ids]));
}

async fn a_capability_without_its_grant_is_unavailable(guest: Guest) {
    let server = Server::start(|_| ()).await;
    let settings = json!({ "answers": "answers", "url": server.url });
    let handler = guest.load(options(settings)).await.unwrap();
    for (name, key) in [("post", "allow.http"), ("sql", "allow.sql"), ("kv", "allow.kv")] {
        let outcome = run(&handler, case(name, "SELECT 1")).await;
        assert_eq!(kind(&outcome), "unavailable", "{outcome:?}");
        assert_says(reason(&outcome), key);
    }
    assert!(server.received().is_empty());
}

async fn a_standard_client_goes_through_the_grant(guest: Guest) {
    let reply =
        |request: &Received| (request.body.parse::<StatusCode>().unwrap(), [("x-answer", "42")], "héllo");
    let server = Server::start(reply).await;
    let granted = format!("{}/v1", server.url);
    let inside = guest.posting_to(&format!("{granted}/orders?page=2"), &granted).await;
    let outside = guest.posting_to(&format!("{}/v2", server.url), &granted).await;
    for client in guest.standard_clients() {
        for status in [200, 404] {
            let delivery = case(client, status.to_string().as_str());
            assert_eq!(answer(&run(&inside, delivery.clone()).await), json!([status, "42", "héllo"]));
            let request = server.received().pop().unwrap();
            assert_eq!(
                (request.method.as_str(), request.uri.to_string()),
                ("POST", "/v1/orders?page=2".into())
            );
            assert_eq!(request.headers["idempotency-key"], delivery.message.id.to_string());
        }
        let before = server.received().len();
        assert_eq!(kind(&run(&outside, case(client, "200")).await), "unavailable");
        assert_eq!(server.received().len(), before);
    }
}

async fn a_policy_sees_the_pressure_and_gives_each_decision(guest: Guest) {
    let policy = guest.policy(json!({ "reason": "too late" })).await.unwrap();
    let pressure = Pressure {
        level: Level::Orange,
        mode: Mode::Degraded,
        lag: 5_000_000_000,
        oldest_age: Duration::from_millis(1234),
        breaker: BreakerState::Open,
        now_ms: 1_800_000_001_000,
    };
    let batch =
        [("rewrite", None), ("run", None), ("degrade", None), ("defer", None), ("defer", Some("less"))];
    let batch: Vec<_> =
        batch.into_iter().chain([("drop", None)]).map(|(name, text)| case(name, text)).collect();
    let decisions = policy.decide(pressure, &batch).await.unwrap();
    let Decision::Rewrite(figures) = &decisions[0] else { panic!("{decisions:?}") };
    let expected = json!({
        "level": "orange", "degraded": true, "lag": 5_000_000_000_u64, "oldest_age_ms": 1234,
        "breaker_open": true, "lateness_ms": 1_800_000_000_000_u64,
    });
    assert_eq!(serde_json::from_slice::<Value>(figures).unwrap(), expected);
    let (defer, drop) = (Decision::Defer(Some(b"less"[..].into())), dropped("too late"));
    assert_eq!(decisions[1..], [Decision::Run, Decision::RunDegraded, Decision::Defer(None), defer, drop]);

    assert_says(policy.decide(pressure, &[case("throw", "no idea")]).await.unwrap_err(), "no idea");
    // More calls than an instance may hold handles, and each borrows one.
    for _ in 0..2000 {
        assert_eq!(policy.decide(pressure, &batch[1..2]).await.unwrap(), [Decision::Run]);
    }
}

/// JavaScript's engine is made for one request an instance, and its earlier versions trapped when reused.
async fn one_pool_serves_call_after_call_within_the_default_memory(guest: Guest) {
    let server = Server::start(|_| ()).await;
    let handler = guest.posting_to(&server.url, &server.url).await;
    let large = "x".repeat(200_000);
    let mut rounds = vec![("echo", large.as_str(), 500), ("standard-client", "", 600)];
    rounds.extend(match guest.language {
        Language::Js => {
            // An async call leaves more garbage, and takes a step of its own here.
            let echoes = if guest.is_async { 15_000 } else { 100_000 };
            vec![("echo", "small", echoes), ("fetch-unread", "", 600), ("entropy", "", 1100)]
        }
        _ => vec![("echo", "small", 10_000)],
    });
    for (name, payload, calls) in rounds {
        let batch = [case(name, payload)];
        for call in 0..calls {
            let handled =
                handler.call(&batch, None).await.unwrap_or_else(|fault| panic!("{name} {call}: {fault}"));
            assert_eq!(kind(&handled.outcomes[0]), "done", "{name} {call}: {}", reason(&handled.outcomes[0]));
        }
    }
}

async fn validate_does_the_same_job(guest: Guest) {
    const ORDER: &str = r#"{"id":" o\"1","customer":"Zoë ","amount":1234567890123456.90,"currency":"eur","items":[{"sku":"a","quantity":9007199254740993}],"x":1}"#;
    const CLEANED: &str = r#"{"id":"o\"1","customer":"Zoë","amount":1234567890123456.90,"currency":"EUR","items":[{"sku":"a","quantity":9007199254740993}]}"#;
    let flaws = [
        ("1234567890123456.90", "0", "amount must be"),
        ("1234567890123456.90", "\"19.90\"", "amount must be"),
        ("eur", "e1r", "currency must be"),
        (":9007199254740993", ":0", "items[0].quantity"),
        (":9007199254740993", ":\"4111-1111\"", "invalid type"),
        ("customer", "client", "missing field `customer`"),
        (":1}", "", "invalid order"),
        (ORDER, "[]", "not a JSON object"),
    ];
    let mut batch: Vec<_> = flaws.iter().map(|(good, bad, _)| delivery(&ORDER.replace(good, bad))).collect();
    batch.push(keyed(Some("key"), Some(ORDER)));
    let validate = guest.load_named("validate", options(json!({ "publish": "answers" }))).await.unwrap();
    let mut answers = outcomes(&validate, &batch).await;
    let (key, payload) = (Some(b"key"[..].into()), Some(CLEANED.as_bytes().into()));
    let cleaned = Publish { topic: "answers".into(), key, payload, headers: Vec::new() };
    assert_eq!(answers.pop().unwrap(), Outcome::Done(vec![cleaned]));
    for (answer, (.., cause)) in answers.iter().zip(flaws) {
        assert_eq!(kind(answer), "reject");
        assert_says(reason(answer), cause);
        assert_says(class(answer), "rejected by the handler at ");
    }
    assert_eq!(class(&answers[0]), class(&answers[1]));
    assert_eq!(BTreeSet::from_iter(answers[1..5].iter().map(class)).len(), 4);
}

async fn randomness_and_the_clock_are_not_those_of_the_build(guest: Guest) {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (mut numbers, mut ids) = (BTreeSet::new(), BTreeSet::new());
    for _ in 0..3 {
        let (fresh, before) = (guest.handler().await, now());
        let seen = answer(&run(&fresh, case("entropy", None)).await);
        assert!(numbers.insert(seen[0].to_string()) && ids.insert(seen[1].to_string()), "{seen} again");
        assert!((before..=now()).contains(&seen[2].as_u64().unwrap()), "{seen}");
    }
}

async fn endless_recursion_fails_only_its_call(guest: Guest) {
    let handler = guest.handler().await;
    assert_eq!(kind(&run(&handler, case("recurse", None)).await), "retry");
    assert_eq!(kind(&run(&handler, case("describe", None)).await), "done");
}
