//! The credentials of databases, brokers, the admin API and monitoring, replaced in their files under a running host.

use std::{fs, time::Duration};

use serde_json::json;
use weir_services::kafka::{self, SASL_SERVERS, SERVERS};
use weir_test_support::{
    Broker, Config, Host, Rabbitmq, Receiver, Record, Reply, eventually, get_json, plugin, throughout,
};

use crate::{
    operator::Operator,
    scene::{PIPELINE, Scene, numbered, webhook},
    sql::Database,
};

/// Every secret here begins with this.
const MARK: &str = "hush";

fn start(config: &Config, files: &[(&str, &str)]) -> Host {
    let mut host = Host::install(config);
    files.iter().for_each(|(name, text)| write(&host, name, text));
    host.run();
    host.await_ready();
    host
}

/// In one step, so that the host never reads half a file.
fn write(host: &Host, name: &str, text: &str) {
    let draft = host.dir().join("draft");
    fs::write(&draft, text).unwrap();
    fs::rename(draft, host.dir().join(name)).unwrap();
}

#[track_caller]
fn assert_no_secret_is_logged(host: &Host) {
    assert!(!host.log().contains(MARK), "{}", host.log());
}

/// The database's URL for the user `app`.
fn as_app(database: &Database, password: &str) -> String {
    let url = database.url();
    format!("{}://app:{password}@{}", database.dialect(), url.split_once('@').unwrap().1)
}

fn postgres() -> Database {
    let database = Database::postgres();
    database.query("CREATE ROLE app LOGIN SUPERUSER PASSWORD 'hush-1'");
    database
}

/// `rotation` gives `app` the password `hush-2`, and ends its sessions.
fn sql_follows_its_url(database: &Database, rotation: &str, other_dialect: &str) {
    database.query(
        "CREATE TABLE orders (id varchar(64) PRIMARY KEY, customer text, amount decimal(18, 2), currency text,
                              source text, source_offset bigint, source_time bigint)",
    );
    let scene = Scene::new(1, Receiver::accepting());
    let keys = json!({ "handler": plugin("order-sync"), "allow": { "sql": { "url": { "file": "url" } } } });
    let host = start(&scene.config(keys), &[("url", &as_app(database, "hush-1"))]);
    let stores = |id: u32| {
        let order = json!({ "id": id.to_string(), "customer": "Ada", "amount": 1, "currency": "EUR" });
        scene.send([Record::keyed(id.to_string(), order.to_string())]);
        eventually("the order is stored", || database.query("SELECT count(*) FROM orders") == id.to_string());
    };
    stores(1);
    let rebalances = host.status()["rebalances"].clone();

    write(&host, "url", &format!("{other_dialect}://app:hush-3@127.0.0.1/weir"));
    host.await_warning(&["old secret stays", "allow.sql", "another kind of database"]);
    stores(2);

    database.query(rotation);
    write(&host, "url", &as_app(database, "hush-2"));
    stores(3);
    assert_eq!(host.status()["rebalances"], rebalances);
    assert_no_secret_is_logged(&host);
}

const POSTGRES_ROTATION: &str = "
    BEGIN; ALTER ROLE app PASSWORD 'hush-2'; COMMIT;
    SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'app'";

#[test]
fn a_pipeline_reconnects_to_postgres_with_the_new_password() {
    sql_follows_its_url(&postgres(), POSTGRES_ROTATION, "mysql");
}

#[test]
fn a_pipeline_reconnects_to_mariadb_with_the_new_password() {
    let database = Database::mariadb();
    database.query("CREATE USER app IDENTIFIED BY 'hush-1'; GRANT ALL ON weir.* TO app");
    sql_follows_its_url(&database, "ALTER USER app IDENTIFIED BY 'hush-2'; KILL USER app", "postgres");
}

#[test]
fn the_idempotency_log_and_the_journal_reconnect_to_the_store_with_the_new_password() {
    let (scene, store) = (Scene::new(1, Receiver::accepting()), postgres());
    let config = scene.config(json!({ "idempotency": { "id": "key" } }));
    let config = config.with(json!({ "store": { "url": { "file": "url" } } }));
    let host = start(&config, &[("url", &as_app(&store, "hush-1"))]);
    write(&host, "url", &format!("{}?sslmode=hush", as_app(&store, "hush-3")));
    host.await_warning(&["old secret stays", "store.url", "sslmode"]);
    scene.send(numbered(0..1, 2));
    scene.group.await_no_lag();

    store.query(POSTGRES_ROTATION);
    write(&host, "url", &as_app(&store, "hush-2"));
    scene.send(numbered(1..2, 2));
    scene.await_accepted(2);
    host.order("pause", &[]);
    eventually("the order reaches the store", || store.query("SELECT count(*) FROM weir_levers") == "1");
    assert_no_secret_is_logged(&host);
}

#[test]
fn new_admin_tokens_replace_the_old_ones() {
    let scene = Scene::new(1, Receiver::accepting());
    let admin = json!({ "admin": { "token": { "file": "change" }, "read_token": { "file": "read" } } });
    let host = start(&scene.config(json!({})).with(admin), &[("change", "hush-c1"), ("read", "hush-r1")]);
    let status = |token| get_json(&format!("http://{}/v1/status", host.admin_address()), token).unwrap().0;

    write(&host, "change", &MARK.repeat(300));
    host.await_warning(&["old secret stays", "admin.token"]);
    assert_eq!(["hush-c1", "hush-r1"].map(status), [200, 200]);

    write(&host, "change", "hush-c2");
    write(&host, "read", "hush-r2");
    eventually("the new tokens are let in", || ["hush-c2", "hush-r2"].map(status) == [200, 200]);
    assert_eq!(["hush-c1", "hush-r1"].map(status), [401, 401]);
    host.order("pause", &[]);
    assert_no_secret_is_logged(&host);
}

