//! `order-sync` stores what was sent, whatever goes on around its database.

use std::{ops::Range, time::Duration};

use serde_json::{Value, json};
use weir_services::{Mariadb, Mysql, Pgbouncer, Postgres, mysql::NOT_STRICT};
use weir_test_support::{Config, Host, Receiver, Record, Site, eventually, free_port, plugin, throughout};

use crate::{
    dead_letters::replay,
    operator::Operator,
    scene::{A_WHILE, Scene},
};

const COLUMNS: &str =
    "customer varchar(255) NOT NULL, amount decimal(18, 2) NOT NULL, currency char(3) NOT NULL,
                       source text, source_offset bigint, source_time bigint";

/// A private server, perhaps behind a pooler.
pub struct Database {
    pooler: Option<Pgbouncer>,
    server: Server,
    _site: Site,
}

enum Server {
    Postgres(Postgres),
    Mariadb(Mariadb),
    Mysql(Mysql),
}

macro_rules! on {
    ($any:expr, $server:ident => $action:expr) => {
        match $any {
            Server::Postgres($server) => $action,
            Server::Mariadb($server) => $action,
            Server::Mysql($server) => $action,
        }
    };
}

impl Database {
    pub fn postgres() -> Self {
        Self::start(|site| Server::Postgres(Postgres::start(site.dir(), site.port()).unwrap()))
    }

    pub fn pgbouncer() -> Self {
        let database = Self::postgres();
        let Server::Postgres(postgres) = &database.server else { unreachable!() };
        let pooler = Pgbouncer::start_with(postgres, free_port(), &[("default_pool_size", "5")]).unwrap();
        Self { pooler: Some(pooler), ..database }
    }

    pub fn mariadb() -> Self {
        Self::start(|site| Server::Mariadb(Mariadb::start(site.dir(), site.port()).unwrap()))
    }

    pub fn lax_mysql() -> Self {
        Self::start(|site| Server::Mysql(Mysql::start_with(site.dir(), site.port(), &[NOT_STRICT]).unwrap()))
    }

    fn start(server: impl FnOnce(&Site) -> Server) -> Self {
        let site = Site::reserve();
        Self { pooler: None, server: server(&site), _site: site }
    }

    pub fn dialect(&self) -> &str {
        if matches!(self.server, Server::Postgres(_)) { "postgres" } else { "mysql" }
    }

    pub fn url(&self) -> String {
        self.pooler.as_ref().map_or(on!(&self.server, server => server.url()), Pgbouncer::url)
    }

    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        on!(&self.server, server => server.sql(sql)).unwrap()
    }

    pub fn restart(&mut self) {
        on!(&mut self.server, server => server.restart()).unwrap();
    }

    fn with_orders(self, options: &str) -> Self {
        let id = if self.dialect() == "postgres" { "varchar(64)" } else { "varbinary(256)" };
        self.query(&format!("CREATE TABLE orders (id {id} PRIMARY KEY, {COLUMNS}) {options}"));
        self
    }

    fn count(&self, condition: &str) -> u64 {
        self.query(&format!("SELECT count(*) FROM orders WHERE {condition}")).parse().unwrap()
    }
}

fn order_sync(scene: &Scene, database: &Database) -> Value {
    json!({
        "topics": [scene.topic],
        "handler": plugin("order-sync"),
        "allow": { "sql": database.url() },
        "retry": { "attempts": 1, "backoff": "20ms", "max_backoff": "200ms", "patience": "1s" },
    })
}

fn config(scene: &Scene, database: &Database) -> Config {
    scene.config(order_sync(scene, database))
}

