//! The registry, patterns, filters, built-in plugins, OAuth2 and secrets in settings.

use serde_json::json;

use super::{MINIMAL, Site};

fn with_pattern(pattern: &str) -> String {
    MINIMAL.replace("topics = [\"orders\"]", &format!("topic_pattern = '{pattern}'"))
}

#[test]
fn a_pattern_matches_whole_names_and_nothing_that_weir_writes() {
    let more = "allow.publish = 'copies'\nside_topics.dead_letters = 'failed'\n\
                [pipelines.audit]\ntopics = 'a'\nhandler = 'builtin:push'\n";
    let names = "shop shop2 a copies failed failed.replayed orders.replay orders.retry.1m30s orders.deferred.normal \
                 audit.dlq __consumer_offsets far.dlq far.replay far.retry.5s spring.dlq";
    let names = Vec::from_iter(names.split(' ').map(str::to_owned));
    let selected = |pattern| {
        let config = Site::new().load(with_pattern(pattern) + more).unwrap();
        config.pipelines["orders"].topic_pattern.as_ref().unwrap().select(&names).join(" ")
    };
    assert_eq!(selected(".*"), "a shop shop2 spring.dlq");
    assert_eq!(selected("shop|a"), "a shop");
}

#[test]
fn a_setting_may_name_a_secret_at_any_depth_and_debug_hides_it() {
    let site = Site::new().variable("KEY", "hush-1").file("key", "hush-2\r\n");
    let config = site.with(
        "settings = { a = { env = 'KEY' }, b.c = [{ file = 'key' }], d = { env = 'x', e = 1 }, env = 'y' }",
    );
    let expected =
        json!({ "a": "hush-1", "b": { "c": ["hush-2"] }, "d": { "env": "x", "e": 1 }, "env": "y" });
    assert_eq!(config.pipelines["orders"].settings.0, expected);
    assert!(!format!("{config:?}").contains("hush"));
}

#[test]
fn each_mistake_is_refused_with_its_cause() {
    let grant = |keys: &str| format!("{MINIMAL}allow.http = [{{ url = 'https://shop', {keys} }}]");
    let oauth2 = "oauth2 = { token_url = 'https://login', client_id = 'weir', client_secret = 'hush' }";
    let registry = |keys: &str| format!("{MINIMAL}[schema_registry]\n{keys}");
    for (text, words) in [
        (with_pattern("*.orders"), "topic_pattern: is not a regular expression (repetition"),
        (with_pattern("a)|(b"), "topic_pattern: is not a regular expression"),
        (format!("{MINIMAL}topic_pattern = 'a'"), "cannot go with `topics`"),
        (
            with_pattern("a").replace("servers = \"", "kind = 'rabbitmq'\nservers = \"amqp://"),
            "does not list its queues",
        ),
        (format!("{MINIMAL}filter = {{ only = 'a', tombstones = false }}"), "filter.from: is missing"),
        (format!("{MINIMAL}filter = {{ from = 'key' }}"), "filter.only: is missing"),
        (format!("{MINIMAL}filter = {{ from = 'key', only = [] }}"), "filter.only: is empty"),
        (format!("{MINIMAL}filter = {{ from = 'key', only = '*.paid' }}"), "`*` can only end a value"),
        (MINIMAL.replace("h.wasm", "builtin:puhs"), "the built-in plugins are builtin:push"),
        (
            format!("{MINIMAL}settings.key = {{ env = 'NONE' }}"),
            "settings.key: the environment variable NONE is not set",
        ),
        (grant("oauth2 = { token_url = 'https://login', client_id = 'weir' }"), "client_secret: is missing"),
        (grant(&format!("{oauth2}, headers.Authorization = 'hush'")), "sets the Authorization header"),
        (grant("proxy = 'socks5://user:hush@proxy'"), "proxy: expected a URL"),
        (registry("username = 'weir'"), "schema_registry.url: is missing"),
        (registry("url = 'registry:8081'"), "expected an http://"),
        (registry("url = 'http://a:8081,http://b:8081'"), "schema_registry.url"),
        (registry("url = 'http://registry'\npassword = 'hush'"), "username: is missing"),
    ] {
        let refusal = Site::new().refusal(&text);
        assert!(refusal.contains(words) && !refusal.contains("hush"), "{refusal}");
    }
}
