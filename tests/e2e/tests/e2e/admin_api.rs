//! The admin API's door: tokens, TLS, limits, and its own description.

use std::{
    fs,
    io::{ErrorKind, Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    thread::sleep,
    time::Duration,
};

use serde_json::{Value, json};
use weir_services::certificates;
use weir_test_support::{
    Config, DEADLINE, Host, Receiver, Site, eventually, eventually_within, free_address, output_of, plugin,
};

use crate::scene::{PIPELINE, Scene};

const TOKEN: &str = "token-that-changes-things";
const READ_TOKEN: &str = "token-that-only-reads-things";
const PAUSE: &str = "POST /v1/pipelines/orders/pause?by=test";
const SWAP: &str = "POST /v1/pipelines/orders/swap?role=handler&by=test";

struct Door {
    host: Host,
    address: String,
    _scene: Scene,
}

impl Door {
    fn new() -> Self {
        Self::with(json!({ "token": TOKEN, "read_token": READ_TOKEN }))
    }

    fn with(admin: Value) -> Self {
        let mut door = Self::install(admin);
        door.host.run();
        door.host.await_ready();
        door
    }

    fn install(admin: Value) -> Self {
        let (scene, address) = (Scene::new(1, Receiver::accepting()), free_address());
        let config = scene.config(json!({})).with(json!({ "admin": { "listen": address } }));
        Self { host: Host::install(&config.with(json!({ "admin": admin }))), address, _scene: scene }
    }

    fn ask(&self, request: &str, token: &str, body: &str) -> (u16, Value) {
        let mut stream = send_head(&self.address, request, token, body.len());
        // A host that has already refused may have closed the connection.
        let _ = stream.write_all(body.as_bytes());
        answer(stream)
    }

    fn pipeline(&self) -> Value {
        self.host.weir(&["status", "--json"]).json_lines()[0]["hosts"][0]["pipelines"][0].clone()
    }

    fn assert_unchanged(&self) {
        let journal = self.host.weir(&["journal", "--json"]).json_lines();
        assert!(journal.iter().all(|entry| entry["by"] != "test"), "{journal:#?}");
        assert_eq!(self.pipeline()["paused"], false);
    }
}

/// Announces a body, and leaves it to the caller. An empty token is none.
fn send_head(address: &str, request: &str, token: &str, length: usize) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    let token = if token.is_empty() { String::new() } else { format!("Authorization: Bearer {token}\r\n") };
    let head = format!(
        "{request} HTTP/1.1\r\nHost: weir\r\nConnection: close\r\n{token}Content-Length: {length}\r\n\r\n"
    );
    stream.write_all(head.as_bytes()).unwrap();
    stream
}

fn answer(mut stream: TcpStream) -> (u16, Value) {
    let mut text = String::new();
    // A body that the host left unread turns its close into a reset.
    let _ = stream.read_to_string(&mut text);
    let (head, body) = text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("no answer: {text:?}"));
    (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_else(|_| body.into()))
}

#[track_caller]
fn assert_refused((status, body): (u16, Value), expected: u16, words: &str) {
    assert_eq!(status, expected, "{body}");
    assert!(body["error"].as_str().is_some_and(|error| error.contains(words)), "{body}");
}

/// Every operation that the host describes, with its parameters filled in.
fn described_requests(description: &Value) -> Vec<String> {
    let mut requests = Vec::new();
    for (path, item) in description["paths"].as_object().unwrap() {
        let path =
            path.replace("{pipeline}", PIPELINE).replace("{id}", "1").replace("{key}", &"0".repeat(32));
        requests.extend(
            item.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())),
        );
    }
    requests
}

