use std::time::Duration;

use weir_sdk::{Level, Outcome, http, kv, log, metrics, sql, testing};

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn http_is_denied_until_the_test_answers() {
    let send = || http::get("https://shop.example/").send();
    assert!(matches!(send(), Err(http::Error::Denied(_))));
    testing::http::on_request(|_| Ok(testing::http::response(429, "").with_retry_after(MINUTE)));
    assert_eq!(send().unwrap().outcome(), Outcome::unavailable("HTTP 429").after(MINUTE));
    assert_eq!(testing::http::requests().len(), 2);
}

#[test]
fn a_redirect_is_never_done_and_names_only_its_targets_path() {
    let outcome = |status, location| {
        testing::http::response(status, "moved").with_header("Location", location).outcome()
    };
    for location in ["/login?token=1", "https://ada:secret@sso.example/login#top", "//sso.example/login"] {
        assert_eq!(outcome(302, location), Outcome::unavailable("HTTP 302: redirected to /login"));
    }
    assert_eq!(outcome(303, "https://shop.example"), Outcome::reject("HTTP 303: redirected to /"));
}

#[test]
fn numbers_keep_every_digit() {
    let (id, amount): (u64, f64) =
        testing::message("[18446744073709551615, 90071992547409.93]").json().unwrap();
    assert_eq!(sql::Value::from(id), sql::Value::Decimal("18446744073709551615".into()));
    assert_eq!(amount, "90071992547409.93".parse::<f64>().unwrap());
}

#[test]
fn sql_records_statements_and_gives_the_tests_answers() {
    testing::sql::on_query(|statement| Ok(testing::sql::rows(["id"], [[statement.params[0].clone()]])));
    assert_eq!(sql::query("SELECT $1", &[7.into()]).unwrap().rows, [[sql::Value::Integer(7)]]);
    assert!(matches!(sql::execute("DELETE FROM t", &[]), Err(sql::Error::Denied(_))));
    assert_eq!(testing::sql::statements()[1].text, "DELETE FROM t");
}

#[test]
fn kv_values_expire_as_the_plugin_sleeps() {
    kv::set("brief", b"1", MINUTE).unwrap();
    kv::set("lasting", b"2", None).unwrap();
    assert_eq!(kv::get("brief"), Ok(Some(b"1".to_vec())));
    weir_sdk::sleep(MINUTE);
    assert_eq!((kv::get("brief"), kv::get("lasting")), (Ok(None), Ok(Some(b"2".to_vec()))));
    testing::kv::fail_with(kv::Error::Unavailable("down".into()));
    assert_eq!(kv::delete("lasting").unwrap_err().outcome(), Outcome::unavailable("down"));
}

#[test]
fn log_lines_and_samples_are_kept() {
    log::warn("careful");
    metrics::add("orders", 1, &[("currency", "EUR")]);
    metrics::add("orders", 2, &[("currency", "USD")]);
    metrics::observe("amount", 19.9, &[]);
    assert_eq!(testing::log::lines(), [(testing::log::Level::Warn, "careful".to_owned())]);
    assert_eq!(testing::metrics::counter("orders", &[]), 3.0);
    assert_eq!(testing::metrics::counter("orders", &[("currency", "USD")]), 2.0);
    assert_eq!(testing::metrics::observations("amount", &[]), [19.9]);
}

#[test]
fn messages_differ_in_id_and_are_as_late_as_asked() {
    let (first, second) = (testing::message("a"), testing::message("a").late_by(MINUTE));
    assert_ne!(first.id, second.id);
    let pressure = testing::pressure().with_level(Level::Red);
    assert_eq!((pressure.lateness(&first), pressure.lateness(&second)), (Duration::ZERO, MINUTE));
}
