//! A wrong swap, or one without the token, is refused with its reason while the old plugin runs on.

use std::{fs, process::Command};

use serde_json::json;
use weir_test_support::{
    Host, Receiver, Record, Reply, eventually, free_address, output_of, plugin, weir_binary,
};

use crate::{
    operator::{Operator, assert_says, plugins},
    scene::{PIPELINE, Scene},
};

#[test]
fn a_plugin_that_cannot_run_is_refused_with_the_reason() {
    let scene = Scene::new(1, Receiver::accepting());
    let host = Host::start(&scene.config(json!({ "timeout": "2s" })));
    let file = |name: &str, bytes: &[u8]| {
        let path = host.dir().join(name);
        fs::write(&path, bytes).unwrap();
        path.display().to_string()
    };
    let (webhook, misbehave) = (plugin("webhook"), plugin("misbehave"));
    let bytes = fs::read(&webhook).unwrap();
    let huge = file("huge.wasm", &bytes);
    fs::File::options().write(true).open(&huge).unwrap().set_len(1 << 30).unwrap();

    let cases: [(&[&str], &str); 13] = [
        (&["--handler", &file("a.wasm", &bytes[..bytes.len() / 2])], "component"),
        (&["--handler", &file("b.wasm", b"not a plugin")], "component"),
        (&["--handler", &file("c.wasm", b"")], "empty"),
        (&["--handler", &huge], "mib"),
        (&["--handler", "missing.wasm"], "missing.wasm"),
        (&["--handler", &plugin("shed")], "policy"),
        (&["--policy", &webhook], "handler"),
        (&["--handler", &webhook, "--set", "url=nowhere"], "url"),
        (&["--handler", &misbehave, "--set", "init=loop"], "init"),
        (&["--handler", &misbehave, "--set", "init=sleep"], "init"),
        (&["--handler", &misbehave, "--set", "init=panic"], "asked to panic"),
        (&["--policy", &plugin("shed"), "--set", "shed.drop_afer=1s"], "drop_afer"),
        (&["--policy", &plugin("sample"), "--set", "sample.percent=101"], "0 to 100"),
    ];
    for (args, reason) in cases {
        assert_says(&host.refusal("swap", args), reason);
    }
    assert_eq!(scene.path_in_use(), "/");
    let status = host.status();
    assert!(plugins(&status, "handler")[0]["swap"].is_null() && plugins(&status, "policy").is_empty());
    assert_says(&host.refusal("rollback", &[]), "swap");
}

/// A valid component of 70 KB with one function, in which each of many nested loops carries every local.
/// A compiler's work on it grows with the product of the two.
fn costly_component() -> Vec<u8> {
    const LOOPS: usize = 5000;
    const LOCALS: usize = 5000;
    let number = |n: usize| [n as u8 | 0x80, (n >> 7) as u8 | 0x80, (n >> 14) as u8];
    let sized = |bytes: &[u8]| [&number(bytes.len()), bytes].concat();
    let (begin_loop, end, get, set, as_i32) = ([0x03, 0x40], [0x0b], [0x20], [0x21], [0x7f]);

    let mut body = [&[1][..], &number(LOCALS), &as_i32, &begin_loop.repeat(LOOPS)].concat();
    for local in 1..LOCALS {
        body.extend([&get[..], &number(local), &set, &number(local - 1)].concat());
    }
    let repeat_if_first_local = [0x20, 0, 0x0d, 0];
    body.extend([&repeat_if_first_local[..], &end].concat().repeat(LOOPS));
    body.extend(end);
    let code = sized(&[&[1][..], &sized(&body)].concat());
    let module = [&b"\0asm\x01\0\0\0\x01\x04\x01\x60\0\0\x03\x02\x01\0\x0a"[..], &code].concat();
    [&b"\0asm\x0d\0\x01\0\x01"[..], &sized(&module)].concat()
}

#[test]
fn a_plugin_that_takes_too_much_memory_to_compile_is_refused_and_the_host_is_unharmed() {
    let scene = Scene::new(1, Receiver::accepting());
    let mut host = Host::start_with(&scene.config(json!({})), &[("WEIR_COMPILE_MEMORY", "256MiB")]);
    fs::write(host.dir().join("costly.wasm"), costly_component()).unwrap();
    let idle = host.reset_peak_rss();

    let refusal = host.refusal("swap", &["--handler", "costly.wasm"]);
    assert_says(&refusal, "compiling the plugin takes more than 256");
    let growth = host.peak_rss_above(idle);
    assert!(growth < 32 << 20, "the host grew by {growth} bytes");
    assert_eq!(scene.path_in_use(), "/");
    host.order("swap", &["--handler", &plugin("wait"), "--set", "ms=1"]);
}