#[test]
fn every_route_but_the_probes_needs_a_token_and_the_read_only_one_changes_nothing() {
    let door = Door::new();
    assert_eq!(door.ask("GET /healthz", "", "").0, 200);
    assert_eq!(door.ask("GET /readyz", "", "").0, 200);
    let mut requests = described_requests(&door.ask("GET /v1/openapi.json", READ_TOKEN, "").1);
    requests.extend(["GET /v1/openapi.json", "GET /elsewhere", PAUSE].map(str::to_owned));
    for request in requests {
        assert_refused(door.ask(&request, "", ""), 401, "no token");
        for wrong in [&TOKEN[1..], &TOKEN[..TOKEN.len() - 1], &format!("{TOKEN}s")] {
            assert_refused(door.ask(&request, wrong, ""), 401, "does not know");
        }
        if !request.starts_with("GET") {
            assert_refused(door.ask(&request, READ_TOKEN, ""), 403, "read-only");
        }
    }
    assert_eq!(door.ask("GET /v1/status", READ_TOKEN, "").1["hosts"][0]["pipelines"][0]["name"], PIPELINE);
    door.assert_unchanged();

    assert_eq!(door.ask(PAUSE, TOKEN, "").0, 200);
    assert_eq!(door.pipeline()["paused"], true);
    assert!(!door.host.log().contains("token-that"));
}

#[test]
fn a_bad_token_or_too_great_a_length_is_refused_before_the_body_is_sent() {
    let door = Door::new();
    let unsent = |request, token, length| answer(send_head(&door.address, request, token, length));
    assert_refused(unsent(SWAP, "wrong", 1000), 401, "token");
    assert_refused(unsent(SWAP, READ_TOKEN, 1000), 403, "read-only");
    assert_refused(unsent(SWAP, TOKEN, (64 << 20) + 1), 413, "64.0 MiB");
    assert_refused(unsent(PAUSE, TOKEN, (64 << 10) + 1), 413, "64.0 KiB");
}

