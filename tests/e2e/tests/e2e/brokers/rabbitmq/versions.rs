//! What brokers later than the tests' own do. A relay has the real one do the same.

use serde_json::json;
use weir_test_support::{Broker, Host, Rabbitmq, Receiver, Relay, Switch, eventually};

use super::{Stage, holding, stage, through};
use crate::scene::numbered;

const QUEUE_DECLARE: [u8; 6] = [0, 50, 0, 10, 0, 0];
const QUEUE_DECLARE_OK: [u8; 4] = [0, 50, 0, 11];
const BASIC_DELIVER: [u8; 4] = [0, 60, 0, 60];

/// From 4.2.6 a passive declaration needs the right to configure, as any other does.
#[test]
fn a_pipeline_runs_on_queues_that_it_may_use_but_not_look_at() {
    let server = weir_services::Rabbitmq::start(&[]).unwrap();
    let stage = Stage::new(Rabbitmq::at(&server.url(), "quorum"), 1, Receiver::accepting());
    let (own, events) = (format!("{}\\..*", stage.group), stage.broker.topic("events", 1));
    server.control(&["add_user", "weir", "secret"]).unwrap();
    let (configure, read) = (format!("^{own}$"), format!("^({own}|{})$", stage.topic));
    server.control(&["set_permissions", "weir", &configure, "^amq\\.default$", &read]).unwrap();
    let requests = [&stage.topic, &events]
        .map(|queue| [&QUEUE_DECLARE[..], &[queue.len() as u8], queue.as_bytes(), &[1]].concat());
    let relay = Relay::editing(stage.broker.port(), move |piece, _| {
        for passive in &requests {
            while let Some(at) = piece.windows(passive.len()).position(|bytes| bytes == passive) {
                piece[at + passive.len() - 1] = 0;
            }
        }
    });

    let config = through(&relay, &stage, json!({ "allow": { "publish": [events] } }));
    let mut host =
        Host::start(&config.client_properties(json!({ "username": "weir", "password": "secret" })));
    host.await_warning(&["lag", "unknown", "grant `configure`"]);
    stage.send(numbered(0..100, 10));
    stage.await_accepted(100);
    host.stop();
    stage.assert_each_once_in_order(100, 10);
}

/// From 4.3 the broker does not close the channel at its consumer timeout, but cancels the consumer.
#[test]
fn a_consumer_that_is_cancelled_for_a_timeout_is_not_taken_for_a_deleted_queue() {
    let (receiver, release) = holding(|_| true);
    let (stage, timeout) = (stage(receiver), Switch::default());
    let (is_due, cancel) = (timeout.clone(), std::sync::Mutex::new(None));
    let was_sent = Switch::default();
    let relay = Relay::editing(stage.broker.port(), move |piece, is_to_server| {
        let cancel = &mut *cancel.lock().unwrap();
        match piece.get(7..11).filter(|_| !is_to_server) {
            Some(_) if let Some(at) = piece.windows(4).position(|bytes| bytes == BASIC_DELIVER) => {
                let (channel, tag) =
                    (&piece[at - 6..at - 4], &piece[at + 4..=at + 4 + usize::from(piece[at + 4])]);
                let size = (tag.len() as u32 + 5).to_be_bytes();
                *cancel = Some([&[1], channel, &size, &[0, 60, 0, 30], tag, &[1, 0xce]].concat());
            }
            Some(method) if method == QUEUE_DECLARE_OK && is_due.is_on() && !was_sent.is_on() => {
                piece.splice(..0, cancel.take().unwrap());
                was_sent.turn_on();
            }
            _ => {}
        }
    });
    let host = Host::start(&through(&relay, &stage, json!({})));
    stage.send(numbered(0..1, 1));
    eventually("a call runs", || stage.receiver.times_seen("0") == 1);
    std::thread::sleep(std::time::Duration::from_secs(2));
    timeout.turn_on();
    host.await_warning(&["consumer timeout", "consumer.timeout.ms"]);
    assert!(!host.log().contains("deleted"));
    release.turn_on();
    stage.await_accepted(1);
}
