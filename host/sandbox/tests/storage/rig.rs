//! A private database server with two accounts, and plugins that are granted it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Value as Json, json};
use tempfile::TempDir;
use uuid::Uuid;
use weir_core::{Delivery, Message, MessageId, Outcome, Priority, Record};
use weir_sandbox::{Fault, Grants, Handler, LoadError, PluginOptions};
use weir_services::{Mariadb, Mysql, Pgbouncer, Postgres, process::free_ports};
use weir_sql::{Database, SqlError, SqlGrant, Statement, Transaction};

use crate::common::{SANDBOX, compiled};

pub const CREDIT: &str = "UPDATE accounts SET balance = balance + 1 WHERE id = 1";

pub struct Server {
    pooler: Option<Pgbouncer>,
    process: Process,
    _dir: TempDir,
}

enum Process {
    Postgres(Postgres),
    Mariadb(Mariadb),
    Mysql(Mysql),
}

macro_rules! either {
    ($process:expr, $server:ident => $action:expr) => {
        match $process {
            Process::Postgres($server) => $action,
            Process::Mariadb($server) => $action,
            Process::Mysql($server) => $action,
        }
    };
}

impl Server {
    pub fn postgres() -> Self {
        Self::start(|dir, port| Process::Postgres(Postgres::start(dir, port).unwrap()))
    }

    pub fn mariadb() -> Self {
        Self::start(|dir, port| Process::Mariadb(Mariadb::start(dir, port).unwrap()))
    }

    pub fn mysql() -> Self {
        Self::start(|dir, port| Process::Mysql(Mysql::start(dir, port).unwrap()))
    }

    /// Grants lead through the pooler. Its two sessions take turns, so a client's next transaction gets the other.
    pub fn pgbouncer() -> Self {
        let (server, [port]) = (Self::postgres(), free_ports().unwrap());
        let Process::Postgres(postgres) = &server.process else { unreachable!() };
        let settings = [("default_pool_size", "2"), ("min_pool_size", "2"), ("server_round_robin", "1")];
        Self { pooler: Some(Pgbouncer::start_with(postgres, port, &settings).unwrap()), ..server }
    }

    fn start(process: impl FnOnce(&Path, u16) -> Process) -> Self {
        let (dir, [port]) = (tempfile::tempdir().unwrap(), free_ports().unwrap());
        let server = Self { pooler: None, process: process(dir.path(), port), _dir: dir };
        server.sql("CREATE TABLE accounts (id int PRIMARY KEY, balance bigint NOT NULL)");
        server.sql("INSERT INTO accounts VALUES (1, 0), (2, 0)");
        server
    }

    pub fn pick<T>(&self, postgres: T, mysql: T) -> T {
        if matches!(self.process, Process::Postgres(_)) { postgres } else { mysql }
    }

    pub fn sql(&self, statements: &str) -> String {
        either!(&self.process, server => server.sql(statements).unwrap())
    }

    pub fn restart(&mut self) {
        either!(&mut self.process, server => server.restart().unwrap());
    }

    pub fn stop(&mut self) {
        either!(&mut self.process, server => server.stop().unwrap());
    }

    pub fn ca_file(&self) -> PathBuf {
        either!(&self.process, server => server.ca_file())
    }

    pub fn total(&self) -> i64 {
        self.sql("SELECT sum(balance) FROM accounts").parse().unwrap()
    }

    pub fn grant(&self) -> SqlGrant {
        let url = self.pooler.as_ref().map_or(either!(&self.process, server => server.url()), Pgbouncer::url);
        SqlGrant { url, read_only: false, pool_min: 4, pool_max: Some(4), warm_up: Duration::ZERO }
    }

    /// The first `count` placeholders, with commas between them.
    pub fn places(&self, count: usize) -> String {
        Vec::from_iter((1..=count).map(|place| self.pick(format!("${place}"), "?".into()))).join(", ")
    }

    pub async fn probe(&self) -> (Arc<Database>, Plugin) {
        Plugin::on(Database::new(self.grant()).unwrap(), "storage-probe", json!({})).await
    }
}

pub struct Plugin(Handler);

impl Plugin {
    pub async fn on(database: Database, name: &str, settings: Json) -> (Arc<Database>, Self) {
        let database = Arc::new(database);
        let grants = Grants { sql: Some(database.clone()), ..Grants::default() };
        (database, Self::load(name, settings, grants).await)
    }

