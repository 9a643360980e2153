use serde_json::json;
use weir_test_support::{Broker, Host, Record, Rocketmq, eventually, plugin};

use super::Stage;

const MIB: usize = 1 << 20;
const ZSTD_COMPRESSED: u32 = 1 | 2 << 8;

/// A Zstandard frame that inflates to so many MiB of one letter.
fn run_of_letters(mib: usize) -> Vec<u8> {
    const HEADER: [u8; 6] = [0x28, 0xb5, 0x2f, 0xfd, 0, 0x38];
    let block = |number| [2 | u8::from(number == mib * 8), 0, 0x10, b'x'];
    HEADER.into_iter().chain((1..=mib * 8).flat_map(block)).collect()
}

fn noise(bytes: usize) -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(bytes).collect()
}

/// Rejects all that is not an order, and needs no downstream for that.
fn rejecting(stage: &Stage, keys: serde_json::Value) -> Host {
    let pipeline = json!({ "topics": [stage.topic], "group": stage.group, "handler": plugin("validate") });
    Host::start(&stage.broker.config().pipeline("orders", pipeline).pipeline("orders", keys))
}

#[test]
fn many_queues_of_large_messages_fit_the_window_and_all_run() {
    const QUEUES: u64 = 120;
    let server = weir_services::Rocketmq::start(&[]).unwrap();
    for (flags, body) in [(ZSTD_COMPRESSED, run_of_letters(3)), (0, vec![b'x'; 3 * MIB])] {
        let stage = Stage::new(Rocketmq::at(&server.servers()), QUEUES as i32);
        let mut host = rejecting(&stage, json!({ "window": { "bytes": "16MiB" }, "concurrency": 2 }));
        host.weir(&["pause", "orders", "--json"]).json_lines();
        let before = host.reset_peak_rss();
        (0..QUEUES).for_each(|queue| {
            _ = stage.broker.send_one(&stage.topic, queue, flags, &Record::keyed("k", &*body))
        });
        host.weir(&["resume", "orders", "--json"]).json_lines();
        for count in (0..=QUEUES).step_by(20) {
            stage.broker.await_count(&stage.side_topic("dlq"), count);
        }
        eventually("all are finished", || stage.backlog() == 0);
        assert_eq!(stage.broker.count(&stage.side_topic("dlq")), QUEUES);
        let grown = host.peak_rss_above(before) as usize / MIB;
        println!("grew by {grown} MiB");
        assert!(grown < 200, "360 MiB of messages took {grown} MiB");
    }
}

#[test]
fn whatever_fitted_the_source_topic_becomes_a_dead_letter() {
    let server = weir_services::Rocketmq::start(&[("maxMessageSize", "65536")]).unwrap();
    let stage = Stage::new(Rocketmq::at(&server.servers()), 1);
    let mut sent = Vec::from_iter((0..8).map(|key| (0, Record::keyed(key.to_string(), noise(65_536)))));
    sent.push((ZSTD_COMPRESSED, Record::keyed("inflates", run_of_letters(1))));
    sent.push((0, Record::keyed("headers", "body").with_header("note", vec![b'n'; 32_400])));
    sent.iter().for_each(|(flags, record)| _ = stage.broker.send_one(&stage.topic, 0, *flags, record));
    let _host = rejecting(&stage, json!({}));
    eventually("all are finished", || stage.backlog() == 0);
    let letters = stage.broker.read(&stage.side_topic("dlq"));
    assert_eq!(letters.len(), sent.len());
    for (_, record) in &sent[..8] {
        assert!(letters.iter().any(|letter| letter.payload == record.payload), "a body has changed");
    }
}
