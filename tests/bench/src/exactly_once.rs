//! Exactly-once upserts on PostgreSQL: beside a native loop, and behind a slow HTTP request.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use axum::{Router, body::Bytes, http::StatusCode};
use serde_json::{Value, json};
use tokio::{net::TcpSocket, runtime, task::JoinSet};
use tokio_postgres::{NoTls, types::Type};
use weir_services::postgres::Postgres;
use weir_test_support::{Site, plugin};

use crate::{contender::Contender, orders::KEYS, report::Figure, stage::Stage};

const UPSERTS: u64 = 25_000;
/// Where Weir's pool begins.
const CONNECTIONS: usize = 20;
/// That of the plugin `upsert`.
const UPSERT: &str = "INSERT INTO totals (customer, orders) VALUES ($1, 1) ON CONFLICT (customer) DO UPDATE SET orders = totals.orders + 1";
const CLAIM: &str =
    "INSERT INTO weir_idempotency (consumer_group, id) VALUES ($1, $2) ON CONFLICT DO NOTHING";

/// What Weir sends around them, so that a transaction neither relies on its session nor leaves anything in it.
const BEGIN: &str =
    "BEGIN; RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL; SET LOCAL client_encoding = 'UTF8';
    SET LOCAL lock_timeout = 5000; SET LOCAL statement_timeout = 30000;
    SET LOCAL idle_in_transaction_session_timeout = 60000; SET LOCAL client_connection_check_interval = 1000";
const COMMIT: &str =
    "SET CONSTRAINTS ALL IMMEDIATE; CLOSE ALL; RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL;
    UNLISTEN *; DISCARD TEMP; DISCARD SEQUENCES; SELECT pg_advisory_unlock_all(); COMMIT";

/// The limiter's first seconds count too.
const SLOW_CALLS: u64 = 40_000;
const SLOW_WAIT: Duration = Duration::from_secs(1);
const SLOW_CEILING: u32 = 1_000;
const SLOW_CONNECTIONS: usize = 10;

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let site = Site::reserve();
    let server = Postgres::start(site.dir(), site.port())?;
    server.sql("CREATE TABLE totals (customer text PRIMARY KEY, orders bigint NOT NULL)")?;
    let url = format!("{}?sslmode=disable", server.url());
    let checked = |count: u64| {
        let total = server.sql("SELECT sum(orders) FROM totals")?;
        ensure!(total == count.to_string(), "{count} messages made {total} upserts");
        server.sql("TRUNCATE totals, weir_idempotency").map(drop)
    };
    let weir = |keys: Value, backlog| {
        let lap = Contender::weir(keys).run(stage, stage.large_topic(), stage.scaled(backlog))?;
        checked(lap.messages).map(|()| lap)
    };
    let (_runtime, slow_url) = slow_server()?;

    let (mut rounds, mut slow) = (Vec::new(), Vec::new());
    for _ in 0..stage.rounds {
        let sql = json!({ "url": url, "pool_max": CONNECTIONS });
        let ours = weir(json!({ "handler": plugin("upsert"), "allow": { "sql": sql } }), UPSERTS)?;
        let native = |statements| {
            let pace = native_loop(&url, ours.messages, statements)?;
            checked(ours.messages).map(|()| pace)
        };
        rounds.push((ours.per_second, native(Statements::Same)?, native(Statements::Fewest)?));
        let keys = json!({
            "handler": plugin("upsert"),
            "settings": { "url": slow_url },
            "concurrency": SLOW_CEILING,
            "allow": { "http": [slow_url], "sql": { "url": url, "pool_max": SLOW_CONNECTIONS } },
        });
        slow.push(weir(keys, SLOW_CALLS)?.per_second);
    }
    let ideal = f64::from(SLOW_CEILING) / SLOW_WAIT.as_secs_f64();
    Ok(vec![
        Figure::median("native loop", rounds.iter().map(|round| round.1), "messages/s"),
        Figure::median("Weir", rounds.iter().map(|round| round.0), "messages/s"),
        Figure::median("lean loop", rounds.iter().map(|round| round.2), "messages/s"),
        Figure::median("Weir over native loop", rounds.iter().map(|round| round.0 / round.1), "ratio")
            .at_least(0.7),
        Figure::median("Weir over lean loop", rounds.iter().map(|round| round.0 / round.2), "ratio"),
        Figure::median("behind 1 s of HTTP, over the ideal", slow.iter().map(|pace| pace / ideal), "ratio")
            .at_least(0.8),
    ])
}

fn slow_server() -> Result<(runtime::Runtime, String)> {
    let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let listener = runtime.block_on(async {
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        socket.listen(SLOW_CEILING)
    })?;
    let url = format!("http://{}/", listener.local_addr()?);
    let answer = async |_: Bytes| {
        tokio::time::sleep(SLOW_WAIT).await;
        StatusCode::NO_CONTENT
    };
    runtime.spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    Ok((runtime, url))
}

#[derive(Clone, Copy, PartialEq)]
enum Statements {
    Same,
    /// Only the claim and the upsert, both prepared.
    Fewest,
}

/// Transactions a second, with no broker to read.
#[tokio::main]
async fn native_loop(url: &str, count: u64, statements: Statements) -> Result<f64> {
    let mut clients = Vec::new();
    for _ in 0..CONNECTIONS {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
        tokio::spawn(connection);
        clients.push((client.prepare(CLAIM).await?, client.prepare(UPSERT).await?, client));
    }
    let (next, began) = (Arc::new(AtomicU64::new(0)), Instant::now());
    let tasks = clients.into_iter().map(|(claim, upsert, client)| {
        let next = next.clone();
        async move {
            while next.fetch_add(1, Ordering::Relaxed) < count {
                let id = uuid::Uuid::from_u128(fastrand::u128(..));
                let customer = format!("customer-{}", fastrand::u64(..KEYS));
                if statements == Statements::Same {
                    let claim = CLAIM.replace("$1, $2", &format!("'native', '{id}'"));
                    client.batch_execute(&format!("{BEGIN}; {claim}")).await?;
                    client.execute_typed(UPSERT, &[(&customer, Type::TEXT)]).await?;
                    client.batch_execute(COMMIT).await?;
                } else {
                    client.batch_execute("BEGIN").await?;
                    client.execute(&claim, &[&"native", &id]).await?;
                    client.execute(&upsert, &[&customer]).await?;
                    client.batch_execute("COMMIT").await?;
                }
            }
            anyhow::Ok(())
        }
    });
    JoinSet::from_iter(tasks).join_all().await.into_iter().collect::<Result<()>>()?;
    Ok(count as f64 / began.elapsed().as_secs_f64())
}