#[test]
fn a_bad_request_gets_one_clear_error_and_changes_nothing() {
    let door = Door::new();
    let long = "x".repeat(1025);
    for (request, body, status, words) in [
        (format!("{PAUSE}&reason={long}").as_str(), "", 400, "may have 1024"),
        (&format!("{PAUSE}{long}"), "", 400, "may have 256"),
        (&format!("{PAUSE}&reason=a%00"), "", 400, "NUL"),
        ("POST /v1/pipelines/orders/pause", "", 400, "`by`"),
        ("POST /v1/pipelines/nowhere/pause?by=test", "", 404, "nowhere"),
        (PAUSE, "{", 400, "JSON"),
        ("POST /v1/pipelines/orders/mode?by=test", r#"{"mode":"fast"}"#, 400, "degraded"),
        (&format!("{SWAP}&dryrun=true"), "", 400, "dry_run"),
        (&format!("{SWAP}&for=soon"), "", 400, "30m"),
        (SWAP, "", 400, "empty"),
        (SWAP, "not a plugin", 422, ""),
        ("GET /v1/journal?limit=10001", "", 400, "10000"),
        ("GET /v1/journal/18446744073709551615", "", 404, "no entry"),
        ("GET /v1/pipelines/orders/pause", "", 405, "GET"),
        ("GET /v2/status", "", 404, "openapi"),
    ] {
        assert_refused(door.ask(request, TOKEN, body), status, words);
    }
    assert_eq!(door.pipeline()["paused"], false);
    assert_eq!(door.pipeline()["plugins"][0]["swap"], Value::Null);
}

#[test]
fn idle_clients_keep_out_no_probe_and_cut_no_request_short() {
    const LIMIT: usize = 256;
    let door = Door::new();
    // The host asks for the body once it has taken the request up.
    let mut slow = TcpStream::connect(&door.address).unwrap();
    let head = format!("Authorization: Bearer {TOKEN}\r\nExpect: 100-continue\r\nContent-Length: 4");
    write!(slow, "{SWAP} HTTP/1.1\r\nHost: weir\r\nConnection: close\r\n{head}\r\n\r\n").unwrap();
    slow.set_read_timeout(Some(DEADLINE)).unwrap();
    slow.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();

    let idle = [(); LIMIT + 50].map(|()| TcpStream::connect(&door.address).unwrap());
    assert_eq!(door.ask("GET /healthz", "", "").0, 200);
    let still_open = |stream: &&TcpStream| {
        stream.set_nonblocking(true).unwrap();
        stream.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    };
    // Well before the ten seconds after which a silent client is closed anyway.
    eventually_within(Duration::from_secs(5), "the surplus is closed", || {
        idle.iter().filter(still_open).count() < LIMIT
    });
    slow.write_all(b"junk").unwrap();
    assert_eq!(answer(slow).0, 422);
}

#[test]
fn only_a_few_uploads_run_at_once_and_they_hold_up_no_command() {
    let door = Door::new();
    let mut stalled: Vec<_> = (0..4).map(|_| send_head(&door.address, SWAP, TOKEN, 1000)).collect();
    eventually("a further upload is refused", || {
        // A probe may have taken the turn of one of them.
        stalled.push(send_head(&door.address, SWAP, TOKEN, 1000));
        door.ask(SWAP, TOKEN, "").0 == 429
    });
    assert_eq!(door.ask(PAUSE, TOKEN, "").0, 200);
    drop(stalled);
    eventually("uploads are taken again", || door.ask(SWAP, TOKEN, "").0 == 400);
}

#[test]
fn a_flood_of_reads_is_refused_and_keeps_out_neither_the_operator_nor_the_probes() {
    let door = Door::new();
    let mut answers = (0..20_000).map(|_| door.ask("GET /elsewhere", READ_TOKEN, ""));
    assert_refused(answers.find(|(status, _)| *status != 404).expect("a refusal"), 429, "2000");
    for request in ["GET /v1/status", PAUSE, "GET /readyz"] {
        assert_eq!(door.ask(request, TOKEN, "").0, 200);
    }
    fs::write(door.host.dir().join("read.token"), READ_TOKEN).unwrap();
    let patient = door.host.weir(&["status", "--json", "--token-file", "read.token"]).json_lines();
    assert_eq!(patient[0]["hosts"][0]["pipelines"][0]["paused"], true);
}

#[test]
fn a_swap_runs_to_its_end_when_its_client_has_gone() {
    let mut door = Door::install(json!({ "token": TOKEN }));
    door.host.compile_afresh();
    door.host.run();
    door.host.await_ready();
    // The host has not compiled this one yet, so the swap outlasts the client.
    let bytes = fs::read(plugin("fetch")).unwrap();
    let mut stream = send_head(&door.address, &format!("{SWAP}&name=orphan.wasm"), TOKEN, bytes.len());
    stream.write_all(&bytes).unwrap();
    sleep(Duration::from_millis(100));
    drop(stream);
    eventually("the new plugin runs", || door.pipeline()["plugins"][0]["name"] == "orphan.wasm");
}

#[test]
fn generated_tokens_are_private_and_outlive_a_restart() {
    let mut door = Door::with(json!({}));
    let data_dir = door.host.dir().join("weir-data");
    let [token, read_token] = ["admin.token", "admin.read_token"].map(|name| {
        assert_eq!(fs::metadata(data_dir.join(name)).unwrap().permissions().mode() & 0o777, 0o600);
        fs::read_to_string(data_dir.join(name)).unwrap().trim().to_owned()
    });
    door.host.stop();
    door.host.run();
    door.host.await_ready();
    assert_eq!(door.ask("GET /v1/access", &token, ""), (200, json!("change")));
    assert_eq!(door.ask("GET /v1/access", &read_token, ""), (200, json!("read")));
    assert!(!door.host.log().contains(&token) && !door.host.log().contains(&read_token));

    // The flags stand in for a configuration that is broken.
    fs::write(door.host.config_path(), "[broken").unwrap();
    let url = format!("http://{}", door.address);
    let flags = ["--admin", &url, "--token-file", "weir-data/admin.read_token"];
    let weir = |args: &[&str]| door.host.weir(&[args, &flags].concat());
    assert_eq!(weir(&["status"]).code, Some(0));
    let swap = weir(&["swap", PIPELINE, "--handler", &plugin("webhook")]);
    assert!(swap.code == Some(1) && swap.stderr.contains("read-only"), "{swap:#?}");
}

#[test]
fn a_certificate_that_is_marked_as_an_authoritys_is_named_as_the_cause() {
    let site = Site::reserve();
    certificates::write(site.dir()).unwrap();
    let [ca, key] = [certificates::CA, "ca.key"].map(|name| site.dir().join(name));
    let mut door = Door::install(json!({ "tls": { "certificate": ca, "key": key, "ca": ca } }));
    door.host.run();
    eventually("it says what to change", || door.host.weir(&["status"]).stderr.contains("CA:FALSE"));
}

#[test]
fn with_tls_the_commands_verify_the_host_whose_certificate_can_be_renewed() {
    let (ours, other) = (Site::reserve(), Site::reserve());
    for site in [&ours, &other] {
        certificates::write(site.dir()).unwrap();
    }
    let [certificate, key, ca] =
        [certificates::CERTIFICATE, certificates::KEY, certificates::CA].map(|name| ours.dir().join(name));

    let mismatched = json!({ "certificate": certificate, "key": other.dir().join(certificates::KEY) });
    let refused = Door::install(json!({ "tls": mismatched })).host.weir(&["run"]);
    assert!(refused.code == Some(2) && refused.stderr.contains("admin.tls"), "{refused:#?}");

    let mut door = Door::install(json!({ "tls": { "certificate": certificate, "key": key, "ca": ca } }));
    door.host.run();
    eventually("the host answers over TLS", || door.host.weir(&["status"]).code == Some(0));
    assert_eq!(door.host.admin_status("/healthz"), None, "it answers in the clear");
    let distrust = door.host.weir(&["status", "--ca", other.dir().join(certificates::CA).to_str().unwrap()]);
    assert!(distrust.code == Some(1) && distrust.stderr.contains("cannot trust"), "{distrust:#?}");

    for name in [certificates::CERTIFICATE, certificates::KEY, certificates::CA] {
        std::fs::copy(other.dir().join(name), ours.dir().join(name)).unwrap();
    }
    eventually("the renewed certificate is served", || door.host.weir(&["status"]).code == Some(0));
}

#[test]
fn the_description_is_whole_and_names_only_routes_that_exist() {
    let door = Door::new();
    let description = door.ask("GET /v1/openapi.json", TOKEN, "").1;
    assert_eq!(description["components"]["securitySchemes"]["token"]["scheme"], "bearer");
    for reference in description.to_string().split(r##""$ref":"#"##).skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(description.pointer(pointer).is_some(), "{pointer} is not described");
    }
    let requests = described_requests(&description);
    for command in ["swap", "rollback", "pause", "resume", "mode", "set", "skip"] {
        assert!(requests.contains(&format!("POST /v1/pipelines/orders/{command}")), "{requests:#?}");
    }
    for request in requests {
        let (status, body) = door.ask(&request, TOKEN, "");
        assert!(status != 405 && !body.to_string().contains("no such route"), "{request}: {body}");
    }
}

#[test]
fn a_host_that_waits_for_its_broker_answers_the_probes_and_says_why_not_the_rest() {
    let config = Config::new(&free_address())
        .pipeline(PIPELINE, json!({ "topics": ["t"], "handler": plugin("wait"), "settings": { "ms": 1 } }));
    let mut host = Host::install(&config.with(json!({ "admin": { "token": TOKEN } })));
    let nobody = host.weir(&["status"]);
    assert!(nobody.code == Some(1) && nobody.stderr.contains("no host answers"), "{nobody:#?}");

    host.run();
    eventually("the host lives", || host.admin_status("/healthz") == Some(200));
    assert_eq!(host.admin_status("/readyz"), Some(503));
    let early = host.weir(&["status"]);
    assert!(early.code == Some(1) && early.stderr.contains("still starting"), "{early:#?}");
}

#[test]
fn commands_use_no_proxy_and_print_no_control_codes() {
    let (door, proxy) = (Door::new(), Receiver::accepting());
    let hostile = "a\u{1b}[2J\u{9b}\u{202e}b";
    let mut swap =
        door.host.command(&["swap", PIPELINE, "--set", "é=1", "--by", hostile, "--reason", hostile]);
    swap.env("http_proxy", proxy.url())
        .env("ALL_PROXY", proxy.url())
        .env_remove("no_proxy")
        .env_remove("NO_PROXY");
    let swap = output_of(swap);
    assert_eq!((swap.code, proxy.requests().len()), (Some(0), 0), "{swap:#?}");

    for args in [&["status"][..], &["status", "--json"], &["journal"], &["journal", "--json"]] {
        let text = door.host.weir(args).text();
        assert!(text.contains("[2J") && !text.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{text:?}");
    }
}
