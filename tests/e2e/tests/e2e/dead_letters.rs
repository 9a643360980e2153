//! The way into the dead-letter topic, whatever a record holds, and the way back.

use std::{collections::BTreeSet, process::Stdio};

use serde_json::{Value, json};
use weir_test_support::{
    Host, Process, Receiver, Record, Reply, Signal, Switch, eventually, kafka_wire, throughout,
};

use crate::{
    operator::Operator,
    scene::{A_WHILE, PIPELINE, Scene, number_of, numbered, sorted},
};

/// Rejects the bodies that `is_poison` picks, until the switch is on.
pub fn rejecting(is_poison: fn(&str) -> bool) -> (Receiver, Switch) {
    let fixed = Switch::default();
    let switch = fixed.clone();
    let rejects = move |body: &str| is_poison(body) && !fixed.is_on();
    (Receiver::start(move |request| Reply::status(if rejects(&request.body) { 422 } else { 200 })), switch)
}

pub fn replay(host: &Host, flags: &[&str]) -> Value {
    host.weir(&[&["dlq", "replay", PIPELINE, "--json"], flags].concat()).json_lines().pop().expect("a tally")
}

/// Reads the replay topic, whose offsets also count the markers of transactions.
fn replayed_count(scene: &Scene) -> usize {
    scene.kafka.read(&scene.side_topic("replay")).len()
}

fn await_replays_finished(scene: &Scene) {
    scene.side_commits(&scene.side_topic("replay")).await_no_lag();
}

fn without_weirs_headers(mut record: Record) -> Record {
    record.headers.retain(|(name, _)| !name.starts_with(b"weir-"));
    Record { partition: None, ..record }
}

#[test]
fn one_replay_delivers_each_dead_letter_once_and_a_second_delivers_none() {
    let (receiver, fixed) = rejecting(|body| number_of(body).is_multiple_of(10));
    let scene = Scene::new(3, receiver);
    scene.send(numbered(0..500, 37));
    let host = Host::start(&scene.config(json!({})));
    scene.group.await_no_lag();
    let dead = scene.await_dead_letters(50);
    assert_eq!(host.weir(&["dlq", "list", PIPELINE, "--json"]).json_lines().len(), 50);

    fixed.turn_on();
    replay(&host, &["--dry-run"]);
    assert_eq!(replayed_count(&scene), 0);

    assert_eq!(replay(&host, &[])["replayed"], 50);
    await_replays_finished(&scene);
    assert_eq!(replay(&host, &[])["replayed"], 0);
    assert_eq!(replayed_count(&scene), 50);

    let accepted = scene.receiver.accepted();
    assert_eq!(sorted(accepted.iter().map(|request| number_of(&request.body))), Vec::from_iter(0..500));
    assert_eq!(
        sorted(accepted[450..].iter().map(|request| request.idempotency_key.clone())),
        sorted(dead.iter().map(|letter| letter.header("weir-id"))),
        "a replay keeps its id"
    );
    assert_eq!(scene.kafka.count(&scene.topic), 500, "other groups must not see a replay");
}

#[test]
fn an_interrupted_replay_goes_on_where_it_stopped_with_no_host_running() {
    let (receiver, fixed) = rejecting(|_| true);
    let scene = Scene::new(2, receiver);
    scene.send(numbered(0..600, 600));
    let mut host = Host::start(&scene.config(json!({})));
    eventually("the rejects are held", || host.status()["all_failing"] == 500);
    host.order("accept", &["--reason", "all are poison"]);
    scene.group.await_no_lag();
    host.stop();

    for signal in [Signal::INT, Signal::KILL] {
        let before = replayed_count(&scene);
        let mut command = host.command(&["dlq", "replay", PIPELINE, "--rate", "20"]);
        let mut slow = Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()));
        eventually("the replay is under way", || replayed_count(&scene) >= before + 10);
        slow.signal(signal);
        slow.wait();
    }
    let tally = replay(&host, &[]);
    let [replayed, skipped] = ["replayed", "skipped"].map(|name| tally[name].as_u64().unwrap());
    assert!(replayed > 0 && skipped >= 20 && replayed + skipped == 600, "{tally}");
    assert_eq!(replayed_count(&scene), 600);

    fixed.turn_on();
    host.run();
    await_replays_finished(&scene);
    scene.assert_first_deliveries(0..600, 600);
    assert_eq!(scene.receiver.accepted_count(), 600);
}

#[test]
fn a_filtered_replay_leaves_the_others_for_later_and_headers_do_not_pile_up() {
    let (receiver, fixed) = rejecting(|_| true);
    let scene = Scene::new(1, receiver);
    scene.send(numbered(0..3, 3));
    let host = Host::start(&scene.config(json!({})));
    let first = scene.await_dead_letters(3).into_iter().find(|letter| letter.text() == "1").unwrap();

    assert_eq!(replay(&host, &["--key", "key-1"])["replayed"], 1);
    let rounds: Vec<_> = scene.await_dead_letters(4).into_iter().filter(|dead| dead.text() == "1").collect();
    assert_eq!(rounds.len(), 2);
    for letter in &rounds {
        assert_eq!(letter.headers.len(), first.headers.len());
        for name in ["weir-id", "weir-topic", "weir-offset", "weir-timestamp"] {
            assert_eq!(letter.header(name), first.header(name));
        }
    }

    fixed.turn_on();
    assert_eq!(replay(&host, &[])["replayed"], 3);
    await_replays_finished(&scene);
    assert_eq!(sorted(scene.receiver.accepted_bodies()), ["0", "1", "2"]);
}

