//! What a transaction meets when it claims, at its first statement, ids that were new at their lookup.

use std::time::Duration;

use futures_util::FutureExt;
use serde_json::json;
use tokio::time::{sleep, timeout};
use weir_core::Reason;
use weir_sql::{Database, SqlError, SqlGrant, Unclaimed};

use crate::rig::{CREDIT, Server, begin, execute, hold, id};

on_servers!([postgres, pgbouncer, mariadb, mysql]: [
    a_call_whose_id_another_host_takes_runs_no_statement,
    a_statement_that_is_dropped_or_unfinished_commits_nothing,
]);

const A_MOMENT: Duration = Duration::from_millis(200);

async fn a_call_whose_id_another_host_takes_runs_no_statement(server: Server) {
    // No rollback gives a ticket back, and at this level a careless lookup would see every claim.
    server.sql(server.pick(
        "CREATE TABLE tickets (id serial, a int); CREATE TYPE mood AS ENUM ('calm')",
        "CREATE TABLE tickets (id serial, a int); SET GLOBAL TRANSACTION ISOLATION LEVEL READ UNCOMMITTED",
    ));
    let ticket = "INSERT INTO tickets (a) VALUES (1)";
    let (database, probe) = server.probe().await;
    let other_host = Database::new(server.grant()).unwrap();

    let (writer, reader, silent) =
        (begin(&database, 1).await, begin(&database, 1).await, begin(&database, 1).await);
    let (batch, _) = database.begin("group", &[id(2), id(1), id(3)]).await.unwrap();
    begin(&other_host, 1).await.commit().await.unwrap();
    let query = server.pick("SELECT 'calm'::mood", "SELECT 'calm'");
    assert_eq!(probe.query(query, &reader).await["error"], "conflict");
    for transaction in [&writer, &writer, &batch] {
        assert_eq!(probe.execute(ticket, transaction).await["error"], "conflict");
    }
    assert_eq!(database.pool_use().in_use, 0);
    for (transaction, unclaimed) in [
        (writer, Unclaimed::AllDone),
        (reader, Unclaimed::AllDone),
        (silent, Unclaimed::AllDone),
        (batch, Unclaimed::SomeDone),
    ] {
        assert!(matches!(transaction.clone().commit().await, Err(SqlError::Conflict(_))));
        assert_eq!(transaction.unclaimed(), Some(unclaimed));
    }
    assert_eq!(database.begin("group", &[id(2), id(1), id(3)]).await.unwrap().1, [true, false, true]);

    for (number, commits) in [(4, true), (5, false)] {
        let holder = hold(&other_host, number).await;
        let waiter = begin(&database, number).await;
        let (answer, ()) = tokio::join!(probe.execute(ticket, &waiter), async {
            sleep(A_MOMENT).await;
            if commits { holder.commit().await.unwrap() } else { holder.rollback().await }
        });
        assert_eq!(waiter.unclaimed(), commits.then_some(Unclaimed::AllDone), "{answer}");
        if !commits {
            assert_eq!(probe.query(query, &waiter).await["rows"], json!([[{ "text": "calm" }]]));
        }
        assert_eq!(waiter.commit().await.is_ok(), !commits);
    }
    assert_eq!(server.sql("SELECT id FROM tickets"), "1");
}

async fn a_statement_that_is_dropped_or_unfinished_commits_nothing(server: Server) {
    let database = Database::new(SqlGrant { pool_min: 1, pool_max: Some(1), ..server.grant() }).unwrap();
    let other_host = Database::new(server.grant()).unwrap();
    let nap = server.pick("SELECT pg_sleep(0.3)", "SELECT sleep(0.3)");

    // Waiting for a connection, and then for the id. Neither is the message's fault.
    for holders_database in [&database, &other_host] {
        let waiter = begin(&database, 1).await;
        let holder = hold(holders_database, 1).await;
        assert!(timeout(A_MOMENT, execute(&database, CREDIT, &waiter)).await.is_err());
        holder.rollback().await;
        assert!(waiter.waited() >= A_MOMENT / 2);
        assert!(execute(&database, CREDIT, &waiter).await.is_err());
        assert!(waiter.commit().await.unwrap_err().is_unavailable());
    }

    let (waiter, holder) = (begin(&database, 1).await, hold(&database, 1).await);
    let (answer, ()) = tokio::join!(execute(&database, CREDIT, &waiter), async {
        sleep(A_MOMENT).await;
        waiter.abort(&SqlError::Other(Reason::plain("the handler gave up")));
        holder.rollback().await;
    });
    assert!(answer.is_err() && waiter.commit().await.unwrap_err().is_unavailable());

    let overtaken = hold(&database, 1).await;
    execute(&database, CREDIT, &overtaken).await.unwrap();
    let (_, committed) =
        tokio::join!(biased; execute(&database, nap, &overtaken), overtaken.clone().commit());
    assert!(matches!(committed, Err(SqlError::Other(_))));

    let refused = hold(&database, 1).await;
    let (slept, _) =
        tokio::join!(biased; execute(&database, nap, &refused), execute(&database, "COMMIT", &refused));
    assert!(slept.is_ok() && matches!(refused.commit().await, Err(SqlError::Denied(_))));
    assert_eq!(server.total(), 0);

    let gathered = begin(&database, 1).await;
    let double = "UPDATE accounts SET balance = 2 * balance WHERE id = 1";
    let answers =
        tokio::join!(biased; execute(&database, CREDIT, &gathered), execute(&database, double, &gathered));
    assert_eq!((answers, gathered.commit().await), ((Ok(1), Ok(1)), Ok(())));
    assert_eq!(server.total(), 2);
}

#[tokio::test]
async fn a_lookup_outlives_the_call_that_began_it_and_knows_any_groups_name() {
    let server = Server::postgres();
    let database = Database::new(server.grant()).unwrap();
    let (group, ids) = ("größe \\' 🌊", [id(1), id(2)]);
    database.begin(group, &ids[..1]).await.unwrap().0.commit().await.unwrap();
    assert_eq!(server.sql("SELECT consumer_group FROM weir_idempotency"), group);

    let cancelled = async { database.begin(group, &ids).now_or_never().is_none() };
    let (was_pending, ours, others) =
        tokio::join!(biased; cancelled, database.begin(group, &ids), database.begin("other", &ids));
    assert!(was_pending);
    assert_eq!((ours.unwrap().1, others.unwrap().1), (vec![false, true], vec![true, true]));
}
