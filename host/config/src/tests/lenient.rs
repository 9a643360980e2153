//! Loading for a command that needs only some of the secrets.

use super::{MINIMAL, Site};
use crate::{Config, environment::Environment, error::Result};

fn lenient(site: Site, text: &str) -> (Site, Result<Config>) {
    let site = site.file("weir.toml", text);
    let environment = Environment::from_iter(site.variables.clone());
    let config = Config::read(&site.directory.path().join("weir.toml"), environment, true);
    (site, config)
}

#[test]
fn a_secret_that_cannot_be_read_is_refused_only_where_it_is_required() {
    let orders = |key| vec!["pipelines", "orders", key];
    for (needed, lines) in [
        (orders("allow"), "allow.http = SECRET"),
        (orders("allow"), "allow.http = { url = \"http://a\", headers.Authorization = SECRET }"),
        (
            orders("allow"),
            "allow.http = { url = SECRET, ca = \"gone\", certificate = SECRET, key = \"gone\" }",
        ),
        (orders("allow"), "allow.sql = SECRET"),
        (orders("allow"), "allow.sql.url = SECRET"),
        (orders("policy"), "policy = { url = SECRET, ca = SECRET }"),
        (vec!["alerts"], "[alerts]\nurl = SECRET\nheaders.Token = SECRET"),
        (vec!["prometheus"], "downstream_load = \"up\"\n[prometheus]\nurl = SECRET"),
        (vec!["store"], "[store]\nurl = SECRET"),
        (vec!["admin", "token"], "[admin]\ntoken = SECRET\nread_token = SECRET"),
        (vec!["broker"], "[broker.properties]\nsasl.password = SECRET"),
    ] {
        for reference in ["{ env = \"UNSET\" }", "{ env = \"EMPTY\" }", "{ file = \"gone\" }"] {
            let text = format!("{MINIMAL}{}\n", lines.replace("SECRET", reference));
            let (site, config) = lenient(Site::new().variable("EMPTY", ""), &text);
            let config = config.unwrap();
            let count = lines.matches("SECRET").count() + lines.matches("gone").count();
            assert_eq!(config.unread_secrets().count(), count, "{text}");
            assert_eq!(config.require_secrets(&needed), Err(site.open("weir.toml").unwrap_err()), "{text}");
            assert_eq!(config.require_secrets(&orders("handler")), Ok(()), "{text}");
        }
    }
}

#[test]
fn the_servers_may_be_a_secret_that_cannot_be_read() {
    let (_, config) = lenient(Site::new(), &MINIMAL.replace("\"127.0.0.1:9092\"", "{ env = \"KAFKA\" }"));
    assert!(config.unwrap().require_secrets(&["broker"]).unwrap_err().0.contains("KAFKA is not set"));
}

#[test]
fn a_sql_grant_whose_url_cannot_be_read_still_turns_the_idempotency_log_on() {
    let (_, config) = lenient(Site::new(), &format!("{MINIMAL}allow.sql = {{ env = \"UNSET\" }}"));
    assert!(config.unwrap().pipelines["orders"].idempotency.is_some());
}

#[test]
fn every_other_mistake_is_still_refused() {
    for (lines, says) in [
        ("allow.sql = { url = { env = \"UNSET\" }, pool_max = 0 }", "pool_max: 0 is not"),
        ("allow.sql = { env = \"A\", file = \"b\" }", "needs exactly one"),
        ("allow.sql = { env = \"SET\" }", "expected a URL"),
        ("allow.http = { url = \"https://a\", key = \"gone\" }", "certificate: is missing"),
    ] {
        let (_, config) = lenient(Site::new().variable("SET", "db"), &format!("{MINIMAL}{lines}\n"));
        let refusal = config.unwrap_err().0;
        assert!(refusal.contains(says), "{refusal}");
    }
}
