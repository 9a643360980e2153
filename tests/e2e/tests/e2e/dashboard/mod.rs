//! The dashboard in headless Chromium, and the routes behind it.

pub mod browser;
mod runbook;

use serde_json::json;
use weir_test_support::{Host, Receiver, Record, Reply, Switch, eventually, plugin};

use self::browser::{Browser, actions_of, ask, link};
use crate::scene::{Scene, numbered, sorted, webhook};

const MARKUP: &str = r#"<img src=x onerror="alert(1)"><script>alert(2)</script>"#;

#[test]
fn an_operator_sees_what_is_wrong_and_fixes_it() {
    let down = |request: &weir_test_support::Request| match request.path.as_str() {
        "/standby" => Reply::ok(),
        _ => Reply::status(503),
    };
    let scene = Scene::new(8, Receiver::start(down));
    let mut audit = webhook(&scene.kafka.topic("audit", 1), &scene.receiver);
    audit["group"] = json!(scene.kafka.name("audit"));
    let host = Host::start(&scene.config(json!({ "sla": "2s" })).pipeline("audit", audit));
    scene.send(numbered(0..200, 50).map(|record| record.in_partition(2)));

    let link = link(&host, &[]);
    let standby = format!("{}/standby", scene.receiver.url());
    let given = json!({
        "link": link, "topic": scene.topic, "plugin": plugin("webhook"), "standby": standby, "markup": MARKUP,
    });
    Browser::run("incident", given).finish();

    scene.await_accepted(200);
    assert_eq!(actions_of(&host, "ada"), ["pause", "resume", "mode", "swap", "swap", "rollback"]);
    assert!(actions_of(&host, "nobody").is_empty());
    assert!(!host.log().contains(link.split_once("#token=").unwrap().1));
}

#[test]
fn dead_letters_stay_text_and_are_replayed() {
    let fixed = Switch::default();
    let is_fixed = fixed.clone();
    let receiver = Receiver::start(move |request| match request.body.as_str() {
        _ if is_fixed.is_on() => Reply::ok(),
        "old 1" | "old 2" => Reply::status(410).with_body("too old"),
        _ => Reply::status(422).with_body(format!("reason {MARKUP}")),
    });
    let scene = Scene::new(2, receiver);
    let host = Host::start(&scene.config(json!({})));
    let payload = format!("payload {MARKUP}\u{202e}");
    let marked = Record::keyed(format!("key {MARKUP}"), payload.clone());
    let marked = marked.with_header(format!("name {MARKUP}"), format!("value {MARKUP}"));
    scene.send([marked, Record::new("old 1"), Record::new("old 2"), Record::keyed([0xff], [0xfe])]);
    scene.await_dead_letters(4);
    fixed.turn_on();

    let given =
        json!({ "link": link(&host, &[]), "readOnlyLink": link(&host, &["--read-only"]), "markup": MARKUP });
    Browser::run("letters", given).finish();

    scene.await_accepted(3);
    assert_eq!(sorted(scene.receiver.accepted_bodies()), ["old 1", "old 2", &payload]);
    assert_eq!(actions_of(&host, "ada"), ["replay", "replay"]);
    let rest = host.weir(&["dlq", "replay", "orders", "--dry-run", "--json"]).json_lines();
    assert_eq!(rest, [json!({ "replayed": 1, "skipped": 3 })]);
}

#[test]
fn the_page_says_when_its_figures_are_old_and_recovers() {
    let scene = Scene::new(1, Receiver::accepting());
    let mut host = Host::start(&scene.config(json!({})));
    let mut browser = Browser::run("outage", json!({ "link": link(&host, &[]) }));
    browser.await_cue("live");
    host.freeze();
    browser.await_cue("stale");
    host.kill();
    browser.await_cue("disconnected");
    host.run();
    browser.finish();
}

