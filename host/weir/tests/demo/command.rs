use std::{
    path::Path,
    process::{Output, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::timeout,
};

const DEADLINE: Duration = Duration::from_secs(120);

fn demo(scratch: &Path, length: &str) -> Child {
    Command::new(env!("CARGO_BIN_EXE_weir"))
        .args(["demo", "--json", "--for", length])
        .current_dir(scratch)
        .env_clear()
        .env("TMPDIR", scratch)
        // A user's own settings must not steer the demo to a real broker or store.
        .env("WEIR_BROKER__SERVERS", "not a server")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap()
}

async fn output(demo: Child) -> Output {
    timeout(DEADLINE, demo.wait_with_output()).await.expect("the demo ends by itself").unwrap()
}

/// Checks that the demo ended well and left nothing behind, and gives its figures by name.
async fn tally(demo: Child, scratch: &Path) -> impl Fn(&str) -> u64 + use<> {
    let output = output(demo).await;
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{stdout}{stderr}");
    assert!(!stderr.contains('\x1b'), "control codes off a terminal: {stderr:?}");
    assert_eq!(scratch.read_dir().unwrap().count(), 0);
    let tally: Value = serde_json::from_str(&stdout).unwrap();
    move |name| tally[name].as_u64().unwrap()
}

#[tokio::test]
async fn every_order_is_accounted_for_after_the_incident() {
    let scratch = TempDir::new().unwrap();
    let count = tally(demo(scratch.path(), "4s"), scratch.path()).await;
    assert_eq!((count("produced"), count("finished"), count("lost")), (3500, 3500, 0));
    assert_eq!(count("delivered") + count("dead_letters") + count("dropped"), 3500);
    for figure in ["dead_letters", "failed_requests", "dropped", "deferred"] {
        assert!(count(figure) > 0, "{figure}");
    }
    assert_eq!((count("out_of_order"), count("good_dead_letters"), count("critical_shed")), (0, 0, 0));
}

#[tokio::test]
async fn the_shortest_demo_loses_nothing() {
    let scratch = TempDir::new().unwrap();
    let count = tally(demo(scratch.path(), "1s"), scratch.path()).await;
    assert_eq!((count("produced"), count("finished"), count("lost")), (875, 875, 0));
}

#[tokio::test]
async fn an_interrupt_ends_it_early_with_the_tally() {
    let scratch = TempDir::new().unwrap();
    let mut demo = demo(scratch.path(), "30m");
    let mut progress = BufReader::new(demo.stderr.take().unwrap()).lines();
    let under_way = async {
        while !progress.next_line().await.unwrap().expect("a line of progress").contains(" sent ") {}
    };
    timeout(DEADLINE, under_way).await.unwrap();
    kill_process(Pid::from_raw(demo.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();
    let count = tally(demo, scratch.path()).await;
    assert!(count("produced") > 0);
    assert_eq!((count("finished"), count("lost")), (count("produced"), 0));
}

#[tokio::test]
async fn a_wrong_length_is_refused_with_the_range() {
    let scratch = TempDir::new().unwrap();
    for length in ["30", "0s", "2h"] {
        let output = output(demo(scratch.path(), length)).await;
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains("from 1s to 30m"));
    }
}

#[tokio::test]
async fn its_link_works_and_a_visitor_who_replays_and_pauses_loses_nothing() {
    let scratch = TempDir::new().unwrap();
    let mut demo = demo(scratch.path(), "30m");
    let mut progress = BufReader::new(demo.stderr.take().unwrap()).lines();
    let visit = async {
        let mut line = String::new();
        while !line.contains("http://") {
            line = progress.next_line().await.unwrap().expect("a link");
        }
        let (address, token) = line.trim().split_once("#pipeline=orders&token=").unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap();
        assert_eq!(client.get(address).send().await.unwrap().status(), 200);
        let pull = async |command: &str| {
            let request = client.post(format!("{address}v1/pipelines/orders/{command}?by=visitor"));
            let answer: Value = request.bearer_auth(token).send().await.unwrap().json().await.unwrap();
            assert!(answer["error"].is_null(), "{answer}");
            answer
        };
        while pull("dead-letters/replay").await["replayed"] == 0 {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        pull("pause").await;
        // So that some orders wait.
        tokio::time::sleep(Duration::from_millis(500)).await;
    };
    timeout(DEADLINE, visit).await.unwrap();
    kill_process(Pid::from_raw(demo.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();
    let count = tally(demo, scratch.path()).await;
    assert_eq!((count("finished"), count("lost")), (count("produced"), 0));
}
