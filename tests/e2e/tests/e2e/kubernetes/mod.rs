//! The Helm chart on a real API server, and real hosts on what it renders.

mod cluster;
mod pod;

use std::{fs, process::Stdio};

use cluster::{Cluster, NAMESPACE, text};
use pod::Pod;
use serde_json::{Value, json};
use weir_services::{certificates, postgres::Postgres};
use weir_test_support::{Process, Receiver, Signal, Site, eventually, get_json, output_of, plugin};

use crate::scene::{Scene, numbered};

/// These share one test because the server takes seconds to start.
#[test]
fn the_chart_installs_what_weir_runs_and_refuses_what_would_not_work() {
    let (cluster, scene) = (Cluster::start(), Scene::new(2, Receiver::accepting()));
    cluster.kubectl(&["create", "configmap", "plugins", "--from-file", &plugin("webhook")]);
    // As an editor on Windows saves it.
    let config = format!(
        "\u{feff}# Bestellungen für \"{{{{ .Values }}}}\"\r\n[broker]\r\nservers = {:?}\r\n[pipelines.orders]\r\n\
         group = {:?}\r\ntopics = [{:?}]\r\nhandler = \"plugins/webhook.wasm\"\r\nconcurrency = 64\r\n\
         settings = {{ url = {url:?} }}\r\n\
         allow.http = [{{ url = {url:?}, headers = {{ Authorization = {{ env = \"SHOP_KEY\" }} }} }}]\r\n",
        scene.kafka.servers(),
        scene.group_name,
        scene.topic,
        url = scene.receiver.url(),
    );
    let least = json!({
        "image": { "repository": "example.com/weir" }, "config": config, "secretEnv": { "SHOP_KEY": "$(007)" },
        "plugins": { "volume": { "configMap": { "name": "plugins" } } },
    });
    let lint = cluster.helm(&["lint", "--strict"], &least);
    assert_eq!(lint.code, Some(0), "{}", lint.text());

    values_that_would_not_work_are_refused(&cluster, &least);
    one_host_keeps_its_store_on_a_claim(&cluster, &least);
    an_upgrade_makes_it_a_fleet_that_keda_can_ask(&cluster, &least, &scene);
    secrets_that_exist_are_used(&cluster, &least);
}

fn with(values: &Value, changes: Value) -> Value {
    let mut values = values.clone();
    values.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    values
}

#[track_caller]
fn assert_sound(pod: &Pod) {
    assert_eq!(output_of(pod.weir(["check", "--json"])).json_lines()[0]["pipeline"], "orders");
}

fn values_that_would_not_work_are_refused(cluster: &Cluster, least: &Value) {
    let (store, admin, on) =
        (json!({ "url": "postgres://db" }), json!({ "token": "t" }), json!({ "enabled": true }));
    let tokens = json!({ "token": "t", "readToken": "r" });
    for (changes, words) in [
        (json!({ "replicaCount": 2, "admin": admin }), "need a shared store"),
        (json!({ "replicaCount": 2, "store": store }), "need a shared token"),
        (json!({ "autoscaling": on, "admin": tokens }), "need a shared store"),
        (json!({ "autoscaling": on, "store": store }), "need a shared token"),
        (json!({ "autoscaling": on, "store": store, "admin": admin }), "a token for KEDA"),
        (json!({ "autoscaling": on, "store": store, "admin": tokens, "replicaCount": 11 }), "maxReplicas"),
        (json!({ "admin": { "token": "t", "existingSecret": "s" } }), "keep the Secret or the tokens"),
        (json!({ "config": "drain_timeout = \"1m\"" }), "drainTimeoutSeconds"),
        (json!({ "config": "weir.toml" }), "--set-file"),
        (json!({ "replicas": 2 }), "'replicas' not allowed"),
    ] {
        let output = cluster.helm(&["install", "refused"], &with(least, changes));
        assert!(output.code == Some(1) && output.stderr.contains(words), "{words}: {}", output.text());
    }
    assert_eq!(cluster.kubectl(&["get", "deployments", "--output=name"]), "");
}

fn one_host_keeps_its_store_on_a_claim(cluster: &Cluster, least: &Value) {
    cluster.release("weir", least);
    let deployment = cluster.get("deployment", "weir");
    assert_eq!(deployment["spec"]["strategy"]["type"], "Recreate");
    let pod = Pod::of(cluster, &deployment, "single");
    let claim = text(&pod.spec["volumes"][1]["persistentVolumeClaim"]["claimName"]);
    assert_eq!(cluster.get("pvc", claim)["spec"]["accessModes"][0], "ReadWriteOnce");
    assert_eq!(pod.environment["SHOP_KEY"], "$(007)");
    assert_sound(&pod);
}

