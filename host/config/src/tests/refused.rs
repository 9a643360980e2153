use super::{MINIMAL, Site};

/// Each case is lines to add after line 5, then how the refusal begins, then a part of its mend.
#[track_caller]
fn assert_refused(cases: &[(&str, &str, &str)]) {
    for (lines, place, mend) in cases {
        let refusal = Site::new().refusal(format!("{MINIMAL}{lines}\n")).replace("pipelines.orders.", "");
        assert!(
            refusal.starts_with(&format!("weir.toml:{place}")) && refusal.contains(mend),
            "{lines}: {refusal}"
        );
        assert!(!refusal.contains("hunter2") && !refusal.contains(char::is_control), "{refusal}");
    }
}

#[test]
fn an_unknown_key_gets_its_line_and_the_nearest_known_one() {
    assert_refused(&[
        ("\nconcurency = 4", "7: concurency: unknown key", "did you mean `concurrency`?"),
        ("retry = { max-backoff = \"1s\" }", "6: retry.max-backoff:", "`max_backoff`?"),
        ("[brokers]", "6: brokers:", "`broker`?"),
        (
            "allow.http = [\n\"http://a\",\n{ url = \"http://b\", header = 1 }]",
            "8: allow.http.1.header:",
            "`headers`?",
        ),
        ("zzz = 1", "6: zzz: unknown key", "use one of: topics, topic_pattern"),
        ("data_dir = \"d\"", "6: data_dir:", "move it above"),
        ("\"\\u001b[2J\" = 1", "6: \\u{1b}[2J:", "unknown key"),
    ]);
}

#[test]
fn a_wrong_value_gets_the_form_and_range_that_would_do() {
    assert_refused(&[
        ("timeout = 30", "6: timeout:", "with its unit"),
        ("timeout = \"0s\"", "6: timeout:", "from 1ms to 1d"),
        ("timeout = \"99999999999999999999999h\"", "6: timeout:", "such as \"30s\""),
        ("timeout = 30s", "6:13: not valid TOML", "straight quotes"),
        ("memory = 64", "6: memory:", "from 1.0 MiB to 4.0 GiB"),
        ("memory = \"lots\"", "6: memory:", "\"64MiB\""),
        ("concurrency = 0", "6: concurrency:", "from 1 to 10000"),
        ("concurrency = -1.5", "6: concurrency:", "whole number"),
        ("ordering = \"keys\"", "6: ordering:", "did you mean `key`?"),
        ("retry = 5", "6: retry:", "attempts, backoff"),
        ("retry = { backoff = \"2s\", max_backoff = \"1s\" }", "6: retry.max_backoff:", "below backoff (2s)"),
        ("retry.topics = [\"1m\"]", "6: retry.topics:", "allow.reorder = true"),
        ("retry.topics = [\"1m\", \"60s\"]", "6: retry.topics.1:", "shortest first"),
        ("batch = { linger = \"1s\" }", "6: batch.max:", "max = 500"),
        ("idempotency.keep = \"1d\"", "6: idempotency.id:", "header:message-id"),
        ("idempotency.id = \"uuid\"", "6: idempotency.id:", "position"),
        ("allow.publish = [\"a b\"]", "6: allow.publish.0:", "letters, digits"),
        ("allow.http = [\"shop.test:80\"]", "6: allow.http.0:", "http:// or https://"),
        ("allow.http = [\"https://*.shop.test\"]", "6: allow.http.0:", "no wildcards"),
        ("allow.sql = { url = \"mysql://db\", pool_min = 101 }", "6: allow.sql.pool_min:", "pool_max (100)"),
        ("group = \"my group\"", "3: side_topics.prefix:", "set a prefix"),
        ("[admin]\nlisten = \"9470\"", "7: admin.listen:", "127.0.0.1:9470"),
    ]);
}

#[test]
fn no_refusal_quotes_a_secret() {
    assert_refused(&[
        ("[store]\nurl = \"postgres://w:hunter2@db", "7:", "not valid TOML"),
        ("[store]\nurl = \"mysql://w:hunter2@db\"", "7: store.url:", "postgres://"),
        ("[store]\nurl = { env = \"hunter2\" }", "7: store.url:", "is not set"),
        ("[store]\nurl = { env = \"STORE_URL\" }", "7: store.url:", "STORE_URL is not set"),
        ("[store]\nurl = { file = \"gone\" }", "7: store.url:", "cannot read gone"),
        (
            "[broker.properties]\na = 1\nsasl.password = [\"hunter2\"]",
            "8: broker.properties.sasl.password:",
            "env",
        ),
        ("allow = \"hunter2\"", "6: allow:", "expected a table"),
        ("allow.http = \"http://u:hunter2@a\"", "6: allow.http:", "Authorization header"),
        ("allow.http = \"http://a?token=hunter2\"", "6: allow.http:", "remove the part"),
        (
            "allow.http = { url = \"http://a\", headers.X = \"hunter2\\n\" }",
            "6: allow.http.headers.X:",
            "line break",
        ),
        ("allow.http = { url = \"https://a\", key = \"hunter2\" }", "6: allow.http.key:", "cannot read"),
        ("allow.http = { url = \"https://a\", ca = \"h.wasm\" }", "6: allow.http.ca:", "no certificate"),
    ]);
}