#[test]
fn alerts_and_load_queries_follow_their_files() {
    let chat = Receiver::start(|it| {
        Reply::status(if it.path == "/hush-2" && it.headers["x-key"] == "hush-2" { 200 } else { 401 })
    });
    let load = json!({ "data": { "resultType": "scalar", "result": [0, "0.5"] } }).to_string();
    let prometheus = Receiver::start(move |it| {
        if it.path.starts_with("/hush-2/") { Reply::ok().with_body(load.clone()) } else { Reply::status(401) }
    });
    let scene = Scene::new(1, Receiver::start(|_| Reply::status(400)));
    let keys = json!({ "rate": "auto", "rate_interval": "1s", "downstream_load": "db_cpu" });
    let config = scene.config(keys).with(json!({
        "alerts": { "url": { "file": "chat" }, "headers": { "x-key": { "file": "key" } }, "on": "dead-letters" },
        "prometheus": { "url": { "file": "prometheus" } },
    }));
    let at = |server: &Receiver, secret| format!("{}/{secret}", server.url());
    let files =
        [("chat", &*at(&chat, "hush-1")), ("key", "hush-1"), ("prometheus", &at(&prometheus, "hush-1"))];
    let host = start(&config, &files);
    scene.send([Record::new("bad")]);
    host.await_warning(&["has not taken the alerts", "401"]);

    write(&host, "chat", &at(&chat, "hush-2"));
    write(&host, "key", "hush-2");
    write(&host, "prometheus", &at(&prometheus, "hush-2"));
    eventually("the alert that was refused arrives", || chat.accepted_count() > 0);
    eventually("the load is known", || host.status()["downstream_load"] == 0.5);
    assert_no_secret_is_logged(&host);
}

#[test]
fn a_kafka_member_logs_in_with_the_new_password_and_keeps_its_partitions() {
    const HEARTBEAT: Duration = Duration::from_secs(3);
    let scene = Scene::new(1, Receiver::accepting());
    let user = scene.kafka.name("user");
    let set_password = |password: &str| {
        let args = format!(
            "--bootstrap-server {SERVERS} --alter --entity-type users --entity-name {user} \
             --add-config SCRAM-SHA-256=[password={password}]"
        );
        kafka::tool("kafka.admin.ConfigCommand", args.split(' ')).unwrap();
    };
    set_password("hush-1");
    let config = scene.config_with_client(json!({
        "security.protocol": "sasl_ssl",
        "ssl.ca.location": kafka::ca_file().unwrap(),
        "sasl.mechanism": { "file": "mechanism" },
        "sasl.username": user,
        "sasl.password": { "file": "password" },
        "client.id": { "file": "id" },
        // So the member must log in again between its heartbeats.
        "connections.max.idle.ms": 1000,
        "heartbeat.interval.ms": HEARTBEAT.as_millis() as u64,
    }));
    let config = config.with(json!({ "broker": { "servers": SASL_SERVERS } }));
    let host = start(&config, &[("mechanism", "SCRAM-SHA-256"), ("password", "hush-1"), ("id", "one")]);
    scene.send(numbered(0..1, 1));
    scene.group.await_no_lag();
    let rebalances = host.status()["rebalances"].clone();

    set_password("hush-2");
    host.await_warning(&["the login to Kafka", "failed"]);
    throughout(HEARTBEAT, "the member loses its connection", || scene.receiver.accepted_count() == 1);
    write(&host, "password", "hush-2");
    scene.send(numbered(1..2, 1));
    scene.group.await_no_lag();
    assert_eq!((&host.status()["rebalances"], scene.receiver.accepted_count()), (&rebalances, 2));

    write(&host, "id", "two");
    host.await_warning(&["only new Kafka clients", "client.id"]);
    write(&host, "mechanism", "PLAIN");
    host.await_warning(&["old secret stays", "`sasl.mechanism` needs a restart"]);
    assert_no_secret_is_logged(&host);
}

#[test]
fn rabbitmq_is_dialled_again_with_the_new_password() {
    let server = weir_services::Rabbitmq::start(&[]).unwrap();
    let (broker, receiver) = (Rabbitmq::at(&server.url(), "classic"), Receiver::accepting());
    let control = |line: &str| server.control(&Vec::from_iter(line.split(' '))).unwrap();
    control("add_user app hush-1");
    control("set_permissions app .* .* .*");
    let url = |password| server.url().replace("://", &format!("://app:{password}@"));
    let queue = broker.topic("orders", 1);
    let config = broker.config().with(json!({ "broker": { "servers": [{ "file": "url" }] } }));
    let host = start(&config.pipeline(PIPELINE, webhook(&queue, &receiver)), &[("url", &url("hush-1"))]);

    control("change_password app hush-2");
    control("close_all_user_connections app rotated");
    host.await_warning(&["trouble with the broker"]);
    write(&host, "url", &url("hush-2"));
    broker.send(&queue, &mut numbered(0..1, 1));
    eventually("the message arrives", || receiver.accepted_count() == 1);
    assert_no_secret_is_logged(&host);
}
