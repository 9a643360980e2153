//! SQL writes happen exactly once, through duplicates, crashes and a restart of the database.
//!
//! `E2E_FULL_SIZE=1` runs 100,000 payments across 20 kills.

use std::{collections::BTreeSet, env, thread, time::Duration};

use serde_json::{Value, json};
use weir_test_support::{
    Host, Kafka, Receiver, Record, Reply, Switch, eventually, eventually_within, plugin,
};

use crate::{
    operator::Operator,
    scene::{Scene, quick_rebalances},
    sql::Database,
};

const ACCOUNTS: u64 = 100;
const PARTITIONS: i32 = 4;
/// Payments and kills. The short run has no rebalance, which takes the most time.
const LONG: (u64, u64) = (4_000, 4);
const SHORT: (u64, u64) = (600, 2);
const DEADLINE: Duration = Duration::from_secs(180);

fn account(payment: u64) -> u64 {
    fastrand::Rng::with_seed(payment).u64(..ACCOUNTS)
}

fn amount(payment: u64) -> u64 {
    1 + payment % 997
}

/// Every tenth payment is sent twice. Its duplicate has no key, and goes to any partition and so to either host.
fn records(payment: u64) -> impl Iterator<Item = Record> {
    let body =
        json!({ "id": format!("pay-{payment}"), "account": account(payment), "amount": amount(payment) });
    let duplicate = Record::new(body.to_string()).in_partition(fastrand::i32(0..PARTITIONS));
    let original = Record::keyed(account(payment).to_string(), body.to_string());
    [original].into_iter().chain(payment.is_multiple_of(10).then_some(duplicate))
}

fn balances_are_exact(database: Database, size: (u64, u64)) {
    balances_are_exact_with("payments", database, size);
}

fn balances_are_exact_with(handler: &str, mut database: Database, size: (u64, u64)) {
    let full_size = env::var("E2E_FULL_SIZE").is_ok_and(|value| value == "1");
    let (payments, kills): (u64, u64) = if full_size { (100_000, 20) } else { size };

    let rows: Vec<_> = (0..ACCOUNTS).map(|account| format!("({account}, 0)")).collect();
    database.query("CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT NOT NULL)");
    database.query(&format!("INSERT INTO accounts VALUES {}", rows.join(", ")));

    let kafka = Kafka::shared();
    let (topic, receipts) = (kafka.topic("payments", PARTITIONS), kafka.topic("receipts", 1));
    let name = kafka.name("ledger");
    let keys = json!({
        "topics": [topic],
        "handler": plugin(handler),
        "settings": { "dialect": database.dialect(), "receipts": receipts },
        "allow": { "sql": database.url(), "publish": [receipts] },
        "idempotency": { "id": "json:/id" },
        "concurrency": 16,
        "retry": { "backoff": "50ms", "max_backoff": "500ms" },
    });
    let config = kafka.config().client_properties(quick_rebalances()).pipeline(&name, keys);
    // One host is a static member and comes straight back; the other's death causes a rebalance.
    let static_member = config.clone().client_properties(json!({ "group.instance.id": "static" }));
    let mut hosts = [Host::start(&static_member), Host::start(&config)];

    // Each round's fault strikes while that round's payments are being booked.
    let rounds = kills + 1;
    for round in 0..rounds {
        let (first, end) = (payments * round / rounds, payments * (round + 1) / rounds);
        let under_way = kafka.count(&receipts).max(first) + (end - first) / 5;
        kafka.produce(&topic, (first..end).flat_map(records));
        eventually_within(DEADLINE, "the round is under way", || kafka.count(&receipts) >= under_way);
        if round == rounds / 2 {
            database.restart();
        } else {
            let host = &mut hosts[usize::from(round % 3 == 1)];
            host.kill();
            host.run();
            host.await_ready();
        }
    }
    kafka.group(&name, &topic).await_no_lag_within(DEADLINE);
    hosts.iter_mut().for_each(Host::stop);

    let mut expected = [0; ACCOUNTS as usize];
    (0..payments).for_each(|payment| expected[account(payment) as usize] += amount(payment));
    let balances = database.query("SELECT balance FROM accounts ORDER BY id");
    assert_eq!(balances.lines().map(|line| line.trim().parse().unwrap()).collect::<Vec<u64>>(), expected);

    assert_eq!(kafka.count(&topic), payments + payments / 10);
    assert_eq!(kafka.count(&format!("{name}.dlq")), 0);
    let id = |receipt: &Record| serde_json::from_str::<Value>(&receipt.text()).unwrap()["id"].to_string();
    let receipted: BTreeSet<_> = kafka.read(&receipts).iter().map(id).collect();
    let missing = (0..payments).filter(|payment| !receipted.contains(&format!("\"pay-{payment}\"")));
    assert_eq!(missing.take(20).collect::<Vec<_>>(), Vec::<u64>::new(), "payments without a receipt");
}