fn an_upgrade_makes_it_a_fleet_that_keda_can_ask(cluster: &Cluster, least: &Value, scene: &Scene) {
    let (site, admin) = (Site::reserve(), Site::reserve());
    let store = Postgres::start(site.dir(), site.port()).unwrap();
    let (collector, origin) = (Receiver::accepting(), format!("http://127.0.0.1:{}", admin.port()));
    let changes = json!({
        "replicaCount": 2, "drainTimeoutSeconds": 90, "store": { "url": store.url() },
        "admin": { "address": "127.0.0.1", "port": admin.port(), "token": "changes", "readToken": "reads" },
        "autoscaling": { "enabled": true }, "serviceMonitor": { "enabled": true },
        "otel": { "endpoint": collector.url() },
    });
    cluster.release("weir", &with(least, changes));
    let deployment = cluster.get("deployment", "weir");
    let pod = Pod::of(cluster, &deployment, "member");
    assert_eq!(pod.environment["WEIR_DRAIN_TIMEOUT"], "90s");
    assert_eq!(pod.spec["terminationGracePeriodSeconds"], 100);
    assert!(pod.environment["OTEL_RESOURCE_ATTRIBUTES"].ends_with("k8s.pod.name=member"));
    assert!(!deployment.to_string().contains(&store.url()), "a secret is in the open");
    let selector = &deployment["spec"]["selector"];
    assert_eq!(cluster.get("pdb", "weir")["spec"]["selector"], *selector);
    assert_eq!(cluster.get("service", "weir")["spec"]["selector"], selector["matchLabels"]);

    let args = pod.container()["args"].as_array().unwrap().iter().map(text);
    let mut host = Process::spawn(pod.weir(args).stdout(Stdio::null()).env("RUST_LOG", "error"));
    let scrape = cluster.get("servicemonitor", "weir")["spec"]["endpoints"][0].clone();
    let probes =
        ["startupProbe", "livenessProbe", "readinessProbe"].map(|name| &pod.container()[name]["httpGet"]);
    for path in probes.into_iter().chain([&scrape]).map(|request| text(&request["path"])) {
        eventually(path, || {
            get_json(&format!("{origin}{path}"), "").is_some_and(|(status, _)| status == 200)
        });
    }
    scene.send(numbered(0..10, 3));
    scene.await_accepted(10);

    // What KEDA does with its two objects.
    let trigger = &cluster.get("scaledobject", "weir")["spec"]["triggers"][0];
    let authentication = cluster.get("triggerauthentication", text(&trigger["authenticationRef"]["name"]));
    let token = cluster.secret(&authentication["spec"]["secretTargetRef"][0]);
    let url = text(&trigger["metadata"]["url"]).replace(&format!("weir.{NAMESPACE}.svc"), "127.0.0.1");
    assert!(token == "reads" && url.starts_with(&origin), "{token} for {url}");
    eventually("KEDA is told to run the usual two", || {
        get_json(&url, &token).is_some_and(|(_, body)| body[text(&trigger["metadata"]["valueLocation"])] == 2)
    });
    assert_eq!(output_of(pod.weir(["status", "--json"])).json_lines()[0]["hosts"][0]["live"], true);
    host.signal(Signal::TERM);
    assert_eq!(host.wait().code(), Some(0));
}

fn secrets_that_exist_are_used(cluster: &Cluster, least: &Value) {
    let site = Site::reserve();
    certificates::write(site.dir()).unwrap();
    let pem = |name| fs::read_to_string(site.dir().join(name)).unwrap();
    cluster.apply(
        json!([{ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "ours" }, "stringData": {
        "uri": "postgres://weir@127.0.0.1/weir", "token": "changes", "read-token": "reads",
        "tls.crt": pem(certificates::CERTIFICATE), "tls.key": pem(certificates::KEY),
    } }]),
    );
    let changes = json!({
        "replicaCount": 3, "store": { "existingSecret": "ours", "existingSecretKey": "uri" },
        "admin": { "existingSecret": "ours", "tls": { "existingSecret": "ours" } },
    });
    cluster.release("shop", &with(least, changes));
    let deployment = cluster.get("deployment", "shop-weir");
    let pod = Pod::of(cluster, &deployment, "secure");
    assert_eq!(deployment["spec"]["replicas"], 3);
    assert_eq!(pod.environment["WEIR_STORE__URL"], "postgres://weir@127.0.0.1/weir");
    assert_eq!(pod.container()["livenessProbe"]["httpGet"]["scheme"], "HTTPS");
    let key = fs::read_to_string(&pod.environment["WEIR_ADMIN__TLS__KEY"]).unwrap();
    assert_eq!(key, pem(certificates::KEY));
    assert_sound(&pod);
}
