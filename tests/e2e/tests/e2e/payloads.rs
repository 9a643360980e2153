//! Payloads that a rule cannot read, tombstones and odd timestamps.

use serde_json::json;
use weir_test_support::{Host, Receiver, Record, Reply, Switch, eventually, plugin, throughout};

use crate::{
    operator::{Operator, assert_says, by_header},
    scene::{A_WHILE, Scene},
};

#[test]
fn a_payment_that_the_priority_rule_cannot_read_is_not_shed() {
    let scene = Scene::new(1, Receiver::accepting());
    let late = |payload: &[u8]| {
        let timestamp_ms = Some(jiff::Timestamp::now().as_millisecond() - 10_000);
        Record { timestamp_ms, ..Record::new(payload) }
    };
    scene.send(vec![late(b"\0\0\0\0\x07{\"type\":\"payment\"}"); 500]);
    scene.send([
        late("\u{feff}{\"type\":\"payment\"}".as_bytes()),
        late(br#"{"score":NaN,"type":"payment"}"#),
        late(br#"{"score":NaN,"type":"view"}"#),
    ]);
    let priority = json!({ "from": "json:/type", "default": "background", "map": { "payment": "critical" } });
    let host = Host::start(&scene.config(json!({ "policy": plugin("shed"), "priority": priority })));
    scene.group.await_no_lag();
    assert_eq!((scene.receiver.accepted_count(), host.dropped()), (502, 1));

    eventually("the status counts them", || host.counter("unreadable") == 500);
    assert_says(&host.weir(&["status"]).stdout, "unreadable to the priority rule 500");
}

#[test]
fn tombstones_run_under_their_position_where_the_id_is_in_the_payload() {
    let scene = Scene::new(1, Receiver::accepting());
    let tombstone = Record { payload: None, ..Record::keyed("a", "") };
    let write = Record::keyed("a", r#"{"id":1}"#);
    scene.send([write.clone(), tombstone.clone(), write, tombstone]);
    let _host = Host::start(&scene.config(json!({ "idempotency": { "id": "json:/id" } })));
    scene.group.await_no_lag();
    assert_eq!(scene.receiver.accepted_bodies(), [r#"{"id":1}"#, "", ""]);
    assert_eq!(scene.dead_letter_count(), 0);
}

#[test]
fn a_few_absurd_timestamps_neither_degrade_the_pipeline_nor_get_their_messages_shed() {
    let answer = Switch::default();
    let gate = answer.clone();
    let scene = Scene::new(1, Receiver::start(move |_| Reply::ok().once(&gate)));
    let keys = json!({ "policy": plugin("shed"), "priority": by_header() });
    let host = Host::start(&scene.config(keys));
    let odd = [1, jiff::Timestamp::now().as_second(), 946_684_800_000];
    scene.send(odd.map(|at| Record {
        timestamp_ms: Some(at),
        ..Record::new("odd").with_header("priority", "background")
    }));
    eventually("all three run", || scene.receiver.requests().len() == 3);
    throughout(2 * A_WHILE, "the pipeline stays as it is", || {
        let status = host.status();
        status["pressure_level"] == "green" && status["mode"] == "normal"
    });
    answer.turn_on();
    scene.group.await_no_lag();
}
