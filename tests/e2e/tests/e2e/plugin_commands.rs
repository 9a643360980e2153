//! `weir plugin test` and `inspect` on real components, and what `new` and `build` refuse.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use weir_services::{Postgres, install};
use weir_test_support::{
    Host, Kafka, Output, Receiver, Record, Site, eventually, output_of, plugin, weir_binary,
};

const ORDER: &str = r#"{"id": "o-1", "customer": " Zoë ", "amount": 19.90, "currency": "eur", "items": []}"#;

struct Folder(TempDir);

impl Folder {
    fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With a configuration whose broker is not there.
    fn with(handler: &str, keys: &str) -> Self {
        let pipeline =
            format!("[pipelines.orders]\ntopics = \"orders\"\nhandler = {:?}\n{keys}", plugin(handler));
        let folder = Self::empty();
        folder.write("weir.toml", format!("broker.servers = \"127.0.0.1:1\"\n{pipeline}"));
        folder
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(weir_binary());
        command.args(args).current_dir(self.0.path()).env_remove("RUST_LOG");
        command
    }

    fn weir(&self, args: &[&str]) -> Output {
        output_of(self.command(args))
    }

    fn test(&self, messages: impl AsRef<[u8]>, args: &[&str]) -> Output {
        self.write("messages.jsonl", messages);
        self.weir(&[&["plugin", "test"], args].concat())
    }

    /// The messages' objects, from a run that passes.
    #[track_caller]
    fn answers(&self, messages: impl AsRef<[u8]>, args: &[&str]) -> Vec<Value> {
        let mut lines = self.test(messages, &[args, &["--json"]].concat()).json_lines();
        let sum = lines.pop().unwrap();
        assert_eq!((&sum["messages"], &sum["failed"]), (&json!(lines.len()), &json!(0)));
        lines
    }
}