#[test]
fn dead_letters_cannot_send_control_codes_to_a_terminal() {
    const CODES: &str = "marker\u{1b}[2J\u{7}\u{9b}31m\r\u{8}\u{7f}";
    let scene = Scene::new(1, Receiver::start(|_| Reply::status(422).with_body(CODES)));
    scene.send([Record::keyed(CODES, CODES).with_header(CODES, CODES)]);
    let host = Host::start(&scene.config(json!({})));
    let id = scene.await_dead_letters(1)[0].header("weir-id");

    let codes_in = |text: &str| String::from_iter(text.chars().filter(|&c| c.is_control() && c != '\n'));
    let views: [&[&str]; 4] =
        [&["list"], &["list", "--json"], &["show", "--id", &id], &["show", "--id", &id, "--json"]];
    for view in views {
        let output = host.weir(&[&["dlq"], view, &[PIPELINE]].concat());
        assert_eq!(output.code, Some(0), "{output:?}");
        assert!(output.stdout.contains("marker"), "{output:?}");
        assert_eq!(codes_in(&output.text()), "", "{view:?}");
    }
    assert_eq!(codes_in(&host.weir(&["dlq", "list", PIPELINE, "--group-by-reason"]).text()), "");
    assert_eq!(codes_in(&host.log()), "");
}

#[test]
fn no_record_stops_a_pipeline_and_its_dead_letter_keeps_every_byte() {
    let scene = Scene::new(1, rejecting(|body| body != "good").0);
    let odd = [
        Record::default(),
        Record::keyed("", ""),
        Record::keyed(*b"\xff\x00\xfe", Vec::from_iter(0..=255)),
        Record::new("name").with_header(*b"\xff\xfe name", *b"\x00\x80"),
        Record::new("twice").with_header("trace", "1").with_header("trace", "2").with_header("", ""),
        Record { headers: vec![(b"no value".to_vec(), None)], ..Record::new("null") },
        (0..2000).fold(Record::new("many"), |record, number| record.with_header(number.to_string(), "x")),
        // Within 200 bytes of the broker's default limit: too close for Weir's headers to fit beneath it.
        Record::keyed("large", vec![b'x'; 1_048_400]),
    ];
    for record in &odd {
        kafka_wire::produce(scene.kafka.servers(), &scene.topic, record);
    }
    scene.send([Record::new("good")]);
    let _host = Host::start(&scene.config(json!({})));
    scene.group.await_no_lag();

    assert_eq!(scene.receiver.accepted_bodies(), ["good"]);
    let dead = kafka_wire::read(scene.kafka.servers(), &scene.side_topic("dlq"));
    assert_eq!(dead.len(), odd.len());
    for letter in dead {
        let offset = number_of(&letter.header("weir-offset")) as usize;
        assert!(without_weirs_headers(letter) == odd[offset], "the record at {offset} was changed");
    }
}

#[test]
fn a_record_with_more_headers_than_the_client_reads_says_so() {
    let scene = Scene::new(1, rejecting(|_| true).0);
    scene.send([Record { headers: vec![(Vec::new(), None); 100_001], ..Record::new("countless") }]);
    let _host = Host::start(&scene.config(json!({})));
    assert!(scene.await_dead_letters(1)[0].header("weir-undecoded").contains("100,000"));
}

#[test]
fn weirs_headers_are_not_trusted_on_a_source_topic() {
    let scene = Scene::new(1, rejecting(|_| true).0);
    let foreign_id = "00000000-0000-4000-8000-000000000001";
    let copy_from_another_group = Record::new("copy")
        .with_header("weir-id", foreign_id)
        .with_header("weir-topic", "elsewhere")
        .with_header("weir-timestamp", "1");
    scene.send([copy_from_another_group]);
    let _host = Host::start(&scene.config(json!({})));

    let dead = scene.await_dead_letters(1).remove(0);
    assert_ne!(dead.header("weir-id"), foreign_id);
    assert_eq!(dead.header("weir-topic"), scene.topic);
    assert_eq!(BTreeSet::from_iter(dead.headers.iter().map(|(name, _)| name)).len(), dead.headers.len());
}

#[test]
fn a_message_stays_unfinished_while_the_dead_letter_topic_refuses_it() {
    let scene = Scene::new(1, rejecting(|_| true).0);
    let dead_letters = scene.side_topic("dlq");
    scene.kafka.create_topic(&dead_letters, 1, &[("max.message.bytes", "100")]);
    let host = Host::start(&scene.config(json!({})));
    scene.send(numbered(0..1, 1));
    eventually("the status names the cause", || host.weir(&["status"]).stdout.contains("too large"));
    throughout(A_WHILE, "the commit waits", || scene.group.committed() == 0);

    scene.kafka.replace_settings(&dead_letters, &[]);
    scene.group.await_no_lag();
    assert_eq!(scene.await_dead_letters(1)[0].text(), "0");
}

#[test]
fn a_message_stays_unfinished_while_the_dead_letter_topic_is_gone() {
    let scene = Scene::new(1, rejecting(|body| body == "1").0);
    let host = Host::start(&scene.config(json!({})));
    let dead_letters = scene.side_topic("dlq");
    scene.kafka.delete_topic(&dead_letters);
    eventually("the topic is gone", || scene.kafka.partitions(&dead_letters) == 0);

    scene.send(numbered(0..3, 3));
    host.await_warning(&[&dead_letters]);
    eventually("the others finish", || scene.receiver.accepted_count() == 2 && scene.group.offsets() == [1]);
    throughout(A_WHILE, "the commit waits", || scene.group.offsets() == [1]);
    eventually("the status names the topic", || host.weir(&["status"]).stdout.contains(&dead_letters));

    scene.kafka.create_topic(&dead_letters, 1, &[]);
    scene.group.await_no_lag();
    assert_eq!(scene.await_dead_letters(1)[0].text(), "1");
    assert_eq!(scene.receiver.times_seen("1"), 1, "only the copy is tried again");
}
