//! The playbook on a running host, and `weir backtest`.

use std::{process::Command, time::Duration};

use serde_json::{Value, json};
use weir_test_support::{Host, Receiver, Reply, eventually, output_of, throughout, weir_binary};

use crate::{
    operator::Operator,
    scene::{A_WHILE, PIPELINE, Scene, numbered},
};

fn quick_playbook() -> Value {
    json!({
        "interval": "2s", "average": "4s", "cool_down": { "yellow": "1h", "orange": "2s" },
        "add_partitions_up_to": 8,
    })
}

#[test]
fn a_backlog_brings_advice_and_partitions_and_holds_a_replay_until_it_is_gone() {
    let scene = Scene::new(2, Receiver::start(|_| Reply::ok().after(Duration::from_millis(200))));
    let host =
        Host::start(&scene.config(json!({ "sla": "4s", "concurrency": 4, "playbook": quick_playbook() })));
    scene.send(numbered(0..5, 7));
    scene.await_accepted(5);
    let until = jiff::Timestamp::now().to_string();
    eventually("the advice is green", || host.status()["advice"]["replicas"] == 1);

    // Too few for the host's own level to hold a replay: that takes the group's.
    scene.send(numbered(5..900, 97));
    eventually("the advice is red, for two hosts", || {
        let advice = &host.status()["advice"];
        advice["level"] == "red" && advice["replicas"] == 2
    });
    // That cannot be undone, so it takes a lag that keeps growing.
    let mut sent = 900;
    eventually("a partition is added", || {
        scene.send(numbered(sent..sent + 5, 97));
        sent += 5;
        scene.kafka.partitions(&scene.topic) >= 3
    });
    let replay = ["replay", PIPELINE, "--since", "1h", "--until", &until, "--json"];
    assert_eq!(host.weir(&replay).json_lines()[0]["replayed"], 5);
    throughout(A_WHILE, "the replay waits", || host.status()["replays_wait"] == true);
    assert_eq!(scene.numbers_at("/").iter().filter(|number| **number < 5).count(), 5);

    host.order("set", &["--concurrency", "200"]);
    scene.await_accepted(sent as usize + 5);
    eventually("the advice has ended with its cause", || {
        let status = host.status();
        status["advice"]["replicas"] == 1 && status["level"] == "green" && status["mode"] == "normal"
    });
    let journal = host.weir(&["journal", "--json"]).json_lines();
    for (action, words) in [("advice", "red: run"), ("partitions", "grew from 2 to 3")] {
        let says = |entry: &Value| entry["action"] == action && entry["detail"].to_string().contains(words);
        assert!(journal.iter().any(says), "{journal:#?}");
    }
}

#[test]
fn neither_hosts_nor_partitions_are_advised_while_a_rate_is_the_limit() {
    let scene = Scene::new(2, Receiver::accepting());
    let host = Host::start(&scene.config(json!({ "sla": "4s", "rate": 5, "playbook": quick_playbook() })));
    scene.send(numbered(0..900, 97));
    eventually("the advice is red", || host.status()["advice"]["level"] == "red");
    let advice = &host.status()["advice"];
    assert_eq!((&advice["replicas"], &advice["partitions"]), (&json!(1), &Value::Null));
    assert_eq!(scene.kafka.partitions(&scene.topic), 2);
}

#[test]
fn backtest_scores_a_file_and_names_a_bad_line() {
    let host = Host::install(&Scene::new(1, Receiver::accepting()).config(json!({})));
    let file = host.dir().join("traffic.csv");
    let backtest = || {
        let mut command = Command::new(weir_binary());
        command.args(["backtest", "--json"]).arg(&file);
        output_of(command)
    };
    let rows = (0..200).map(|row| format!("{},{}\n", 1_780_000_000 + 300 * row, 100 + 20 * (row % 2)));
    let text = format!("timestamp,value\n{}", rows.collect::<String>());
    std::fs::write(&file, &text).unwrap();
    let scores = &backtest().json_lines()[0];
    assert!((0.5..0.55).contains(&scores["error_ratio"].as_f64().unwrap()), "{scores}");
    assert_eq!(scores["lstm_stood_down"], json!({ "reason": "too_little_data", "values": 100 }));

    std::fs::write(&file, text + "1780090000,many\n").unwrap();
    let refused = backtest();
    assert!(refused.stderr.contains("traffic.csv: line 202"), "{}", refused.stderr);
}
