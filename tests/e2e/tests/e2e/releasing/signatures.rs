//! Registries and signatures, with `oras` and `cosign` on the other side.

use std::fs;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use weir_test_support::{Host, Receiver, eventually, plugin};

use super::{OFFLINE, Team, build, handler_name};
use crate::{
    operator::{Operator, assert_says},
    scene::Scene,
};

#[test]
fn oras_reads_what_weir_pushes_and_weir_runs_what_oras_pushes() {
    let team = Team::new();
    let (_, pushed) = team.push("1.0.0");
    let manifest: Value =
        serde_json::from_str(&team.run("oras", &["manifest", "fetch", "--plain-http", &pushed])).unwrap();
    assert_eq!(manifest["config"]["mediaType"], "application/vnd.wasm.config.v0+json");
    assert_eq!(manifest["annotations"]["org.opencontainers.image.version"], "1.0.0");
    team.run("oras", &["pull", "--plain-http", &pushed]);
    assert_eq!(
        fs::read(team.path("orders.wasm")).unwrap(),
        fs::read(team.path("orders-1.0.0.wasm")).unwrap()
    );

    let theirs = format!("{}/team/theirs:2", team.registry.address());
    team.run("oras", &["push", "--plain-http", &theirs, "orders.wasm:application/wasm"]);
    let scene = Scene::new(1, Receiver::accepting());
    let host =
        Host::start_with(&scene.config(json!({ "handler": format!("oci://{theirs}") })), &team.logins());
    assert_eq!(scene.path_in_use(), "/");
    host.order("swap", &["--handler", &format!("oci://{pushed}")]);
}

#[test]
fn only_what_the_key_signed_is_loaded_and_each_refusal_names_its_cause() {
    let mut team = Team::new();
    let scene = Scene::new(1, Receiver::accepting());
    let handler = json!({ "url": team.release("1.0.0"), "public_key": team.path("cosign.pub") });
    let mut host = Host::start_with(&scene.config(json!({ "handler": handler })), &team.logins());
    let refuses = |args: &[&str], cause: &str| {
        assert_says(&host.refusal("swap", &[&["--handler"], args].concat()), cause);
        assert!(handler_name(&host).starts_with("orders 1.0.0"));
    };

    let (url, pushed) = team.push("2.0.0");
    refuses(&[&url], "is not signed");
    refuses(&[&plugin("validate")], "is not signed");
    team.sign(&pushed, "stranger", &[]);
    refuses(&[&url], "another key made it");
    fs::write(team.path("scan.json"), "{}").unwrap();
    let attest = [
        "attest",
        "--key",
        "cosign.key",
        "--type",
        "https://scanner.example/v1",
        "--predicate",
        "scan.json",
        &pushed,
    ];
    team.run("cosign", &[&attest[..], &OFFLINE].concat());
    refuses(&[&url], "is not this plugin");
    refuses(&[&url, "--sha256", &"0".repeat(64)], "is pinned to");
    refuses(&[&url.replace("2.0.0", "9.9.9")], "no such plugin");
    refuses(&[&format!("{}@sha256:{}", url.trim_end_matches(":2.0.0"), "0".repeat(64))], "no such plugin");
    let mut anonymous = host.command(&["swap", "orders", "--handler", &url]);
    anonymous.env("DOCKER_CONFIG", team.path("nowhere"));
    assert_says(&weir_test_support::output_of(anonymous).text(), "wants a login");

    let altered = team.release("3.0.0");
    let mut bytes = fs::read(team.path("orders-3.0.0.wasm")).unwrap();
    let blob = team.registry.blob_file(&hex::encode(Sha256::digest(&bytes)));
    bytes[1000] ^= 1;
    fs::write(blob, &bytes).unwrap();
    refuses(&[&altered], "altered");

    let file = build(team.dir.path(), "webhook", "4.0.0", "4");
    let bundle = format!("{file}.sigstore.json");
    team.run(
        "cosign",
        &[&["sign-blob", "--key", "cosign.key", "--bundle", &bundle, &file], &OFFLINE[..]].concat(),
    );
    let signed = fs::read(&file).unwrap();
    fs::write(&file, bytes).unwrap();
    refuses(&[&file], "was altered");

    fs::write(&file, signed).unwrap();
    team.sign(&pushed, "cosign", &["--new-bundle-format=false"]);
    for (source, name) in [(&*file, "orders 4.0.0"), ("builtin:webhook", "builtin:"), (&url, "orders 2.0.0")]
    {
        host.order("swap", &["--handler", source]);
        assert!(handler_name(&host).starts_with(name));
    }

    // The configured tag is unsigned for a while, and then the registry is down.
    team.push("1.0.0");
    for _ in 0..2 {
        host.stop();
        host.run();
        host.await_ready();
        assert!(handler_name(&host).starts_with("orders 2.0.0"));
        team.registry.stop();
    }
    assert_says(&host.refusal("swap", &["--handler", &url]), "does not answer");
    assert_eq!(scene.path_in_use(), "/");

    fs::copy(team.path("stranger.pub"), team.path("cosign.pub")).unwrap();
    eventually("what the old key signed stops", || host.weir(&["status"]).stdout.contains("NOT RUNNING"));
}

#[test]
fn a_key_also_refuses_the_files_other_plugins_and_a_swap_from_before_it() {
    let (team, scene) = (Team::new(), Scene::new(1, Receiver::accepting()));
    let mut host = Host::start(&scene.config(json!({ "handler": "builtin:webhook" })));
    host.order("swap", &["--handler", &build(team.dir.path(), "webhook", "1.0.0", "1")]);
    host.stop();

    let handler = json!({ "path": "builtin:webhook", "public_key": team.path("cosign.pub") });
    host.configure(&scene.config(json!({ "handler": handler, "policy": plugin("drop-all") })));
    assert_says(&host.weir(&["check", "--offline"]).text(), "drop-all.wasm is refused: it is not signed");
    host.configure(&scene.config(json!({ "handler": handler })));
    host.run();
    eventually("the swap is refused", || host.weir(&["status"]).stdout.contains("it is not signed"));
    host.order("rollback", &[]);
    assert_eq!(scene.path_in_use(), "/");
}
