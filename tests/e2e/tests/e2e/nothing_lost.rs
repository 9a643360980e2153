//! The main job at full size, through a crash and two rebalances.

use std::{collections::BTreeSet, time::Duration};

use serde_json::json;
use weir_test_support::{Host, Receiver, Reply, Request, eventually_within};

use crate::scene::{Scene, number_of, numbered};

const MESSAGES: u32 = 100_000;
pub const KEYS: u32 = 1_000;
const PARTITIONS: i32 = 4;
const DEADLINE: Duration = Duration::from_secs(300);

/// One message in a hundred, spread over all keys.
pub fn is_poison(number: u32) -> bool {
    (number + number / KEYS).is_multiple_of(100)
}

pub fn flaky_service(request: &Request) -> Reply {
    let number = number_of(&request.body);
    let status = match (is_poison(number), request.earlier, fastrand::u32(..1000)) {
        (true, ..) if number.is_multiple_of(2) => 422,
        (true, ..) | (false, 0, 0..20) => 500,
        (false, 0, 20) => 503,
        _ => 200,
    };
    Reply::status(status).after(Duration::from_millis(fastrand::u64(..10)))
}

/// The LAG column of `kafka-consumer-groups --describe`, a row for each partition.
fn lag_by_kafkas_own_tool(scene: &Scene) -> Vec<String> {
    let args = ["--bootstrap-server", scene.kafka.servers(), "--describe", "--group", &scene.group_name];
    let table =
        weir_services::kafka::tool("org.apache.kafka.tools.consumer.group.ConsumerGroupCommand", args)
            .unwrap();
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    let lag = rows.iter().find_map(|row| row.iter().position(|cell| *cell == "LAG")).expect(&table);
    rows.iter().filter(|row| row.contains(&scene.topic.as_str())).map(|row| row[lag].to_owned()).collect()
}

#[test]
fn every_message_arrives_in_key_order_or_is_a_dead_letter_across_a_kill_and_a_second_host() {
    let scene = Scene::new(PARTITIONS, Receiver::start(flaky_service));
    let config = scene.config(json!({ "retry": { "attempts": 3, "patience": "2s" } }));
    let accepted = |count| {
        eventually_within(DEADLINE, "more messages arrive", || scene.receiver.accepted_count() >= count);
    };

    // The messages come in stages, so that each fault meets a backlog however fast the host is.
    scene.send(numbered(0..50_000, KEYS));
    let mut first = Host::start(&scene.posting_to("/first", &config));
    accepted(15_000);
    first.kill();
    first.run();
    accepted(30_000);

    let mut second = Host::start(&scene.posting_to("/second", &config));
    eventually_within(DEADLINE, "both hosts are members", || scene.group.members().len() == 2);
    scene.send(numbered(50_000..80_000, KEYS));
    eventually_within(DEADLINE, "the second host works", || scene.receiver.requests_to("/second") >= 5_000);
    scene.send(numbered(80_000..MESSAGES, KEYS));
    second.stop();

    scene.group.await_no_lag_within(DEADLINE);
    first.stop();

    scene.assert_first_deliveries((0..MESSAGES).filter(|&number| !is_poison(number)), KEYS);
    let poison: BTreeSet<_> = (0..MESSAGES).filter(|&number| is_poison(number)).collect();
    assert_eq!(poison.len(), 1_000);
    let dead: BTreeSet<_> = scene.await_dead_letters(1).iter().map(|dead| number_of(&dead.text())).collect();
    assert_eq!(dead.symmetric_difference(&poison).collect::<Vec<_>>(), Vec::<&u32>::new());
    assert_eq!(lag_by_kafkas_own_tool(&scene), ["0"; PARTITIONS as usize]);
}
