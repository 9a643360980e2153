//! Records that fit their source topic, but not a side topic or the client's limit.

use serde_json::json;
use weir_test_support::{Host, Kafka, Receiver, Record, Reply, eventually};

use crate::{
    dead_letters::{rejecting, replay},
    operator::{Operator, assert_says},
    scene::{PIPELINE, Scene},
};

const SIDE_LIMIT: [(&str, &str); 1] = [("max.message.bytes", "20000")];

/// Text that gzip cannot bring below three quarters of its length.
fn noise(len: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(len).collect()
}

#[test]
fn a_record_that_is_too_large_for_the_dead_letter_topic_becomes_a_letter_all_the_same() {
    let (receiver, fixed) = rejecting(|_| true);
    let scene = Scene::new(1, receiver);
    for side in ["dlq", "replay"] {
        scene.kafka.create_topic(&scene.side_topic(side), 1, &SIDE_LIMIT);
    }
    let (compressible, dense) = ("x".repeat(200_000), noise(40_000));
    scene.send([
        Record::keyed("a", compressible.clone()),
        Record::keyed("a", dense.clone()),
        Record::keyed("a", "bulky").with_header("small", "1").with_header("bulk", noise(40_000)),
    ]);
    let host = Host::start(&scene.config(json!({})));
    scene.group.await_no_lag();

    let letters = scene.await_dead_letters(3);
    assert_eq!(letters[0].text(), compressible);
    assert_eq!((letters[1].text(), letters[1].header("weir-offset")), (dense[..1024].into(), "1".into()));
    assert_eq!(letters[1].header("weir-omitted"), "38976 bytes of its payload");
    assert_eq!((letters[2].text(), letters[2].header("small")), ("bulky".into(), "1".into()));
    assert_eq!(letters[2].header("weir-omitted"), "its largest headers");
    host.await_warning(&["a part of the record is left out"]);

    assert_eq!(host.weir(&["dlq", "list", PIPELINE]).stdout.matches("partial").count(), 2);
    assert_says(&host.weir(&["dlq", "show", PIPELINE, &letters[1].header("weir-id")]).stdout, "38976 bytes");

    fixed.turn_on();
    assert_eq!(replay(&host, &[]), json!({ "replayed": 1, "skipped": 2 }));
    eventually("the whole one runs", || scene.receiver.accepted_bodies() == [compressible.as_str()]);
}

#[test]
fn a_record_that_is_too_large_for_its_retry_topic_goes_on_without_it() {
    let scene = Scene::new(
        1,
        Receiver::start(|request| Reply::status(if request.body.len() > 9 { 500 } else { 200 })),
    );
    scene.kafka.create_topic(&scene.side_topic("retry.1h"), 1, &SIDE_LIMIT);
    let dense = noise(40_000);
    let _host = Host::start(&scene.config(json!({ "retry": { "attempts": 2, "topics": ["1h"], "patience": "1s" }, "allow": { "reorder": true } })));
    scene.send([Record::keyed("a", dense.clone()), Record::keyed("a", "next")]);
    scene.group.await_no_lag();
    assert_eq!(scene.await_dead_letters(1)[0].text(), dense);
    assert_eq!(scene.receiver.accepted_bodies(), ["next"]);
}

#[test]
fn a_batch_past_the_limit_is_named_with_its_setting_and_the_broker_is_not_blamed() {
    const SETTING: &str = "receive.message.max.bytes";
    let kafka = Kafka::shared();
    let (topic, group_name) = (kafka.name("orders"), kafka.name("workers"));
    kafka.create_topic(&topic, 1, &[("compression.type", "zstd")]);
    let group = kafka.group(&group_name, &topic);
    let scene = Scene { receiver: Receiver::accepting(), topic, group_name, group, kafka };
    scene.send([Record::keyed("a", vec![b'x'; 900_000])]);
    scene.send([Record::keyed("b", "behind")]);

    let mut host = Host::start(&scene.config_with_client(json!({ SETTING: 100_000 })));
    eventually("the status names the setting", || host.weir(&["status"]).stdout.contains(SETTING));
    let diagnosis = || host.weir(&["doctor", PIPELINE, "--json"]).stdout;
    eventually("the doctor has measured", || {
        diagnosis().contains("oversize_batch") && diagnosis().contains("never_clears")
    });
    assert_says(&diagnosis(), SETTING);
    assert!(!diagnosis().contains("slow_broker") && !host.status().to_string().contains("with the broker"));

    host.stop();
    host.configure(&scene.config(json!({})));
    host.run();
    scene.group.await_no_lag();
    assert_eq!(scene.receiver.accepted_count(), 2);
}
