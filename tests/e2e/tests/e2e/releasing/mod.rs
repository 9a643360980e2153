//! A plugin's way into production: pushed, signed, shadowed, tried as a canary and rolled back, by named tokens.

mod shadows;
mod signatures;
mod tokens;

use std::{fs, path::Path};

use serde_json::json;
use tempfile::TempDir;
use weir_services::{Postgres, oci};
use weir_test_support::{
    Host, Output, Receiver, Record, Reply, Site, eventually, output_of, plugin, weir_binary,
};

use crate::{
    operator::{Operator, assert_says, plugins},
    scene::{PIPELINE, Scene, numbered},
};

const KEYS: u32 = 97;
/// Keeps cosign from every service of Sigstore.
const OFFLINE: [&str; 2] = ["--use-signing-config=false", "--tlog-upload=false"];

/// A team's CI: a folder with its key pair, and a registry.
struct Team {
    dir: TempDir,
    registry: oci::Registry,
}

impl Team {
    fn new() -> Self {
        let team = Self { dir: tempfile::tempdir().unwrap(), registry: oci::Registry::start().unwrap() };
        for key in ["cosign", "stranger"] {
            team.run("cosign", &["generate-key-pair", "--output-key-prefix", key]);
        }
        team
    }

    fn path(&self, file: &str) -> String {
        self.dir.path().join(file).display().to_string()
    }

    fn logins(&self) -> [(&str, &str); 1] {
        [("DOCKER_CONFIG", self.registry.logins().to_str().unwrap())]
    }

    #[track_caller]
    fn run(&self, program: &str, args: &[&str]) -> String {
        let mut command = if program == "weir" {
            std::process::Command::new(weir_binary())
        } else {
            oci::client(program).unwrap()
        };
        command.args(args).current_dir(self.dir.path()).envs(self.logins());
        let output = output_of(command);
        assert_eq!(output.code, Some(0), "{program} {args:?}: {output:#?}");
        output.stdout.trim().to_owned()
    }

    /// Builds a version of `webhook` and pushes it. Gives its URL, and what to sign.
    fn push(&self, version: &str) -> (String, String) {
        let url = format!("oci://{}/orders:{version}", self.registry.address());
        let file = build(self.dir.path(), "webhook", version, version);
        let pushed = self.run("weir", &["plugin", "push", &url, &file]);
        (url, pushed)
    }

    fn sign(&self, what: &str, key: &str, more: &[&str]) {
        self.run("cosign", &[&["sign", "--key", &format!("{key}.key"), what], &OFFLINE[..], more].concat());
    }

    fn release(&self, version: &str) -> String {
        let (url, pushed) = self.push(version);
        self.sign(&pushed, "cosign", &[]);
        url
    }
}

/// A sample with the marks of `weir plugin build`, as if from this source. Each has a digest of its own.
pub fn build(folder: &Path, sample: &str, version: &str, source: &str) -> String {
    let mut bytes = fs::read(plugin(sample)).unwrap();
    let identity = json!({ "name": "orders", "version": version, "commit": format!("{:07x}", fastrand::u32(..1 << 28)) });
    for (name, content) in
        [("weir-source", format!("{:0>64}", hex::encode(source))), ("weir-plugin", identity.to_string())]
    {
        bytes.extend([0, (1 + name.len() + content.len()) as u8, name.len() as u8]);
        bytes.extend(name.bytes().chain(content.bytes()));
    }
    let path = folder.join(format!("orders-{version}.wasm"));
    fs::write(&path, bytes).unwrap();
    path.display().to_string()
}

fn swap(host: &Host, args: &[&str]) -> Output {
    host.weir(&[&["swap", PIPELINE], args].concat())
}

#[track_caller]
fn handler_name(host: &Host) -> String {
    plugins(&host.fleet()[0], "handler")[0]["name"].as_str().unwrap().to_owned()
}

