use std::{pin::pin, time::Duration};

use futures::future::{Either, join, join_all, pending, select};
use weir_sdk::{Message, Outcome, http, kv, sleep_async, sql, testing, timeout};

const SECOND: Duration = Duration::from_secs(1);

async fn handle(batch: &[Message]) -> Vec<Outcome> {
    let post = async |message: &Message| {
        let request = http::post("https://shop.example/").body(message.payload());
        match timeout(10 * SECOND, request.send_async()).await {
            Ok(result) => result.map_or_else(|error| error.outcome(), |response| response.outcome()),
            Err(timed_out) => timed_out.outcome(),
        }
    };
    join_all(batch.iter().map(post)).await
}

weir_sdk::async_bulk_handler!(handle);

/// Answers after a second for each byte of the body.
fn slow_shop() {
    testing::http::on_request(|request| Ok(testing::http::response(200, request.body.clone())));
    testing::http::set_latency(|request| request.body.len() as u32 * SECOND);
}

#[test]
fn requests_at_once_take_as_long_as_the_slowest() {
    slow_shop();
    // Above 30, `join_all` gives each future a waker of its own.
    let batch: Vec<_> = (0..100).map(|number| testing::message("x".repeat(number % 4))).collect();
    assert_eq!(testing::run(handle(&batch)), vec![Outcome::done(); 100]);
    assert_eq!((testing::slept(), testing::http::requests().len()), (3 * SECOND, 100));
}

#[test]
fn a_timeout_ends_the_wait_and_is_a_retry() {
    slow_shop();
    let batch = [testing::message("x".repeat(60)), testing::message("x")];
    assert_eq!(testing::run(handle(&batch)), [Outcome::retry("timed out after 10s"), Outcome::done()]);
    assert_eq!(testing::slept(), 10 * SECOND);

    let request = http::post("https://shop.example/").body("xx").timeout(SECOND);
    assert_eq!(request.send(), Err(http::Error::Timeout));
    assert_eq!(testing::run(request.send_async()), Err(http::Error::Timeout));
    assert_eq!(testing::slept(), 12 * SECOND);
}

#[test]
fn the_answer_to_an_abandoned_request_goes_to_no_later_one() {
    slow_shop();
    let post = |body| http::post("https://shop.example/").body(body).send_async();
    let later = testing::run(async {
        assert!(matches!(select(post("xx"), pin!(sleep_async(SECOND))).await, Either::Right(_)));
        join(post("xxxx"), post("xxxxx")).await
    });
    assert_eq!([later.0.unwrap().body, later.1.unwrap().body], ["xxxx", "xxxxx"].map(str::as_bytes));
    assert_eq!(testing::slept(), 6 * SECOND);
}

#[test]
fn statements_run_one_after_another() {
    testing::sql::set_latency(SECOND);
    testing::sql::on_execute(|_| Ok(1));
    testing::sql::on_query(|statement| Ok(testing::sql::rows(["id"], [[statement.params[0].clone()]])));
    let transaction = sql::transaction(&testing::message(""));
    let both = join(transaction.execute("DELETE FROM t", &[]), transaction.query("SELECT $1", &[7.into()]));
    let (changed, selected) = testing::run(both);
    assert_eq!((changed, selected.unwrap().rows), (Ok(1), vec![vec![sql::Value::Integer(7)]]));
    assert_eq!(testing::slept(), 2 * SECOND);
}

#[test]
fn kv_values_expire_as_the_handler_sleeps() {
    testing::run(async {
        kv::set_async("brief", b"1", SECOND).await.unwrap();
        kv::set_async("lasting", b"2", None).await.unwrap();
        sleep_async(SECOND).await;
        let both = join(kv::get_async("brief"), kv::get_async("lasting")).await;
        assert_eq!(both, (Ok(None), Ok(Some(b"2".to_vec()))));
        kv::delete_async("lasting").await.unwrap();
    });
    assert_eq!(kv::get("lasting"), Ok(None));
}

#[test]
#[should_panic = "nothing can wake it"]
fn a_future_that_can_never_end_fails_the_test() {
    testing::run(pending::<()>());
}
