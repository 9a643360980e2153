//! Plugins from an HTTPS server, and from files that change under `weir run --watch`.

use std::{
    fs,
    net::TcpListener,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, body::Body, response::Redirect, routing::get};
use axum_server::tls_rustls::RustlsConfig;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::runtime::Runtime;
use weir_services::certificates;
use weir_test_support::{Host, Receiver, Reply, Site, eventually, plugin};

use crate::{
    operator::{Operator, assert_says, plugins, release},
    scene::{PIPELINE, Scene, numbered},
};

/// Serves `plugin` at `/orders.wasm`, under a private CA.
struct Registry {
    server: Option<Runtime>,
    plugin: Arc<Mutex<Vec<u8>>>,
    site: Site,
}

impl Registry {
    fn start(without_tls: &str) -> Self {
        let (site, server) = (Site::reserve(), Runtime::new().unwrap());
        certificates::write(site.dir()).unwrap();
        let plugin = Arc::new(Mutex::new(fs::read(plugin("webhook")).unwrap()));
        let (served, downgrade) = (plugin.clone(), Redirect::temporary(without_tls));
        let router = Router::new()
            .route("/orders.wasm", get(async move || served.lock().unwrap().clone()))
            .route("/latest", get(Redirect::temporary("/orders.wasm")))
            .route("/circle", get(Redirect::temporary("/circle")))
            .route("/downgrade", get(downgrade))
            .route("/huge", get(async || Body::from(vec![0; 65 << 20])));
        let listener = TcpListener::bind(("127.0.0.1", site.port())).unwrap();
        listener.set_nonblocking(true).unwrap();
        let (certificate, key) =
            (site.dir().join(certificates::CERTIFICATE), site.dir().join(certificates::KEY));
        server.spawn(async move {
            let tls = RustlsConfig::from_pem_file(certificate, key).await.unwrap();
            axum_server::from_tcp_rustls(listener, tls).unwrap().serve(router.into_make_service()).await
        });
        Self { server: Some(server), plugin, site }
    }

    fn url(&self, path: &str) -> String {
        format!("https://127.0.0.1:{}{path}", self.site.port())
    }

    fn ca(&self) -> String {
        self.site.dir().join(certificates::CA).display().to_string()
    }

