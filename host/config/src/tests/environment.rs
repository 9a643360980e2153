use super::{MINIMAL, Site};

#[test]
fn variables_override_the_file_and_keep_its_spelling() {
    let site = Site::new()
        .variable("WEIR_DATA_DIR", "state")
        .variable("WEIR_BROKER__SERVERS", "[::1]:9092")
        .variable("WEIR_PIPELINES__EU_ORDERS__CONCURRENCY", "12")
        .variable("WEIR_PIPELINES__EU_ORDERS__TOPICS", "[\"a\", \"b\"]")
        .variable("WEIR_PIPELINES__EU_ORDERS__ALLOW__KV", "true");
    let config = site.load(MINIMAL.replace(".orders]", ".EU-orders]") + "concurrency = 3").unwrap();
    assert_eq!(config.data_dir, site.directory.path().join("state"));
    assert_eq!(config.broker_settings().servers, "[::1]:9092");
    let orders = &config.pipelines["EU-orders"];
    assert_eq!((orders.concurrency, orders.topics.join(" "), orders.allow.kv), (12, "a b".to_owned(), true));
}

#[test]
fn unrelated_variables_do_not_break_the_start() {
    let site = Site::new()
        .variable("WEIR_PORT", "tcp://10.0.0.1:9470")
        .variable("WEIR_ADMIN_PORT_9470_TCP", "tcp://10.0.0.1:9470")
        .variable("WEIR_LOG", "debug")
        .variable("WEIR_SHOP__TOKEN", "t")
        .variable("WEIR_ADMIN__LISTEN", "")
        .variable("WEIR_BROKER__PASSWORD", "p");
    let config = site.with("[broker.properties]\nsasl.password = { env = \"WEIR_BROKER__PASSWORD\" }");
    assert_eq!(config.broker_settings().properties["sasl.password"], "p");
    assert_eq!(config.log, Default::default());
}

#[test]
fn a_password_stays_the_text_that_it_is() {
    for password in ["007", "1e3", "true", "[1]", "{a", " x "] {
        let site = Site::new().variable("WEIR_BROKER__PROPERTIES__SASL_PASSWORD", password);
        let properties =
            site.with("[broker.properties]\nsasl.password = \"old\"").broker_settings().properties;
        assert_eq!(properties.into_values().collect::<Vec<_>>(), [password]);
    }
}

#[test]
fn a_setting_is_typed_by_its_text_unless_the_file_has_text_there() {
    let site = Site::new()
        .variable("WEIR_PIPELINES__ORDERS__SETTINGS__LIMIT", "5")
        .variable("WEIR_PIPELINES__ORDERS__SETTINGS__SHOPID", "42")
        .variable("WEIR_PIPELINES__ORDERS__SETTINGS__URL", "http://shop.test");
    let config = site.with("settings = { shopId = \"1\", kept = true }");
    let expected = serde_json::json!({ "limit": 5, "shopId": "42", "url": "http://shop.test", "kept": true });
    assert_eq!(config.pipelines["orders"].settings.0, expected);
}

#[test]
fn a_refusal_names_the_variable() {
    for (variable, value, problem) in [
        ("WEIR_BROKER__SERVRS", "a:1", "broker.servrs: unknown key; did you mean `servers`?"),
        ("WEIR_PIPELINES__ORDERS__TIMEOUT", "soon", "pipelines.orders.timeout: \"soon\" is not a duration"),
        ("WEIR_PIPELINES__ODRERS__TIMEOUT", "1s", "pipelines.odrers.handler: is missing"),
    ] {
        let refusal = Site::new().variable(variable, value).refusal(MINIMAL);
        assert!(refusal.starts_with(&format!("{variable}: {problem}")), "{refusal}");
    }
}