    pub async fn load(name: &str, settings: Json, grants: Grants) -> Self {
        Self::load_with_timeout(name, settings, grants, Duration::from_secs(60)).await
    }

    pub async fn load_with_timeout(name: &str, settings: Json, grants: Grants, timeout: Duration) -> Self {
        Self::try_load(name, settings, grants, timeout).await.unwrap()
    }

    /// With one instance, which all calls share.
    pub async fn load_once(name: &str, settings: Json, grants: Grants) -> Self {
        let options =
            PluginOptions { max_instances: 1, ..Self::options(settings, grants, Duration::from_secs(60)) };
        Self(Handler::load(&SANDBOX, &compiled(name).await, options).await.unwrap())
    }

    pub async fn try_load(
        name: &str,
        settings: Json,
        grants: Grants,
        timeout: Duration,
    ) -> Result<Self, LoadError> {
        Handler::load(&SANDBOX, &compiled(name).await, Self::options(settings, grants, timeout))
            .await
            .map(Self)
    }

    fn options(settings: Json, grants: Grants, timeout: Duration) -> PluginOptions {
        PluginOptions {
            pipeline: "test".into(),
            settings,
            timeout,
            memory_bytes: 256 << 20,
            max_instances: 8,
            grants: Grants { publish: vec!["answers".into()], ..grants },
        }
    }

    pub async fn handle(&self, payload: &str, transaction: Option<&Transaction>) -> Outcome {
        self.try_handle(payload, transaction).await.unwrap()
    }

    pub async fn try_handle(
        &self,
        payload: &str,
        transaction: Option<&Transaction>,
    ) -> Result<Outcome, Fault> {
        self.deliver(message(payload), transaction).await
    }

    pub async fn deliver(
        &self,
        message: Message,
        transaction: Option<&Transaction>,
    ) -> Result<Outcome, Fault> {
        let batch = [Delivery::new(Arc::new(message), 1)];
        Ok(self.0.call(&batch, transaction).await?.outcomes.remove(0))
    }

    /// Has the probe make one call.
    pub async fn ask(&self, call: Json, transaction: Option<&Transaction>) -> Json {
        let outcome = self.handle(&json!([call]).to_string(), transaction).await;
        let Outcome::Done(records) = outcome else { panic!("{outcome:?}") };
        serde_json::from_slice::<Json>(records[0].payload.as_deref().unwrap()).unwrap()[0].take()
    }

    pub async fn execute(&self, statement: &str, transaction: &Transaction) -> Json {
        self.ask(json!({ "execute": [statement, []] }), Some(transaction)).await
    }

    pub async fn query(&self, statement: &str, transaction: &Transaction) -> Json {
        self.ask(json!({ "query": [statement, []] }), Some(transaction)).await
    }

    pub async fn read(&self, statement: &str) -> Json {
        self.ask(json!({ "query": [statement, []] }), None).await
    }
}

pub fn message(payload: &str) -> Message {
    Message {
        id: id(0),
        topic: "test".into(),
        position: None,
        timestamp_ms: 0,
        priority: Priority::Critical,
        lacks_id: false,
        forced: None,
        record: Record { payload: Some(payload.as_bytes().into()), ..Record::default() },
    }
}

pub fn id(number: u128) -> MessageId {
    MessageId(Uuid::from_u128(number))
}

/// A transaction for an id that must be new.
pub async fn begin(database: &Database, number: u128) -> Transaction {
    let (transaction, new) = database.begin("group", &[id(number)]).await.unwrap();
    assert_eq!(new, [true]);
    transaction
}

/// The same, but it has its connection and its id already.
pub async fn hold(database: &Database, number: u128) -> Transaction {
    let transaction = begin(database, number).await;
    transaction.claim().await.unwrap();
    transaction
}

/// Runs a statement without a plugin, for a call that has a minute left.
pub async fn execute(database: &Database, text: &str, transaction: &Transaction) -> Result<u64, SqlError> {
    let statement = Statement { text, params: &[], wants_rows: false };
    let answer =
        database.admit(&statement, Some(transaction))?.run(Instant::now() + Duration::from_secs(60)).await;
    Ok(answer?.changed)
}