#[test]
fn a_release_reaches_three_hosts_under_load_and_a_wrong_path_never_does() {
    let (team, site) = (Team::new(), Site::reserve());
    let store = Postgres::start(site.dir(), site.port()).unwrap();
    let scene =
        Scene::new(6, Receiver::start(|it| Reply::status(if it.path == "/broken" { 500 } else { 200 })));
    let handler = json!({ "url": team.release("1.0.0"), "public_key": team.path("cosign.pub") });
    let tokens = json!({ "token": "root", "tokens": { "ci": { "token": "for-ci", "role": "deployer" } } });
    let config = scene
        .config(json!({ "handler": handler }))
        .with(json!({ "store": { "url": store.url() }, "admin": tokens }));
    let hosts = [(); 3].map(|()| Host::start_with(&config, &team.logins()));
    let (host, next) = (&hosts[0], team.release("1.1.0"));
    eventually("all have partitions", || host.fleet().iter().filter(|it| it["partitions"] == 2).count() == 3);
    fs::write(team.path("token"), "for-ci\n").unwrap();
    let try_out = |args: &[&str]| {
        swap(host, &[&["--handler", &next, "--token-file", &team.path("token")], args].concat())
    };
    let canary = ["--canary", "30%", "--canary-outcomes", "200", "--wait"];

    let sent = scene.under_load(
        |numbers| numbered(numbers, KEYS),
        || {
            let wrong = try_out(&["--shadow", "3s", "--set", &scene.url_setting("/wrong")]);
            assert!(wrong.code == Some(1) && wrong.stdout.contains("requests differ"), "{wrong:#?}");
            assert_says(&wrong.stdout, &format!("candidate  post {}/wrong", scene.receiver.url()));
            let same = try_out(&["--shadow", "3s"]);
            assert!(same.code == Some(0) && same.stdout.contains("no differences"), "{same:#?}");
            assert!(handler_name(host).starts_with("orders 1.0.0 at "));

            let failed = try_out(&[&canary[..], &["--set", &scene.url_setting("/broken")]].concat());
            assert!(failed.code == Some(1) && failed.stdout.contains("was withdrawn"), "{failed:#?}");
            assert!(hosts[2].fleet().iter().all(|it| it["last_canary"]["promoted"] == false));
            let passed = try_out(&canary);
            assert!(passed.code == Some(0) && passed.stdout.contains("was promoted"), "{passed:#?}");
            assert!(
                host.fleet()
                    .iter()
                    .all(|it| plugins(it, "handler")[0]["name"].as_str().unwrap().contains("1.1.0"))
            );
            assert_says(&hosts[1].weir(&["status"]).stdout, "was promoted");

            host.order("rollback", &["--token-file", &team.path("token"), "--by", "ada"]);
            assert!(handler_name(host).starts_with("orders 1.0.0 at "));
            assert_says(&host.weir(&["status"]).stdout, "that swap is no longer in force");
        },
    );

    scene.group.await_no_lag();
    scene.assert_first_deliveries(0..sent, KEYS);
    assert_eq!((scene.receiver.requests_to("/wrong"), scene.receiver.accepted_count()), (0, sent as usize));
    let rollback = host.journal().pop().unwrap();
    assert_eq!(rollback["by"], "ada (token ci)");
    assert_says(rollback["detail"].as_str().unwrap(), "the swap to orders 1.1.0 at ");
}

#[test]
fn a_dead_letter_names_its_plugin_and_only_other_source_ends_a_swap() {
    let (folder, scene) = (tempfile::tempdir().unwrap(), Scene::new(1, Receiver::accepting()));
    let file = build(folder.path(), "validate", "1.0.0", "same");
    let mut host = Host::start(&scene.config(json!({ "handler": file })));
    scene.send([Record::new("no order")]);
    assert!(scene.await_dead_letters(1)[0].header("weir-plugin-name").starts_with("orders 1.0.0 at "));
    assert_says(&host.weir(&["dlq", "list", PIPELINE, "--json"]).stdout, "orders 1.0.0 at ");
    host.order("swap", &["--handler", "builtin:webhook"]);

    for (source, running) in [("same", "builtin:webhook"), ("fixed", "orders 1.0.0")] {
        host.stop();
        build(folder.path(), "validate", "1.0.0", source);
        host.run();
        host.await_ready();
        assert!(handler_name(&host).starts_with(running), "{source}");
    }
}

#[test]
fn new_settings_alone_also_outlive_a_rebuild() {
    let (folder, scene) = (tempfile::tempdir().unwrap(), Scene::new(1, Receiver::accepting()));
    let mut host =
        Host::start(&scene.config(json!({ "handler": build(folder.path(), "webhook", "1.0.0", "same") })));
    host.order("swap", &["--set", &scene.url_setting("/standby")]);
    host.stop();
    build(folder.path(), "webhook", "1.0.0", "same");
    host.run();
    host.await_ready();
    assert_eq!(scene.path_in_use(), "/standby");
    host.order("swap", &["--set", "content_type=text/plain"]);
    assert_eq!(scene.path_in_use(), "/standby");
}

#[test]
fn a_wait_without_a_verdict_fails_and_says_that_the_canary_goes_on() {
    let scene = Scene::new(1, Receiver::accepting());
    let host = Host::start(&scene.config(json!({})));
    assert_says(
        &host.refusal("swap", &["--handler", "builtin:webhook", "--canary", "5%", "--wait=1s"]),
        "still runs",
    );
    host.order("rollback", &["--by", "ada"]);
    assert_eq!(host.status()["last_canary"]["why"], "a rollback by ada ended it");
}
