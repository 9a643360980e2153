//! Named tokens, their roles and their pipelines.

use std::fs;

use serde_json::json;
use weir_test_support::{Host, Output, Receiver, Record, Reply, eventually, get_json, plugin};

use crate::{
    operator::{Operator, assert_says},
    scene::{Scene, webhook},
};

fn weir_as(host: &Host, token: &str, args: &[&str]) -> Output {
    fs::write(host.dir().join("own.token"), token).unwrap();
    host.weir(&[args, &["--token-file", "own.token"]].concat())
}

#[test]
fn each_role_does_its_own_part_in_its_own_pipelines_and_a_reload_revokes_it() {
    let scene = Scene::new(1, Receiver::start(|_| Reply::status(500).with_body("card 4111")));
    let mut audit = webhook(&scene.kafka.topic("audit", 1), &scene.receiver);
    audit["group"] = json!(scene.kafka.name("audit"));
    let plain = scene.config(json!({})).pipeline("audit", audit);
    let tokens = json!({
        "wall": { "token": "w", "role": "viewer" },
        "oncall": { "token": "o", "role": "operator", "pipelines": ["orders"] },
        "ci": { "token": "c", "role": "deployer", "pipelines": ["audit"] },
    });
    let mut host =
        Host::start(&plain.clone().with(json!({ "admin": { "token": "root", "tokens": tokens } })));
    let code = plugin("validate");
    for (token, args, refusal) in [
        ("w", &["pause", "orders"][..], "the token wall has the role viewer"),
        ("w", &["status", "--details"], "may not see a key or a payload"),
        ("o", &["pause", "audit"], "its pipelines are [orders]"),
        ("o", &["swap", "orders", "--handler", &code], "may not upload code; that takes the role deployer"),
        ("c", &["swap", "orders", "--handler", &code], "its pipelines are [audit]"),
    ] {
        let output = weir_as(&host, token, args);
        assert_eq!(output.code, Some(1), "{output:#?}");
        assert_says(&output.stderr, refusal);
    }
    let disguised =
        host.admin_post("/v1/pipelines/orders/swap?role=handler&by=x&name=builtin:push", "o", "code");
    assert_says(&disguised.unwrap(), "only the plugins inside weir are built in");
    assert!(host.journal().is_empty());

    scene.send([Record::new("fails")]);
    eventually("its own token sees why", || {
        weir_as(&host, "o", &["status", "--details"]).stdout.contains("4111")
    });
    let ask =
        |token, path: &str| get_json(&format!("http://{}/v1/{path}", host.admin_address()), token).unwrap();
    for path in ["status/details", "overview?detail=orders"] {
        assert!(ask("c", path).0 == 200 && !ask("c", path).1.to_string().contains("4111"), "{path}");
    }
    assert_eq!(ask("c", "pipelines/orders/dead-letters/0/0").0, 403);

    for (token, args) in [
        ("o", &["swap", "orders", "--policy", "builtin:shed", "--by", "ada"][..]),
        ("o", &["swap", "orders", "--role", "handler", "--set", "content_type=text/plain", "--by", "ada"]),
        ("c", &["swap", "audit", "--handler", &code]),
    ] {
        assert_eq!(weir_as(&host, token, args).code, Some(0), "{args:?}");
    }
    assert_eq!(host.journal().iter().filter(|entry| entry["by"] == "ada (token oncall)").count(), 2);

    let unloadable = plain.pipeline("audit", json!({ "handler": host.config_path() }));
    host.reload(
        &unloadable
            .with(json!({ "admin": { "tokens": { "oncall": { "token": "o2", "role": "operator" } } } })),
    );
    eventually("the new token works", || weir_as(&host, "o2", &["pause", "audit"]).code == Some(0));
    for old in ["o", "c", "root"] {
        assert_says(&weir_as(&host, old, &["status"]).stderr, "does not know the token");
    }
}