#[test]
fn every_balance_is_exact_on_postgres() {
    balances_are_exact(Database::postgres(), LONG);
}

#[test]
fn every_balance_is_exact_with_an_async_handler() {
    balances_are_exact_with("payments-async", Database::postgres(), SHORT);
}

#[test]
fn every_balance_is_exact_on_mariadb() {
    balances_are_exact(Database::mariadb(), LONG);
}

#[test]
fn every_balance_is_exact_on_mysql() {
    balances_are_exact(Database::lax_mysql(), SHORT);
}

#[test]
fn every_balance_is_exact_behind_pgbouncer() {
    balances_are_exact(Database::pgbouncer(), SHORT);
}

/// Handlers that post their message's id and wait for `gate`. They make light of errors, and always publish.
struct Gated {
    host: Host,
    scene: Scene,
    database: Database,
    gate: Switch,
    answers: String,
}

impl Gated {
    fn start() -> Self {
        let (database, gate) = (Database::postgres(), Switch::default());
        database.query("CREATE TABLE ledger (id text)");
        let reply = Reply::ok().once(&gate);
        let scene = Scene::new(1, Receiver::start(move |_| reply.clone()));
        let answers = scene.kafka.topic("answers", 1);
        let host = Host::start(&scene.config(json!({
            "handler": plugin("storage-probe"),
            "settings": { "answers": answers },
            "allow": { "sql": { "url": database.url(), "pool_max": 2 }, "publish": [answers] },
            "idempotency": { "id": "header:id" },
            "adaptive": false,
            "timeout": "60s",
        })));
        Self { host, scene, database, gate, answers }
    }

    fn record(&self, id: &str, writes: bool) -> Record {
        let post = json!({ "post": format!("{}/{id}", self.scene.receiver.url()) });
        let write = json!({ "execute": ["INSERT INTO ledger VALUES ($1)", [{ "text": id }]] });
        let calls = Value::from_iter([post].into_iter().chain(writes.then_some(write)));
        Record::new(calls.to_string()).with_header("id", id)
    }

    /// What another host would run to claim this id, which has reached the handler here.
    fn claim(&self, id: &str) -> String {
        let requests = self.scene.receiver.requests();
        let id = &requests.iter().find(|request| request.path == format!("/{id}")).unwrap().body;
        format!("INSERT INTO weir_idempotency VALUES ('{}', '{id}')", self.scene.group_name)
    }

    /// Duplicates, failures, rows and published records.
    fn results(&self) -> [u64; 4] {
        self.scene.group.await_no_lag();
        // The status can be a moment behind the commit.
        eventually("the status counts every message", || {
            let counters = self.host.status()["counters"].take();
            let finished = ["done", "duplicates"].map(|name| counters[name].as_u64().unwrap());
            finished.iter().sum::<u64>() >= self.scene.kafka.count(&self.scene.topic)
        });
        let rows = self.database.query("SELECT count(*) FROM ledger").parse().unwrap();
        [
            self.host.counter("duplicates"),
            self.host.counter("failures"),
            rows,
            self.scene.kafka.count(&self.answers),
        ]
    }
}

#[test]
fn more_calls_wait_for_http_than_there_are_connections_and_each_id_is_done_once() {
    let it = Gated::start();
    // The odd ones run no statement.
    let record = |id: u32| it.record(&id.to_string(), id.is_multiple_of(2));
    it.scene.send([0].into_iter().chain(0..40).map(record));
    eventually("all are in their requests", || it.scene.receiver.requests().len() >= 40);
    for id in ["2", "3"] {
        it.database.query(&it.claim(id));
    }
    it.gate.turn_on();
    assert_eq!(it.results(), [3, 0, 19, 38]);

    it.scene.send((0..40).map(record));
    eventually("the repeats are duplicates", || it.host.counter("duplicates") == 43);
    assert_eq!((it.results(), it.scene.receiver.requests().len()), ([43, 0, 19, 38], 40));
}

#[test]
fn waiting_long_for_a_duplicates_transaction_is_no_failure() {
    let it = Gated::start();
    it.scene.send([it.record("committed", true), it.record("abandoned", true)]);
    eventually("both are in their requests", || it.scene.receiver.requests().len() == 2);
    thread::scope(|threads| {
        for (id, end) in [("committed", "COMMIT"), ("abandoned", "ROLLBACK")] {
            // Longer than a statement waits for a lock.
            let (sql, database) =
                (format!("BEGIN; {}; SELECT pg_sleep(7); {end}", it.claim(id)), &it.database);
            threads.spawn(move || database.query(&sql));
        }
        let sleepers = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
        eventually("others hold the ids", || it.database.query(sleepers) == "2");
        it.gate.turn_on();
        it.host.await_warning(&["waiting for the database", "lock timeout"]);
    });
    assert_eq!(it.results(), [1, 0, 1, 1]);
    assert_eq!(it.database.query("SELECT id FROM ledger"), "abandoned");
}