fn order(id: &str, customer: &str, amount: &str) -> Record {
    Record::keyed(
        id,
        format!(r#"{{"id": "{id}", "customer": "{customer}", "amount": {amount}, "currency": "EUR"}}"#),
    )
}

fn orders(ids: Range<u32>, amount: &str) -> impl Iterator<Item = Record> {
    ids.map(move |id| order(&id.to_string(), "Ada", amount))
}

#[test]
fn amounts_are_exact_after_their_column_has_changed_its_type() {
    let (scene, database) = (Scene::new(2, Receiver::accepting()), Database::postgres().with_orders(""));
    database.query("ALTER TABLE orders ALTER amount TYPE real");
    let _host = Host::start(&config(&scene, &database));
    scene.send(orders(0..200, "1.5"));
    eventually("the first orders are stored", || database.count("true") == 200);
    database.query("ALTER TABLE orders ALTER amount TYPE numeric(18, 2)");
    scene.send(orders(200..700, "1234567.89"));
    scene.group.await_no_lag();
    assert_eq!(database.count("amount = 1234567.89"), 500);
}

#[test]
fn nothing_fails_behind_a_pooler_in_transaction_mode() {
    let (scene, database) = (Scene::new(2, Receiver::accepting()), Database::pgbouncer().with_orders(""));
    scene.send(orders(0..2000, "19.90"));
    let host = Host::start(&config(&scene, &database));
    scene.group.await_no_lag();
    assert_eq!((database.count("amount = 19.90"), host.counter("failures")), (2000, 0));
}

#[test]
fn a_lax_mysql_stores_no_other_amount_and_a_replayed_letter_no_older_order() {
    let (scene, database) = (Scene::new(1, Receiver::accepting()), Database::lax_mysql().with_orders(""));
    let host = Host::start(&config(&scene, &database));
    scene.send([order("aB3", "old", "1e30"), order("aB3", "new", "2"), order("Ab3", "other", "3")]);
    scene.group.await_no_lag();
    assert_eq!(scene.dead_letter_count(), 1);

    database.query("ALTER TABLE orders MODIFY amount decimal(40, 2) NOT NULL");
    replay(&host, &[]);
    eventually("the letter is done", || database.query("SELECT count(*) FROM weir_idempotency") == "3");
    assert_eq!(
        database.query("SELECT id, customer, amount FROM orders ORDER BY 3"),
        "aB3\tnew\t2.00\nAb3\tother\t3.00"
    );
}

/// Runs a backlog into a table that takes no order until `fix` has run. Returns the dead letters.
fn letters_until(database: &Database, class: &str, fix: &str) -> u64 {
    let scene = Scene::new(2, Receiver::accepting());
    scene.send(orders(0..1000, "1"));
    let host = Host::start(&config(&scene, database));
    eventually("the breaker opens and the status says why", || {
        let status = host.status();
        assert!(scene.dead_letter_count() <= 100, "the backlog drains into dead letters");
        status["breaker"] == "open" && status.to_string().contains(class)
    });
    // Longer than `retry.patience`.
    throughout(A_WHILE, "the backlog waits", || scene.dead_letter_count() <= 100);
    database.query(fix);
    scene.group.await_no_lag();
    assert_eq!(database.count("true") + scene.dead_letter_count(), 1000);
    scene.dead_letter_count()
}

#[test]
fn a_missing_partition_makes_at_most_100_dead_letters() {
    let database = Database::postgres().with_orders("PARTITION BY LIST (id)");
    assert!(
        letters_until(&database, "SQLSTATE 23514", "CREATE TABLE rest PARTITION OF orders DEFAULT") <= 100
    );
}

#[test]
fn a_new_not_null_column_makes_at_most_100_dead_letters() {
    let database = Database::lax_mysql().with_orders("");
    database.query("ALTER TABLE orders ADD region int NOT NULL");
    assert!(letters_until(&database, "error 1364", "ALTER TABLE orders ALTER region SET DEFAULT 1") <= 100);
}

#[test]
fn a_missing_column_makes_no_dead_letter() {
    let database = Database::postgres().with_orders("");
    database.query("ALTER TABLE orders DROP source");
    assert_eq!(letters_until(&database, "SQLSTATE 42703", "ALTER TABLE orders ADD source text"), 0);
}

#[test]
fn a_myisam_table_is_named_and_makes_no_dead_letter() {
    let database = Database::mariadb().with_orders("ENGINE = MyISAM");
    let fix = "DELETE FROM orders; ALTER TABLE orders ENGINE = InnoDB";
    assert_eq!(letters_until(&database, "weir.orders is a MyISAM table", fix), 0);
}

#[test]
fn hosts_with_a_backlog_leave_the_application_most_of_its_connections() {
    let (scene, database) = (Scene::new(1, Receiver::accepting()), Database::postgres().with_orders(""));
    database.query(
        "CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.5); RETURN NEW; END';
         CREATE TRIGGER slowly BEFORE INSERT ON orders FOR EACH ROW EXECUTE FUNCTION slowly()",
    );
    let mut keys = order_sync(&scene, &database);
    (keys["adaptive"], keys["allow"]["sql"]) =
        (json!(false), json!({ "url": database.url(), "warm_up": "0s" }));
    let start = |name| Host::start(&scene.kafka.config().pipeline(&scene.kafka.name(name), keys.clone()));
    let _hosts = ["first", "second", "third"].map(start);
    scene.send(orders(0..3000, "1"));

    // Of 300.
    let count = "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'weir%'";
    let connections = || database.query(count).parse::<u32>().unwrap();
    eventually("the pools have grown", || connections() >= 80);
    throughout(Duration::from_secs(3), "they take about a third", || connections() <= 110);
}
