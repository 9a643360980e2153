use std::time::Duration;

use serde_json::{Value, json};
use weir_test_support::{Broker, Host, Receiver, Record, Rocketmq, eventually, eventually_within, plugin};

use super::{Stage, numbered, texts};

/// The broker first cleans a minute after its start, and forgets the offsets ten seconds later.
const CLEANING: Duration = Duration::from_secs(150);

fn letters(host: &Host) -> Vec<Value> {
    host.weir(&["dlq", "list", "orders", "--json"]).json_lines()
}

#[test]
fn dead_letters_and_what_waits_in_a_side_topic_outlast_the_brokers_retention() {
    let every_hour = Vec::from_iter((0..24).map(|hour| format!("{hour:02}"))).join(";");
    let settings =
        [("fileReservedTime", "0"), ("deleteWhen", &every_hour), ("mappedFileSizeCommitLog", "1048576")];
    let server = weir_services::Rocketmq::start(&settings).unwrap();
    let [stage, brief] = [(); 2].map(|()| Stage::new(Rocketmq::at(&server.servers()), 1));
    let (dead_letters, replay, audit) =
        (stage.side_topic("dlq"), stage.side_topic("replay"), Receiver::accepting());
    let bad = |number: u32| Record::new(format!("bad {number}")).with_header("KEYS", format!("key-{number}"));

    stage.send(numbered(0..40));
    let host = Host::start(&stage.config(json!({})));
    let _brief_host = Host::start(&brief.config(json!({ "side_topics": { "keep_dead_letters": "1m" } })));
    let auditor = json!({
        "topics": [dead_letters], "handler": plugin("webhook"),
        "settings": { "url": audit.url() }, "allow": { "http": [audit.url()] },
    });
    let _auditor = Host::start(&stage.broker.config().pipeline("audit", auditor));
    brief.send([bad(0)]);
    eventually("the good ones are done", || stage.backlog() == 0);
    stage.send((0..3).map(bad));
    eventually("there are three letters", || letters(&host).len() == 3);
    let mut waiting = letters(&host);
    host.weir(&["dlq", "replay", "orders", "--key", "key-1", "--json"]).json_lines();
    waiting.retain(|letter| letter["key"] != "key-1");
    eventually("one is replayed", || stage.receiver.accepted_count() == 41);

    host.weir(&["pause", "orders", "--json"]).json_lines();
    let again = host.weir(&["replay", "orders", "--since", "1h", "--json"]).json_lines();
    assert_eq!(again.last().unwrap()["replayed"], 43);
    // The broker deletes all files but the newest.
    let filler = stage.broker.topic("filler", 1);
    (0..3).for_each(|_| _ = stage.broker.send_one(&filler, 0, 0, &Record::keyed("k", vec![0; 600_000])));
    eventually_within(CLEANING, "the broker has deleted the first messages", || {
        stage.broker.first_offset(&dead_letters) >= 3 && stage.broker.first_offset(&replay) >= 44
    });

    assert_eq!(letters(&host), waiting, "each once, with its first time, and none that was replayed");
    assert_eq!(audit.accepted_count(), 3, "a pipeline that reads dead letters gets no copy");
    host.weir(&["resume", "orders", "--json"]).json_lines();
    eventually("what waited has run", || stage.receiver.accepted_count() >= 84);
    let mut waited = stage.receiver.accepted_bodies().split_off(41);
    waited.retain(|body| !body.starts_with("bad"));
    assert_eq!(waited, texts(0..40));
    let replayed = host.weir(&["dlq", "replay", "orders", "--json"]).json_lines();
    assert_eq!(replayed[0]["replayed"], 2);
    eventually("the letters have run", || stage.receiver.accepted_count() == 86);

    let (brief_letters, mut last) = (brief.side_topic("dlq"), (0, std::time::Instant::now()));
    eventually("a letter is not renewed past `keep_dead_letters`", || {
        let count = brief.broker.count(&brief_letters);
        last = if count == last.0 { last } else { (count, std::time::Instant::now()) };
        count > 1 && last.1.elapsed() > Duration::from_secs(12)
    });
}