#[test]
fn a_plugin_that_takes_too_long_to_compile_is_refused_by_every_command() {
    let scene = Scene::new(1, Receiver::accepting());
    let host = Host::install(&scene.config(json!({ "handler": "costly.wasm" })));
    fs::write(host.dir().join("costly.wasm"), costly_component()).unwrap();
    fs::write(host.dir().join("one.jsonl"), r#"{"payload": "order"}"#).unwrap();
    for args in [&["check", "--offline"][..], &["run"], &["plugin", "test", "one.jsonl"]] {
        let mut command = host.command(args);
        command.env("WEIR_COMPILE_TIMEOUT", "200ms");
        let output = output_of(command);
        assert_ne!(output.code, Some(0));
        assert_says(&output.stderr, "compiling the plugin takes longer than 200ms");
    }
}

#[test]
fn what_a_plugin_says_of_its_settings_is_shown_to_the_operator_and_not_logged() {
    let scene = Scene::new(1, Receiver::accepting());
    let mut host = Host::start(&scene.config(json!({})));
    let misbehave = plugin("misbehave");
    assert_says(&host.refusal("swap", &["--handler", &misbehave, "--set", "init=panic"]), "asked to panic");
    host.reload(&scene.config(json!({ "handler": misbehave, "settings": { "init": "panic" } })));
    host.await_warning(&["reload is refused", "failed in init"]);
    assert!(!host.log().contains("asked to panic"), "{}", host.log());
    assert_says(&host.weir(&["check", "--offline"]).stderr, "asked to panic");
}

#[test]
fn a_swap_does_not_widen_the_grants() {
    let (scene, ungranted) = (Scene::new(1, Receiver::accepting()), Receiver::accepting());
    let host = Host::start(&scene.config(json!({})));
    let (url, grant) =
        (format!("url={}", ungranted.url()), format!("allow.http={}", json!([ungranted.url()])));
    host.order("swap", &["--handler", &plugin("webhook"), "--set", &url, "--set", &grant]);
    scene.send([Record::new("order")]);
    eventually("the call has failed", || host.counter("failures") > 0);
    assert_eq!(ungranted.requests().len(), 0);
}

#[test]
fn without_the_token_nothing_changes_and_no_payload_is_shown() {
    let scene = Scene::new(1, Receiver::start(|_| Reply::status(500)));
    let (address, read_token) = (free_address(), "a-token-that-only-reads");
    let admin = json!({ "admin": { "listen": address, "read_token": read_token } });
    let host = Host::start(&scene.config(json!({ "retry": { "attempts": 1000 } })).with(admin));
    scene.send([Record::keyed("private-key", "private-payload")]);
    eventually("the message is stuck", || host.status()["stuck"] != json!([]));
    let with_token = |token: &str, args: &[&str]| {
        let file = host.dir().join("given.token");
        fs::write(&file, token).unwrap();
        let mut command = Command::new(weir_binary());
        command.args(args).args(["--admin", &format!("http://{address}"), "--token-file"]).arg(file);
        output_of(command)
    };

    for path in ["/v1/status", "/v1/journal"] {
        assert_eq!(host.admin_status(path), Some(401), "{path}");
    }
    assert_ne!(with_token("a-wrong-token", &["status"]).code, Some(0));
    let status = with_token(read_token, &["status", "--json"]);
    assert!(status.code == Some(0) && !status.text().contains("private-"), "{status:#?}");

    let (entries, policy) = (host.journal(), plugin("drop-all"));
    for token in ["a-wrong-token", read_token] {
        for args in [&["pause", PIPELINE][..], &["swap", PIPELINE, "--policy", &policy]] {
            let output = with_token(token, args);
            assert_ne!(output.code, Some(0));
            assert_says(&output.stderr, "token");
        }
    }
    let status = host.status();
    assert!(status["paused"] == false && plugins(&status, "policy").is_empty());
    assert_eq!(host.journal(), entries);
}

#[test]
fn likely_mistakes_in_a_swap_draw_a_warning() {
    let scene = Scene::new(1, Receiver::accepting());
    let host =
        Host::start(&scene.config(json!({ "priority": { "from": "header:Priority", "default": "normal" } })));
    host.order("pause", &[]);
    scene.send([Record::new("order")]);
    eventually("the message waits", || host.counter("fetched") == 1);
    let warnings = |args: &[&str]| host.order("swap", args)["warnings"].to_string();
    assert_says(&warnings(&["--policy", &plugin("shed"), "--dry-run"]), "priority rule's field");
    assert_says(&warnings(&["--set", "url=http://127.0.0.1:1/", "--dry-run"]), "allow.http does not cover");
    assert_says(&warnings(&["--set", "ulr=x", "--dry-run"]), "is not in the file (it has url)");
    assert_eq!(warnings(&["--set", &scene.url_setting("/"), "--dry-run"]), "[]");
    assert_eq!(warnings(&["--handler", &plugin("webhook"), "--canary", "5%"]), "[]");
    assert_says(&warnings(&["--handler", &plugin("webhook")]), "ends canary");
}

#[test]
fn a_swap_that_makes_dead_letters_of_everything_shows_as_a_problem() {
    let scene = Scene::new(
        1,
        Receiver::start(|request| Reply::status(if request.path == "/gone" { 404 } else { 200 })),
    );
    let host = Host::start(&scene.config(json!({})));
    scene.swap_to(&host, "/gone", &[]);
    scene.send((0..100).map(|number| Record::new(number.to_string())));
    eventually("the status says so", || {
        host.weir(&["status"]).stdout.contains("ORANGE, rejecting its messages")
    });
}