    fn digest(&self) -> String {
        digest(&self.plugin.lock().unwrap())
    }
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn handler(host: &Host) -> Value {
    plugins(&host.status(), "handler")[0].clone()
}

fn restart(host: &mut Host) {
    host.stop();
    host.run();
    host.await_ready();
}

#[test]
fn a_host_fetches_its_plugins_and_starts_again_while_their_server_is_down() {
    let scene = Scene::new(1, Receiver::accepting());
    let mut registry = Registry::start(scene.receiver.url());
    let (url, ca, first) = (registry.url("/latest?token=secret"), registry.ca(), registry.digest());
    let mut host = Host::start(&scene.config(json!({
        "handler": { "url": url, "ca": ca },
        "degraded_handler": { "url": url, "ca": ca, "sha256": first },
    })));
    assert_eq!(scene.path_in_use(), "/");
    assert_eq!(handler(&host)["digest"], first);

    *registry.plugin.lock().unwrap() = fs::read(release(&host, "webhook", 2)).unwrap();
    restart(&mut host);
    let digests = |host: &Host| {
        let status = host.status();
        ["handler", "degraded_handler"].map(|role| plugins(&status, role)[0]["digest"].clone())
    };
    assert_eq!(digests(&host), [registry.digest(), first.clone()]);

    // What does not load must not replace the copy.
    let second = registry.digest();
    host.stop();
    *registry.plugin.lock().unwrap() = b"<html>down for maintenance</html>".to_vec();
    assert_says(&host.weir(&["run"]).text(), "not webassembly");
    registry.server = None;
    host.run();
    host.await_ready();
    assert_eq!(digests(&host), [second, first]);
    host.await_warning(&["using the copy", "/latest"]);
    assert!(!host.log().contains("secret"));
}

#[test]
fn a_swap_takes_a_url_and_refuses_a_bad_one_with_the_cause() {
    let scene = Scene::new(1, Receiver::accepting());
    let (registry, config) = (Registry::start(scene.receiver.url()), scene.config(json!({})));
    let host = Host::start(&config);
    *registry.plugin.lock().unwrap() = fs::read(release(&host, "webhook", 2)).unwrap();
    let (ca, url, wrong) = (registry.ca(), registry.url("/orders.wasm"), digest(b"another"));
    let refusal = |url: &str, more: &[&str]| host.refusal("swap", &[&["--handler", url], more].concat());

    let mismatch = format!("has the sha-256 {}, and is pinned to {wrong}", registry.digest());
    assert_says(&refusal(&url, &["--plugin-ca", &ca, "--sha256", &wrong]), &mismatch);
    assert_says(&refusal(&plugin("webhook"), &["--sha256", &wrong]), "is pinned to");
    assert_says(&refusal(&url, &[]), "unknownissuer");
    assert_says(&refusal(scene.receiver.url(), &[]), "only from an https://");
    for (path, cause) in [
        ("/downgrade", "without tls"),
        ("/circle", "5 redirects"),
        ("/none", "404"),
        ("/huge", "limit of 64"),
    ] {
        assert_says(&refusal(&registry.url(path), &["--plugin-ca", &ca]), cause);
    }
    assert!(scene.receiver.requests().is_empty() && handler(&host)["swap"].is_null());

    host.order("swap", &["--handler", &url, "--plugin-ca", &ca, "--sha256", &registry.digest()]);
    let swapped = handler(&host);
    assert_eq!([&swapped["name"], &swapped["digest"]], ["orders.wasm", &registry.digest()]);

    let pinned = json!({ "handler": { "url": url, "ca": ca, "sha256": wrong } });
    let output = Host::install(&config.pipeline(PIPELINE, pinned)).weir(&["run"]);
    assert_eq!(output.code, Some(2));
    assert_says(&output.text(), &mismatch);
}

#[test]
fn a_watched_file_is_swapped_in_under_load_once_it_is_whole_and_sound() {
    const KEYS: u32 = 8;
    let scene = Scene::new(2, Receiver::start(|_| Reply::ok().after(Duration::from_millis(20))));
    let mut host = Host::install(&scene.config(json!({ "handler": "plugin.wasm", "concurrency": 4 })));
    let file = host.dir().join("plugin.wasm");
    fs::copy(plugin("webhook"), &file).unwrap();
    host.run_with(&["--watch"]);
    host.await_ready();
    scene.send(numbered(0..KEYS, KEYS));
    scene.await_accepted(KEYS as usize);
    let (before, mut sent) = (host.status(), KEYS);
    let mut await_running = |host: &Host, bytes: &[u8]| {
        eventually("the file's plugin runs", || {
            scene.send(numbered(sent..sent + 40, KEYS));
            sent += 40;
            handler(host)["digest"] == digest(bytes)
        });
    };

    let second = fs::read(release(&host, "webhook", 2)).unwrap();
    fs::write(&file, &second[..second.len() / 2]).unwrap();
    host.await_warning(&["plugin.wasm", "nothing has changed", "does not compile"]);
    fs::remove_file(&file).unwrap();
    host.await_warning(&["cannot read the plugin"]);
    fs::copy(plugin("shed"), &file).unwrap();
    host.await_warning(&["plugin.wasm", "it is a policy"]);
    assert_eq!(host.status()["plugins"], before["plugins"]);

    fs::write(&file, &second).unwrap();
    await_running(&host, &second);
    fs::rename(release(&host, "webhook", 3), &file).unwrap();
    await_running(&host, &fs::read(&file).unwrap());
    scene.group.await_no_lag();
    scene.assert_first_deliveries(0..sent, KEYS);
    assert_eq!(scene.receiver.requests().len(), sent as usize, "repeats");
    assert_eq!(host.status()["rebalances"], before["rebalances"]);
    let by_watch = |entry: &&Value| entry["action"] == "swap" && entry["by"] == "--watch";
    eventually("both are journalled", || host.journal().iter().filter(by_watch).count() == 2);

    // Nothing of those swaps is left to override the first file.
    fs::copy(plugin("webhook"), &file).unwrap();
    restart(&mut host);
    assert_eq!(host.status()["plugins"], before["plugins"]);
}