#[test]
fn the_routes_keep_their_bounds_and_hide_contents_from_the_read_only_token() {
    const LETTERS: &str = "v1/pipelines/orders/dead-letters";
    let scene = Scene::new(1, Receiver::accepting());
    let host = Host::start(&scene.config(json!({})));
    let (full, read_only) = (link(&host, &[]), link(&host, &["--read-only"]));
    let large = Record::keyed("secret", "é".repeat(200_000));
    let records = numbered(0..10_050, 7).chain([large]).map(|record| record.in_partition(0));
    scene.kafka.produce(&scene.side_topic("dlq"), records);

    let (_, newest) = ask(&full, LETTERS, None);
    assert_eq!((&newest["read"], &newest["complete"]), (&json!(10_000), &json!(false)));
    assert_eq!(newest["letters"].as_array().unwrap().len(), 100);
    assert_eq!(newest["letters"][0]["key"], "secret");
    let place = format!("{LETTERS}/0/10050");
    let (_, letter) = ask(&full, &place, None);
    assert_eq!((&letter["payload_bytes"], &letter["payload_clipped"]), (&json!(400_000), &json!(true)));
    assert_eq!(letter["payload"].as_str().unwrap().len(), 256 << 10);

    let (status, listed) = ask(&read_only, LETTERS, None);
    assert!(status == 200 && !listed.to_string().contains("secret"), "{listed}");
    let replay = format!("{LETTERS}/replay?by=test");
    for (link, path, body, status) in [
        (&read_only, place.as_str(), None, 403),
        (&read_only, &format!("{LETTERS}?key=secret"), None, 403),
        (&full, &format!("{LETTERS}/0/{}", i64::MAX), None, 404),
        (&full, &format!("{LETTERS}/-1/-1"), None, 404),
        (&full, "v1/pipelines/nowhere/dead-letters", None, 404),
        (&full, &replay, Some(json!({ "dryrun": true })), 400),
        (&full, &replay, Some(json!({ "id": "7" })), 400),
        (&full, "v1/pipelines/orders/history?last=2h", None, 400),
        (&full, "v1/pipelines/nowhere/history", None, 404),
        (&full, "dashboard/tsconfig.json", None, 404),
    ] {
        let (answered, refusal) = ask(link, path, body);
        assert!(answered == status && refusal["error"].is_string(), "{path}: {answered} {refusal}");
    }
    eventually("the read-only token gets the history", || {
        ask(&read_only, "v1/pipelines/orders/history", None).1["samples"][0]["at_ms"].is_i64()
    });
    let mistaken = host.weir(&["dashboard", "--read-only", "--token-file", "weir-data/admin.token"]);
    assert_eq!((mistaken.code, mistaken.stdout.as_str()), (Some(1), ""));
}

#[test]
fn what_was_picked_is_replayed_and_a_replay_outlives_its_dialog() {
    let receiver = Receiver::start(|request| match request.body.as_str() {
        _ if request.earlier > 0 => Reply::ok(),
        "plain" => Reply::status(400),
        "sku" => Reply::status(400).with_body("bad sku"),
        "quoting" => Reply::status(422).with_body("the warehouse said HTTP 400"),
        _ => Reply::status(410),
    });
    let scene = Scene::new(1, receiver);
    let checks = scene.kafka.topic("checks", 1);
    let checking =
        json!({ "topics": [checks], "group": scene.kafka.name("checks"), "handler": plugin("validate") });
    let host = Host::start(&scene.config(json!({})).pipeline("checks", checking));
    scene.send(["plain", "sku", "quoting"].map(Record::new).into_iter().chain(numbered(0..90, 90)));
    scene.kafka.produce(&checks, ["x", "  x", "     x"].map(Record::new));
    scene.await_dead_letters(93);
    scene.kafka.await_records(&format!("{}.dlq", scene.kafka.name("checks")), 3);

    Browser::run("replays", json!({ "link": link(&host, &[]) })).finish();

    eventually("the picked ones have run", || {
        ["plain", "sku"].iter().all(|it| scene.receiver.times_seen(it) == 2)
    });
    assert_eq!(scene.receiver.times_seen("quoting"), 1);
    assert_eq!(actions_of(&host, "ada"), ["replay", "replay", "pause", "resume"]);
}

#[test]
fn charts_outlive_the_host() {
    let scene = Scene::new(1, Receiver::accepting());
    let mut host = Host::start(&scene.config(json!({})));
    let link = link(&host, &[]);
    let times = || {
        let history = ask(&link, "v1/pipelines/orders/history?last=5m", None).1;
        Vec::from_iter(
            history["samples"].as_array().into_iter().flatten().flat_map(|it| it["at_ms"].as_i64()),
        )
    };
    // They are stored ten seconds at a time.
    eventually(
        "the chart is longer than that",
        || matches!(times()[..], [first, .., last] if last - first > 12_000),
    );
    let first = times()[0];
    host.kill();
    host.run();
    host.await_ready();
    eventually("the chart begins where it did", || {
        times().first().is_some_and(|it| (it - first).abs() <= 2000)
    });
}