fn outcomes(answers: &[Value]) -> Vec<&str> {
    answers.iter().map(|answer| answer["outcome"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_fails(output: &Output, words: &[&str]) {
    assert_eq!(output.code, Some(1), "{output:#?}");
    assert!(words.iter().all(|word| output.text().contains(word)), "{words:?} in {output:#?}");
}

fn validator() -> Folder {
    Folder::with("validate", "settings.publish = \"clean\"\nallow.publish = \"clean\"")
}

#[test]
fn each_part_of_an_expectation_can_fail_the_run() {
    let folder = validator();
    let line = |expect: Value| format!(r#"{{"key": "k", "payload": {ORDER}, "expect": {expect}}}"#);
    let published = |record: Value| json!({ "outcome": "done", "published": [record] });
    let clean = json!({ "amount": 19.9, "currency": "EUR", "customer": "Zoë", "id": "o-1", "items": [] });
    let answers =
        folder.answers(line(published(json!({ "topic": "clean", "key": "k", "payload": clean }))), &[]);
    assert!(answers[0]["published"][0]["payload"].as_str().unwrap().contains("19.90"), "{answers:?}");
    assert!(answers[0]["computing_us"].as_u64() > Some(0));

    let misses = [
        (json!("reject"), "expected: reject"),
        (json!({ "outcome": "done", "reason": "why" }), "a reason with \"why\""),
        (json!({ "outcome": "done", "published": [] }), "0 published, not 1"),
        (published(json!({ "topic": "other" })), "another topic"),
        (published(json!({ "key": "other" })), "another key"),
        (published(json!({ "payload": { "id": "o-1" } })), "another payload"),
        (published(json!({ "headers": { "a": "b" } })), "other headers"),
        (published(json!({ "key": null })), "another key"),
        (published(json!({ "payload": null })), "another payload"),
    ];
    let lines: Vec<_> = misses.iter().map(|(expect, _)| line(expect.clone())).collect();
    let output = folder.test(lines.join("\n") + "\n" + &line(json!("done")), &[]);
    assert_fails(&output, &misses.map(|(_, words)| words));
    assert_fails(&output, &["FAIL messages.jsonl:9", "ok   messages.jsonl:10", "9 of 10 messages failed"]);
}

#[test]
fn message_files_are_read_as_people_save_them() {
    let folder = validator();
    let clean =
        format!("{{\"payload\": {ORDER}}}\n{}\n{{\"payload_base64\": \"AP8\"}}", json!({ "payload": ORDER }));
    let read = |bytes: &[u8]| -> Vec<_> {
        let answers = folder.answers(bytes, &[]);
        answers
            .iter()
            .map(|answer| json!([answer["outcome"], answer["reason"], answer["published"]]))
            .collect()
    };
    let expected = read(clean.as_bytes());
    assert_eq!(
        (&expected[0], &expected[0][0], &expected[2][0]),
        (&expected[1], &json!("done"), &json!("reject"))
    );
    let windows = format!("\u{feff}{}\r\n", clean.replace('\n', " \r\n\t\r\n  "));
    assert_eq!(read(windows.as_bytes()), expected);
    assert_eq!(read(&windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), expected);
}

#[test]
fn a_bad_line_is_named_before_any_message_runs() {
    let receiver = Receiver::accepting();
    let folder =
        Folder::with("webhook", &format!("settings.url = {0:?}\nallow.http = {0:?}", receiver.url()));
    let bad_lines: [(&[u8], &str); 14] = [
        (br#"{"id": "o-1"}"#, "go inside `payload`"),
        (b"{\n\"payload\": 1\n}", "on one line"),
        (br#"[{"payload": 1}]"#, "one JSON object"),
        ("{“payload”: 1}".as_bytes(), "straight double quotes"),
        (b"{\"payload\": \"caf\xe9\"}", "save the file as UTF-8"),
        (br#"{"payload_base64": "!"}"#, "not base64"),
        (br#"{"payload": "", "payload_base64": ""}"#, "remove one"),
        (br#"{"expect": "fine"}"#, "`done`, `retry`"),
        (br#"{"age": "30"}"#, "with its unit"),
        (br#"{"ts": 1778673600}"#, "give milliseconds"),
        (br#"{"ts": 1778673600000000}"#, "give milliseconds"),
        (br#"{"attempt": "3"}"#, "a whole number from 1"),
        (br#"{"offset": 1.5}"#, "a whole number"),
        (br#"{"\u001b[2J": 1}"#, r"\u{1b}[2J"),
    ];
    for (line, cause) in bad_lines {
        assert_fails(
            &folder.test([b"{\"payload\": \"good\"}\n\n", line].concat(), &[]),
            &["messages.jsonl:3: ", cause],
        );
    }
    assert_fails(&folder.test("\r\n", &[]), &["has no messages"]);
    assert_fails(&folder.test("{}\n".repeat(100_001), &[]), &["messages.jsonl:100001: "]);
    assert!(receiver.requests().is_empty());
}

#[test]
fn what_kcat_captures_reaches_the_plugin_as_it_does_in_a_host() {
    let (kafka, receiver) = (Kafka::shared(), Receiver::accepting());
    let topic = kafka.topic("captured", 2);
    let every_byte: Vec<u8> = (0..=255).collect();
    let records = [
        Record::keyed("k", "Zoë \"said\"\r\n").with_header("a", "1").with_header("a", "2"),
        Record::keyed(every_byte.clone(), "describe").with_header("binary", every_byte).in_partition(1),
    ];
    kafka.produce(&topic, records);
    let mut kcat = Command::new(install::program("kcat", "kcat").unwrap());
    let captured =
        kcat.args(["-C", "-e", "-J", "-b", kafka.servers(), "-t", &topic]).output().unwrap().stdout;
    let keys = json!({
        "topics": [topic],
        "handler": plugin("webhook"),
        "settings": { "url": receiver.url() },
        "allow": { "http": [receiver.url()] },
    });
    let host = Host::start(&kafka.config().pipeline(&topic, keys));
    eventually("the host has posted both", || receiver.accepted_count() == 2);

    let (folder, config) = (Folder::empty(), host.config_path().display().to_string());
    assert_eq!(outcomes(&folder.answers(&captured, &["-c", &config, "--real-services"])), ["done", "done"]);
    let mut posts: Vec<_> =
        receiver.requests().into_iter().map(|post| (post.idempotency_key, post.body)).collect();
    posts.sort();
    assert_eq!((&posts[0], &posts[2]), (&posts[1], &posts[3]), "the same ids and payloads");

    let described = json!(folder.answers(&captured, &[&plugin("misbehave")])).to_string();
    assert!(described.contains("126, 127, 128, 129, 130"), "{described}");
}

#[test]
fn a_fault_fails_unless_expected_and_spares_the_rest_of_its_batch() {
    let folder = Folder::with("misbehave", "batch.max = 3");
    let lines = |expect| format!("{{}}\n{{\"payload\": \"panic\"{expect}}}\n{{}}");
    assert_fails(
        &folder.test(lines(""), &[]),
        &["asked to panic", "2 done, 1 fault", "1 of 3 messages failed"],
    );
    assert_eq!(outcomes(&folder.answers(lines(r#", "expect": "fault""#), &[])), ["done", "fault", "done"]);
}

#[test]
fn an_async_handler_is_tested_as_a_plain_one_is() {
    let receiver = Receiver::accepting();
    let keys =
        format!("settings = {{ ms = 1, url = {0:?} }}\nallow.http = {0:?}\nbatch.max = 3", receiver.url());
    let lines = r#"{"payload": "first"}
        {"payload": "panic-at-once", "expect": "fault"}
        {"payload": "reject", "expect": {"outcome": "reject", "reason": "asked to reject"}}"#;
    let answers = Folder::with("misbehave-async", &keys).answers(lines, &["--real-services"]);
    assert_eq!(outcomes(&answers), ["done", "fault", "reject"]);
    assert_eq!(receiver.requests().pop().unwrap().body, "reject");
}

#[test]
fn a_retry_fails_unless_expected() {
    let folder = Folder::with("misbehave", "");
    assert_fails(&folder.test(r#"{"payload": "retry"}"#, &[]), &["expected: no retry"]);
    assert_eq!(outcomes(&folder.answers(r#"{"payload": "retry", "expect": "retry"}"#, &[])), ["retry"]);
}

#[test]
fn a_batch_has_at_most_its_size_and_one_message_of_a_key() {
    let lines =
        ["a", "b", "c", "d", "d"].map(|key| json!({ "key": key, "payload": "count-calls" }).to_string());
    let answers = Folder::with("misbehave", "batch.max = 3").answers(lines.join("\n"), &[]);
    assert_eq!(answers.iter().map(|answer| &answer["reason"]).collect::<Vec<_>>(), ["1", "1", "1", "2", "3"]);
}

#[test]
fn idempotency_ids_count_as_in_the_pipeline() {
    let lines = "{\"headers\": {\"id\": 7}}\n{\"headers\": [\"id\", \"7\"]}\n{}";
    let answers = Folder::with("misbehave", "idempotency.id = \"header:id\"").answers(lines, &[]);
    assert_eq!(outcomes(&answers), ["done", "duplicate", "reject"]);
}

#[test]
fn a_policy_sees_the_given_pressure_and_is_held_to_the_pipelines_rules() {
    let lines = r#"{"expect": "run"}
        {"age": "2 m", "pressure": {"lag": 7}, "expect": {"outcome": "drop", "reason": "7 messages and 120000 ms"}}
        {"age": "2m", "headers": {"class": "critical"}, "expect": {"outcome": "run", "reason": "critical"}}
        {"payload": "a", "pressure": {"level": "red"}, "expect": {"outcome": "rewrite", "payload": "A"}}
        {"pressure": {"mode": "degraded"}, "expect": {"outcome": "run", "reason": "no degraded_handler"}}
        {"pressure": {"breaker": "open"}}"#;
    let policy = plugin("shed-late");
    let args = [policy.as_str(), "--set", "late_ms=60000"];
    for (reorder, last) in [(false, "run"), (true, "defer")] {
        let keys = format!(
            "priority = {{ from = \"header:class\", default = \"normal\" }}\nallow.reorder = {reorder}"
        );
        assert_eq!(Folder::with("validate", &keys).answers(lines, &args)[5]["outcome"], last);
    }
    assert_fails(&Folder::empty().test(lines, &args[..1]), &["refused its settings", "late_ms"]);
}

#[test]
fn sql_writes_are_kept_only_when_asked() {
    let site = Site::reserve();
    let postgres = Postgres::start(site.dir(), site.port()).unwrap();
    postgres.sql("CREATE TABLE accounts AS SELECT 1::bigint AS id, 0::bigint AS balance").unwrap();
    let keys = format!("settings.dialect = \"postgres\"\nbatch.max = 9\nallow.sql = {:?}", postgres.url());
    let folder = Folder::with("payments", &keys);
    let lines = "{\"payload\": {\"account\": 1, \"amount\": 5}}\n{\"payload\": \"no payment\"}";
    assert_fails(&folder.test(lines, &[]), &["a test reaches no database"]);
    for (args, balance) in [(["--real-services"].as_slice(), "0"), (["--commit-sql"].as_slice(), "5")] {
        assert_eq!(outcomes(&folder.answers(lines, args)), ["done", "reject"]);
        assert_eq!(postgres.sql("SELECT balance FROM accounts").unwrap().trim(), balance);
    }
    assert_eq!(
        postgres.sql("SELECT count(*) FROM pg_tables WHERE tablename LIKE 'weir%'").unwrap().trim(),
        "0"
    );
}

#[test]
fn inspect_tells_what_a_component_is_and_refuses_other_files() {
    let folder = Folder::empty();
    let inspect = |file: &str| folder.weir(&["plugin", "inspect", "--json", file]);
    let (webhook, bytes) =
        (&inspect(&plugin("webhook")).json_lines()[0], fs::read(plugin("webhook")).unwrap());
    assert_eq!((&webhook["world"], &webhook["version"]), (&json!("handler"), &json!("1.0.0")));
    assert_eq!(webhook["digest"], hex::encode(Sha256::digest(&bytes)));
    let imports = webhook["imports"].to_string();
    assert!(imports.contains("weir:worker/http@1.0.0"), "{imports}");
    let imports = inspect(&plugin("fetch")).json_lines()[0]["imports"].to_string();
    assert!(imports.contains("weir:worker/http@1.0.0") && !imports.contains("sql"), "{imports}");
    assert_eq!(inspect(&plugin("shed")).json_lines()[0]["world"], "policy");
    let is_async = |name| inspect(&plugin(name)).json_lines()[0]["async"].clone();
    assert_eq!([is_async("wait-async"), is_async("wait")], [true, false]);

    let others: [(&[u8], &str); 4] = [
        (b"text", "not WebAssembly"),
        (b"\0asm\x01\0\0\0", "core WebAssembly module"),
        (&bytes[..8], "neither a handler nor a policy"),
        (&bytes[..bytes.len() / 2], "damaged"),
    ];
    for (contents, cause) in others {
        folder.write("other.wasm", contents);
        assert_fails(&inspect("other.wasm"), &["other.wasm", cause]);
    }
}

#[test]
fn new_overwrites_nothing_and_build_names_a_missing_tool() {
    let folder = Folder::empty();
    assert_fails(&folder.weir(&["plugin", "build"]), &["weir plugin new"]);
    assert_fails(
        &folder.weir(&["plugin", "new", "my orders", "--lang", "rust"]),
        &["cannot name a pipeline"],
    );
    let inside = |project: &str, verb: &str| {
        let mut command = folder.command(&["plugin", verb]);
        command.current_dir(folder.0.path().join(project)).env("PATH", folder.0.path());
        output_of(command)
    };
    for (language, fix) in [("rust", "sh.rustup.rs"), ("python", "install python3"), ("js", "nvm install")] {
        let new = ["plugin", "new", language, "--lang", language];
        assert_eq!(folder.weir(&new).code, Some(0));
        assert_fails(&folder.weir(&new), &["is not empty"]);
        assert_fails(&inside(language, "build"), &["is not on PATH", fix]);
        assert_fails(&inside(language, "test"), &["run `weir plugin build`"]);
    }

    for tool in ["cargo", "rustc"] {
        fs::write(folder.0.path().join(tool), "#!/bin/sh\necho /no/such/target\n").unwrap();
        fs::set_permissions(folder.0.path().join(tool), fs::Permissions::from_mode(0o755)).unwrap();
    }
    assert_fails(&inside("rust", "build"), &["rustup target add wasm32-wasip2"]);
}

#[test]
fn bash_completes_commands_with_the_printed_script() {
    let folder = Folder::empty();
    folder.write("weir.bash", folder.weir(&["completions", "bash"]).stdout);
    let mut bash = Command::new("bash");
    let script =
        ". weir.bash; COMP_WORDS=(weir plugin ins); COMP_CWORD=2; _weir weir ins plugin; echo $COMPREPLY";
    bash.args(["-c", script]).current_dir(folder.0.path());
    assert_eq!(output_of(bash).stdout, "inspect\n");
}

#[test]
fn requests_get_stubbed_answers_and_reach_a_service_only_when_asked() {
    let service = Receiver::accepting();
    let keys = format!("settings.url = \"{0}/orders\"\nallow.http = [\"{0}\"]", service.url());
    let folder = Folder::with("webhook", &keys);
    let stubbed = r#"
        {"payload": {"id": 1}, "http": [{"status": 201}], "expect": {"outcome": "done", "requests": [{"method": "post", "url": "/orders", "body": {"id":1}, "headers": {"Content-Type": "application/json"}}]}}
        {"http": [{"when": {"url": "/other"}}, {"status": 422, "body": "no such sku"}], "expect": {"outcome": "reject", "reason": "no such sku"}}
        {"http": [{"status": 503, "headers": {"Retry-After": "7"}}], "expect": "unavailable"}
        {"http": [{"error": "timeout"}], "expect": "retry"}"#;
    let answers = folder.answers(stubbed, &[]);
    assert_eq!(
        (&answers[0]["requests"][0]["method"], &answers[2]["after_ms"]),
        (&json!("POST"), &json!(7000))
    );

    let expecting =
        |requests| format!(r#"{{"http": [{{}}], "expect": {{"outcome": "done", "requests": {requests}}}}}"#);
    assert_fails(
        &folder.test(expecting(r#"[{"url": "/order"}]"#), &[]),
        &[r#"the URL "/order" in request 1"#],
    );
    assert_fails(&folder.test(expecting("[]"), &[]), &["0 requests, not 1"]);
    assert_fails(&folder.test(r#"{"http": [{"status": 7}]}"#, &[]), &["7 is no status"]);
    assert_fails(&folder.test(r#"{"http": [{"status": "201"}]}"#, &[]), &["no status", "without quotes"]);
    assert_fails(&folder.test(r#"{"payload": "captured"}"#, &[]), &["/orders", "--real-services"]);
    assert_fails(
        &folder.test(r#"{"http": [{"when": {"url": "/order"}}]}"#, &[]),
        &[r#"`when` asks for the URL "/order""#],
    );
    assert_eq!(outcomes(&folder.answers(r#"{"payload": "captured"}"#, &["--answer", "200"])), ["done"]);
    assert!(service.requests().is_empty());
    folder.answers(r#"{"payload": "meant"}"#, &["--real-services"]);
    assert_eq!(service.accepted_bodies(), ["meant"]);
}

#[test]
fn upgrade_renews_the_sdk_and_keeps_the_old_copy_and_the_projects_own_files() {
    for (language, sdk, source) in [
        ("python", "weir_sdk", "plugin.py"),
        ("js", "weir-sdk", "plugin.ts"),
        ("rust", "weir-sdk", "src/lib.rs"),
    ] {
        let folder = Folder::empty();
        assert_eq!(folder.weir(&["plugin", "new", "orders", "--lang", language]).code, Some(0));
        let project = folder.0.path().join("orders");
        let upgrade = || {
            let mut command = folder.command(&["plugin", "upgrade"]);
            command.current_dir(&project);
            output_of(command).text()
        };
        let (wit, own) = (project.join(sdk).join("wit/worker.wit"), project.join(source));
        let current = fs::read(&wit).unwrap();
        assert!(upgrade().contains("already"));
        for file in [&wit, &own, &project.join(sdk).join("gone")] {
            fs::write(file, "edited").unwrap();
        }
        let said = upgrade();
        let kept = said.split([' ', ',']).find(|word| word.starts_with(".weir-sdk-old-")).expect(&said);
        assert_eq!(
            (fs::read(&wit).unwrap(), fs::read_to_string(&own).unwrap()),
            (current, "edited".to_owned())
        );
        assert!(
            project.join(kept).join(sdk).join("gone").exists() && !project.join(sdk).join("gone").exists()
        );
    }
}
