use serde_json::json;
use weir_services::rocketmq::{PASSWORD, USER};
use weir_test_support::{Broker, Host, Record, Rocketmq, eventually, plugin};

use super::{Stage, assert_check_refuses, numbered, problems};

#[test]
fn the_documented_rights_are_enough_and_a_check_names_each_that_is_missing() {
    let server = weir_services::Rocketmq::start_with_login().unwrap();
    let stage = Stage::new(Rocketmq::at(&server.servers()).logged_in(USER, PASSWORD), 2);
    let Stage { broker, topic, group, .. } = &stage;
    let published = broker.topic("published", 1);
    let on_topic = |name: &str| format!("Topic:{name}");
    let mut rights = vec![
        ("Sub", on_topic(topic)),
        ("Get", on_topic(topic)),
        ("Pub", on_topic(&published)),
        ("Sub", format!("Group:{group}")),
        ("Get", format!("Group:{group}")),
        ("Get", format!("Group:{group}_{topic}")),
        ("Sub", "Group:TOOLS_CONSUMER".to_owned()),
    ];
    for side in ["dlq", "replay", "ledger"] {
        rights.extend(
            ["Create", "Pub", "Sub", "Get"].map(|action| (action, on_topic(&stage.side_topic(side)))),
        );
    }
    let markers = on_topic(&stage.side_topic("dlq.replayed"));
    rights.extend(["Sub", "Get"].map(|action| (action, markers.clone())));
    let login_with = |rights: &[(&str, String)]| {
        let name = format!("user{}", fastrand::u32(..));
        broker.add_user(&name, PASSWORD, rights);
        json!({ "access.key": name, "secret.key": PASSWORD })
    };
    let user_with = |rights: &[(&str, String)]| {
        let config = stage.config(json!({ "start": "latest", "allow": { "publish": [published] } }));
        config.client_properties(login_with(rights))
    };

    for lacking in 0..rights.len() {
        let mut fewer = rights.clone();
        let (action, resource) = fewer.remove(lacking);
        assert_check_refuses(&user_with(&fewer), &format!("{action} on {resource}"));
    }
    let mut host = Host::install(&user_with(&rights));
    assert_eq!(host.weir(&["check", "--json"]).json_lines().len(), 1);
    assert_eq!(
        (broker.queues(&stage.side_topic("dlq")), broker.count(&published)),
        (0, 0),
        "a check writes nothing"
    );

    stage.send(numbered(0..1));
    host.run();
    host.await_ready();
    eventually("the start is committed", || stage.backlog() == 0);
    stage.send(numbered(1..20).chain([Record::keyed("other", "bad")]));
    eventually("all are finished", || stage.receiver.accepted_count() == 19 && stage.backlog() == 0);
    assert_eq!(host.weir(&["dlq", "list", "orders", "--json"]).json_lines().len(), 1);
    host.weir(&["replay", "orders", "--since", "1h", "--json"]).json_lines();
    eventually("all run again", || stage.receiver.accepted_count() == 40);
    assert_eq!(problems(&host), "[]");
    let refusal = host.weir(&["dlq", "replay", "orders"]).text();
    assert!(refusal.contains(&format!("Create on {markers}")), "{refusal}");

    let mut of_an_operator = rights.clone();
    of_an_operator.extend(["Create", "Pub"].map(|action| (action, markers.clone())));
    let operator = Host::install(&user_with(&of_an_operator));
    assert_eq!(operator.weir(&["dlq", "replay", "orders", "--json"]).json_lines()[0]["replayed"], 1);
    eventually("the letter runs", || stage.receiver.accepted_count() == 41);
    host.stop();

    // The topics exist now, so a host needs no `Create`.
    rights.retain(|(action, _)| *action != "Create");
    let validate = json!({
        "topics": [topic], "group": group, "handler": plugin("validate"),
        "settings": { "publish": published }, "allow": { "publish": [published] },
    });
    let _host =
        Host::start(&broker.config().client_properties(login_with(&rights)).pipeline("orders", validate));
    let items = [json!({ "sku": "kettle", "quantity": 1 })];
    let order = json!({ "id": "1", "customer": "c", "amount": 1, "currency": "EUR", "items": items });
    stage.send([Record::new(order.to_string())]);
    broker.await_count(&published, 1);
}
