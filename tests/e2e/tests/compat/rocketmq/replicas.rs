use std::time::Duration;

use serde_json::json;
use weir_services::rocketmq::Replica;
use weir_test_support::{Broker, Host, Record, Rocketmq, eventually, plugin, throughout};

use super::{Stage, problems};

#[test]
fn a_write_that_lacks_its_replica_is_stored_once_and_nothing_is_committed_until_the_replica_has_it() {
    let settings = [
        ("brokerRole", "SYNC_MASTER"),
        ("totalReplicas", "2"),
        ("inSyncReplicas", "2"),
        ("slaveTimeout", "1500"),
    ];
    let master = weir_services::Rocketmq::start(&settings).unwrap();
    let mut replica = Replica::of(&master).unwrap();
    let stage = Stage::new(Rocketmq::at(&master.servers()), 1);
    let (broker, dead_letters) = (&stage.broker, stage.side_topic("dlq"));
    let (raw, clean, cleaner) = (broker.topic("raw", 1), broker.topic("clean", 1), broker.name("cleaner"));
    eventually("the replica confirms", || broker.is_confirmed(&broker.topic("probe", 1)));
    let validate = json!({
        "topics": [raw], "handler": plugin("validate"), "settings": { "publish": clean }, "allow": { "publish": [clean] },
    });
    let config = stage.config(json!({})).pipeline(&cleaner, validate);
    let mut host = Host::start(&config);
    let order = |id: u32| {
        let items = [json!({ "sku": "kettle", "quantity": 1 })];
        let order =
            json!({ "id": id.to_string(), "customer": "c", "amount": 1, "currency": "EUR", "items": items });
        Record::keyed("key", order.to_string())
    };
    let counts = || [&dead_letters, &clean].map(|topic| broker.count(topic));
    let backlogs = || [stage.backlog(), broker.backlog(&cleaner, &raw)];

    replica.kill();
    // As a producer does that asks for no replica.
    broker.send_one(&stage.topic, 0, 0, &Record::keyed("key", "bad").with_header("WAIT", "false"));
    (0..3).for_each(|id| _ = broker.send_one(&raw, 0, 0, &order(id).with_header("WAIT", "false")));
    eventually("the status names the replica", || {
        host.weir(&["status"]).text().contains("FLUSH_SLAVE_TIMEOUT")
    });
    eventually("both are stored", || counts() == [1, 1]);
    throughout(Duration::from_secs(10), "each is stored once, and is not finished", || {
        counts() == [1, 1] && backlogs() == [1, 3]
    });

    replica.restart().unwrap();
    eventually("all are finished", || backlogs() == [0, 0]);
    assert_eq!(counts(), [1, 3]);
    eventually("the problem clears", || !problems(&host).contains("SLAVE"));

    // The master is lost with a letter that only it has. Its message is on the replica.
    host.weir(&["pause", "orders", "--json"]).json_lines();
    stage.send([Record::keyed("key", "bad too")]);
    eventually("the replica knows the topics", || replica.knows(&dead_letters));
    replica.kill();
    host.weir(&["resume", "orders", "--json"]).json_lines();
    broker.await_count(&dead_letters, 2);
    let _promoted = replica.replace(master).unwrap();
    let broker = Rocketmq::at(broker.servers());
    let letters = || Vec::from_iter(broker.read(&dead_letters).iter().map(Record::text));
    eventually("it is written again, or has run", || {
        letters().contains(&"bad too".to_owned())
            || stage.receiver.accepted_bodies().contains(&"bad too".to_owned())
    });
    assert_eq!(letters()[0], "bad");
    host.assert_running();
}
