use std::time::Duration;

use weir_insight::alerts::Kind;

use super::{MINIMAL, Site};

#[test]
fn a_url_alone_turns_every_alert_on_and_stays_hidden() {
    assert_eq!(Site::new().with("[alerts]").alerts, None);
    let config = Site::new().variable("WEIR_ALERTS__URL", "https://chat.test/hunter2").with("");
    assert!(!format!("{config:?}").contains("hunter2"));
    let rules = config.alerts.unwrap().rules;
    assert_eq!((rules.kinds.len(), rules.interval), (5, Duration::from_secs(300)));

    let lines = "[alerts]\nurl = { file = \"hook\" }\non = [\"Breaker\", \"sla\", \"breaker\"]";
    let alerts = Site::new().file("hook", "https://chat.test/x?y\r\n").with(lines).alerts.unwrap();
    assert_eq!(
        (&*alerts.url.0, alerts.rules.kinds),
        ("https://chat.test/x?y", vec![Kind::Sla, Kind::Breaker])
    );
}

#[test]
fn a_refusal_names_the_key_and_quotes_no_secret() {
    for (lines, says) in [
        ("interval = \"1m\"", "alerts.url: is missing"),
        ("url = \"chat.test/hunter2\"", "alerts.url: expected an http://"),
        ("url = \"http://a\"\non = [\"dead_letters\"]", "did you mean `dead-letters`?"),
        ("url = \"http://a\"\non = []", "alerts.on: is empty"),
        (
            "url = \"http://a\"\nheaders.Token = \"hunter2\\nx\"",
            "alerts.headers.Token: the value has a line break",
        ),
    ] {
        let refusal = Site::new().refusal(format!("{MINIMAL}[alerts]\n{lines}\n"));
        assert!(refusal.contains(says) && !refusal.contains("hunter2"), "{refusal}");
    }
}