#[test]
fn groups_and_side_topics_belong_to_one_pipeline() {
    let other = |line| format!("[pipelines.z]\ntopics = \"z\"\nhandler = \"h.wasm\"\n{line}");
    assert_refused(&[
        (&other("group = \"orders\""), "9: pipelines.z.group:", "its own `group`"),
        (&other("side_topics.prefix = \"orders\""), "9: pipelines.z.side_topics:", "pipeline `orders`"),
        (
            &other("side_topics.replay = \"orders.retry.1m\""),
            "9: pipelines.z.side_topics:",
            "orders.retry.1m",
        ),
        (&other("allow.publish = \"orders.replay\""), "9: pipelines.z.allow.publish:", "only Weir may write"),
        ("allow.publish = [\"orders.dlq\"]", "6: allow.publish:", "only Weir may write"),
        ("side_topics.dead_letters = \"orders\"", "4: topics:", "is a side topic"),
        ("side_topics.replay = \"orders.dlq\"", "6: side_topics.replay:", "rename it"),
    ]);
}

#[test]
fn a_plugin_comes_from_one_file_or_https_address() {
    let site = Site::new();
    for (handler, expected) in [
        (r#""http://plugins.test/h.wasm?secret""#, "handler: a plugin is fetched only from an https://"),
        (r#"{ url = "h.wasm" }"#, "handler.url: a plugin is fetched only from an https://"),
        (r#"{ path = "h.wasm", url = "https://plugins.test/" }"#, "handler: needs exactly one"),
        (r#"{ path = "h.wasm", sha256 = "abc" }"#, "handler.sha256: a plugin's digest is 64"),
        (r#"{ path = "h.wasm", sha = "abc" }"#, "did you mean `sha256`?"),
        (r#"{ path = "h.wasm", ca = "-----BEGIN CERTIFICATE-----" }"#, "handler.ca: has no effect"),
    ] {
        let refusal = site.refusal(MINIMAL.replace(r#""h.wasm""#, handler));
        assert!(refusal.contains(expected) && !refusal.contains("secret"), "{refusal}");
    }
}

#[test]
fn what_is_missing_is_named() {
    let site = Site::new();
    for (text, expected) in [
        (String::new(), "weir.toml: broker.servers: is missing"),
        ("broker.servers = \"a:1\"".to_owned(), "weir.toml: pipelines: there are none"),
        (MINIMAL.replace("[\"orders\"]", "[]"), "weir.toml:4: pipelines.orders.topics: is missing"),
        (MINIMAL.replace("h.wasm", "g.wasm"), "weir.toml:5: pipelines.orders.handler: cannot read g.wasm"),
        (MINIMAL.replace(":9092", ":90920"), "weir.toml:2: broker.servers: expected HOST:PORT"),
        (MINIMAL.replace(".orders]", "]"), "weir.toml:4: pipelines.topics: belongs to one pipeline"),
    ] {
        let refusal = site.refusal(text);
        assert!(refusal.starts_with(expected), "{refusal}");
    }
    assert!(site.open("other.toml").unwrap_err().0.contains("other.toml: no such file"));
    assert!(site.with("").pipeline("order").unwrap_err().0.ends_with("did you mean `orders`?"));
}

#[test]
fn a_file_that_is_no_configuration_is_refused_whole() {
    assert!(Site::new().refusal(b"[\0b\0").ends_with("save it as UTF-8"));
    assert!(Site::new().refusal(b"\n# caf\xe9\n").ends_with("line 2 is not UTF-8 text; save it as UTF-8"));
    assert!(Site::new().refusal("#".repeat(2 << 20)).contains("larger than 1 MiB"));
    assert!(Site::new().refusal(format!("a = {}", "[".repeat(100_000))).contains("not valid TOML"));
}

#[test]
fn a_fault_found_after_loading_can_still_name_its_line() {
    let orders = &Site::new().with("allow.publish = \"clean\"").pipelines["orders"];
    for (key, line) in [("topics", 4), ("allow.publish", 6), ("start", 3)] {
        assert!(orders.key(key).ends_with(&format!("weir.toml:{line}: pipelines.orders.{key}")), "{key}");
    }
}

#[test]
fn a_character_that_only_looks_right_is_named() {
    assert_refused(&[
        ("timeout =\u{a0}\"1s\"", "6:10:", "no-break space"),
        ("timeout = “1s”", "6:11:", "curly quote"),
        ("```", "6:1:", "Markdown fence"),
        ("group = \"C:\\weir\"", "6:", "single quotes"),
    ]);
    assert!(Site::new().refusal(MINIMAL.replace('\n', "\r")).contains("CR alone"));
}
