use std::{fs, time::Duration};

use serde_json::json;
use weir_core::Outcome;
use weir_sql::{Database, SqlError, Unclaimed};

use crate::rig::{CREDIT, Plugin, Server, begin, hold, id};

on_servers!([postgres, mariadb, mysql]: [
    an_id_and_its_effects_commit_together_or_not_at_all,
    two_hosts_that_get_the_same_payments_apply_each_once,
    a_crash_of_the_server_is_unavailable_and_commits_nothing,
    the_loser_of_a_deadlock_runs_nothing_more,
    a_frozen_host_loses_its_locks,
    expiry_takes_only_one_groups_old_ids,
    expiry_makes_no_message_wait,
    groups_that_differ_in_case_or_spaces_have_their_own_ids,
    the_table_of_each_release_still_stops_a_repeat,
]);

async fn an_id_and_its_effects_commit_together_or_not_at_all(server: Server) {
    let (database, probe) = server.probe().await;
    let rolled_back = begin(&database, 2).await;
    assert_eq!(probe.execute(CREDIT, &rolled_back).await, 1);
    rolled_back.rollback().await;
    probe.execute(CREDIT, &begin(&database, 2).await).await;

    let cancelled = begin(&database, 2).await;
    probe.execute(CREDIT, &cancelled).await;
    tokio::select! {
        answer = probe.execute(server.pick("SELECT pg_sleep(3)", "SELECT sleep(3)"), &cancelled) => panic!("{answer}"),
        () = async { while cancelled.broken().is_none() { tokio::task::yield_now().await } } => {}
    }
    assert!(cancelled.commit().await.is_err());

    let committed = begin(&database, 2).await;
    probe.execute(CREDIT, &committed).await;
    assert_eq!(server.total(), 0);
    committed.clone().commit().await.unwrap();
    assert_eq!(probe.execute(CREDIT, &committed).await["error"], "other");
    assert_eq!(server.total(), 1);
    assert_eq!(database.begin("group", &[id(3), id(2), id(1)]).await.unwrap().1, [true, false, true]);
}

