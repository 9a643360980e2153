//! Where Weir keeps its state: a PostgreSQL that others use too, and `data_dir`.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use serde_json::json;
use weir_services::{Pgbouncer, Postgres};
use weir_test_support::{Host, Receiver, Site, eventually, free_port};

use crate::{
    operator::Operator,
    scene::{Scene, numbered},
};

#[test]
fn a_fleet_runs_on_a_store_behind_pgbouncer_and_leaves_its_session_as_it_was() {
    let site = Site::reserve();
    let server = Postgres::start(site.dir(), site.port()).unwrap();
    let pooler = Pgbouncer::start_with(&server, free_port(), &[("default_pool_size", "1")]).unwrap();
    // What the pooler's next client finds in its only session.
    let through_pooler = format!(
        "CREATE EXTENSION IF NOT EXISTS dblink;
         SELECT * FROM dblink('{}', 'SELECT concat_ws(current_setting(''jit''), current_setting(''statement_timeout''),
             (SELECT count(*) FROM pg_prepared_statements))') AS session (state text)",
        pooler.url()
    );
    let untouched = server.sql(&through_pooler).unwrap();

    let scene = Scene::new(2, Receiver::accepting());
    let config = scene.config(json!({ "idempotency": { "id": "key" } }));
    let config = config.with(json!({ "store": { "url": pooler.url() } }));
    let hosts = [Host::start(&config), Host::start(&config)];
    scene.send(numbered(0..400, 200));
    scene.group.await_no_lag();
    scene.assert_first_deliveries(0..200, 200);

    hosts[0].order("pause", &["--reason", "through the pooler"]);
    eventually("the other host reads the journal", || {
        hosts[1].journal().iter().any(|entry| entry["reason"] == "through the pooler")
    });
    assert_eq!(server.sql(&through_pooler).unwrap(), untouched);
    for host in &hosts {
        assert!(!host.log().contains("SQLSTATE"), "{}", host.log());
    }
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o7777
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// `folder` and all beneath it, but not the link to the tests' shared cache.
fn tree(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries
        .filter(|path| !path.is_symlink())
        .flat_map(|path| tree(&path))
        .chain([folder.to_owned()])
        .collect()
}

#[track_caller]
fn assert_private(paths: impl IntoIterator<Item = PathBuf>) {
    for path in paths {
        let expected = if path.is_dir() { 0o700 } else { 0o600 };
        assert!(mode(&path) == expected, "{} has mode {:o}", path.display(), mode(&path));
    }
}

#[test]
fn data_dir_is_private_from_the_start_and_an_old_one_becomes_so() {
    let scene = Scene::new(1, Receiver::accepting());
    let config = scene.config(json!({})).with(json!({ "data_dir": "new" }));
    let mut host = Host::start(&config);
    let data_dir = host.dir().join("new");
    let files = tree(&data_dir);
    for name in ["store.sqlite-wal", "fleet.sqlite", "store.lock", "admin.token"] {
        assert!(files.contains(&data_dir.join(name)), "{name} is not among {files:#?}");
    }
    assert!(files.iter().any(|path| path.is_file() && path.starts_with(data_dir.join("compiled"))));
    assert_private(files);

    host.kill();
    fs::create_dir_all(data_dir.join("fetched/gone.handler")).unwrap();
    fs::write(data_dir.join("fetched/gone.handler/copy.wasm"), "").unwrap();
    for path in tree(&data_dir) {
        set_mode(&path, if path.is_dir() { 0o755 } else { 0o644 });
    }
    host.run();
    host.await_ready();
    assert_private(tree(&data_dir));
}

#[test]
fn a_data_dir_that_serves_others_too_keeps_its_mode_and_their_files() {
    let scene = Scene::new(1, Receiver::accepting());
    let mut host = Host::install(&scene.config(json!({})));
    let data_dir = host.dir().join("weir-data");
    fs::create_dir(&data_dir).unwrap();
    fs::write(data_dir.join("notes.txt"), "").unwrap();
    set_mode(&data_dir.join("notes.txt"), 0o664);
    // As Kubernetes leaves a volume for its `fsGroup`.
    set_mode(&data_dir, 0o2775);
    host.run();
    host.await_ready();

    assert_eq!((mode(&data_dir), mode(&data_dir.join("notes.txt"))), (0o2775, 0o664));
    assert_private(
        tree(&data_dir).into_iter().filter(|path| *path != data_dir && !path.ends_with("notes.txt")),
    );
}