async fn two_hosts_that_get_the_same_payments_apply_each_once(server: Server) {
    let host = async |backwards: bool| {
        let settings = json!({ "dialect": server.pick("postgres", "mysql"), "receipts": "answers" });
        let (database, payments) =
            Plugin::on(Database::new(server.grant()).unwrap(), "payments", settings).await;
        for first in (0..60).step_by(3) {
            let mut ids = [first, first + 1, first + 2].map(id);
            if backwards {
                ids.reverse();
            }
            loop {
                let (transaction, new) = database.begin("group", &ids).await.unwrap();
                for _ in new.into_iter().filter(|new| *new) {
                    let outcome =
                        payments.handle(r#"{"id": 1, "account": 1, "amount": 5}"#, Some(&transaction)).await;
                    let is_paid = matches!(&outcome, Outcome::Done(receipts) if receipts.len() == 1);
                    assert_eq!(is_paid, transaction.unclaimed().is_none(), "{outcome:?}");
                }
                let is_claimed = transaction.unclaimed().is_none();
                assert_eq!(transaction.commit().await.is_ok(), is_claimed);
                if is_claimed {
                    break;
                }
            }
        }
    };
    tokio::join!(host(false), host(true));
    assert_eq!(server.total(), 300);
}

async fn a_crash_of_the_server_is_unavailable_and_commits_nothing(mut server: Server) {
    let (database, probe) = server.probe().await;
    let (running, waiting, before) =
        (hold(&database, 1).await, begin(&database, 2).await, begin(&database, 3).await);
    probe.execute(CREDIT, &before).await;
    before.commit().await.unwrap();
    probe.execute(CREDIT, &waiting).await;
    let unopened = begin(&database, 4).await;

    server.stop();
    assert_eq!(probe.execute(CREDIT, &running).await["error"], "unavailable");
    assert!(running.broken().unwrap().is_unavailable());
    assert_eq!(probe.execute(CREDIT, &unopened).await["error"], "unavailable");
    assert!(waiting.commit().await.unwrap_err().is_unavailable());
    assert!(database.begin("group", &[id(4)]).await.err().unwrap().is_unavailable());

    server.restart();
    assert_eq!(database.begin("group", &[id(1), id(2), id(3)]).await.unwrap().1, [true, true, false]);
    assert_eq!(server.total(), 1);
}

async fn the_loser_of_a_deadlock_runs_nothing_more(server: Server) {
    let (database, probe) = server.probe().await;
    let (first, second) = (begin(&database, 1).await, begin(&database, 2).await);
    let other_credit = CREDIT.replace("id = 1", "id = 2");
    probe.execute(CREDIT, &first).await;
    probe.execute(&other_credit, &second).await;
    let answers = tokio::join!(probe.execute(&other_credit, &first), probe.execute(CREDIT, &second));
    let (winner, loser) = if answers.0 == 1 { (first, second) } else { (second, first) };

    winner.commit().await.unwrap();
    assert_eq!(probe.execute(CREDIT, &loser).await["error"], "conflict", "{answers:?}");
    assert!(matches!(loser.commit().await, Err(SqlError::Conflict(_))));
    assert_eq!(server.total(), 2);
    assert_eq!(server.sql("SELECT count(*) FROM weir_idempotency"), "1");
}

async fn a_frozen_host_loses_its_locks(server: Server) {
    let (database, _) = server.probe().await;
    let patient = hold(&database, 1).await;
    let second = begin(&database, 1).await;
    assert!(matches!(second.claim().await, Err(SqlError::Conflict(_))));
    assert!(matches!(second.unclaimed(), Some(Unclaimed::Failed(SqlError::Conflict(_)))));
    patient.rollback().await;

    let frozen_host = Database::new(server.grant()).unwrap().with_idle_limit(Duration::from_secs(1));
    let frozen = hold(&frozen_host, 1).await;
    begin(&database, 1).await.commit().await.unwrap();
    assert!(frozen.commit().await.unwrap_err().is_unavailable());
}

async fn expiry_takes_only_one_groups_old_ids(server: Server) {
    let database = Database::new(server.grant()).unwrap();
    assert_eq!(database.expire("it's", Duration::ZERO).await, Ok(0));
    let ids: Vec<_> = (0..6_000).map(id).collect();
    for group in ["it's", "other"] {
        database.begin(group, &ids).await.unwrap().0.commit().await.unwrap();
    }
    assert_eq!(database.expire("it's", Duration::from_secs(3600)).await, Ok(0));
    assert_eq!(database.expire("it's", Duration::MAX).await, Ok(0));
    assert_eq!(database.expire("it's", Duration::ZERO).await, Ok(6_000));
    assert_eq!(database.begin("it's", &[id(1)]).await.unwrap().1, [true]);
    assert_eq!(database.begin("other", &[id(1)]).await.unwrap().1, [false]);
}

async fn expiry_makes_no_message_wait(server: Server) {
    let database = Database::new(server.grant()).unwrap();
    let old: Vec<_> = (100..200).map(id).collect();
    database.begin("group", &old).await.unwrap().0.commit().await.unwrap();
    // Its id is the next in age, and is not yet committed. It also holds the lock that pg_dump takes.
    let running = hold(&database, 1).await;
    let (expired, ()) = tokio::join!(database.expire("group", Duration::ZERO), async {
        for number in 2..20 {
            hold(&database, number).await.rollback().await;
        }
    });
    assert_eq!(expired, Ok(100));
    running.commit().await.unwrap();
}

async fn groups_that_differ_in_case_or_spaces_have_their_own_ids(server: Server) {
    let database = Database::new(server.grant()).unwrap();
    for group in ["aB3", "Ab3", "aB3 "] {
        let (transaction, new) = database.begin(group, &[id(1)]).await.unwrap();
        assert_eq!(new, [true], "{group}");
        transaction.commit().await.unwrap();
    }
}

async fn the_table_of_each_release_still_stops_a_repeat(server: Server) {
    let ids = [id(0x0001_0203_0405_0607_0809_0a0b_0c0d_0e0f), id(1)];
    let file = server.pick("exactly-once.postgres.sql", "exactly-once.mysql.sql");
    for release in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/frozen")).unwrap() {
        server.sql(&fs::read_to_string(release.unwrap().path().join(file)).unwrap());
        let database = Database::new(server.grant()).unwrap();
        let (transaction, new) = database.begin("orders", &ids).await.unwrap();
        assert_eq!(new, [false, true]);
        transaction.commit().await.unwrap();
        assert_eq!(database.expire("orders", Duration::from_secs(3600)).await, Ok(1));
        server.sql("DROP TABLE weir_idempotency");
    }
}
