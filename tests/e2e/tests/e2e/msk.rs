//! What Weir says when it cannot make a token for Amazon MSK. The logins themselves are among the slow checks.

use std::{fs, net::TcpListener};

use serde_json::json;
use weir_test_support::{Config, Host, Receiver, Reply, free_address, plugin};

const KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "KEYID"), ("AWS_SECRET_ACCESS_KEY", "hush")];
const REGION: (&str, &str) = ("AWS_REGION", "eu-west-1");

fn config(servers: &str, protocol: &str) -> Config {
    Config::new(servers)
        .client_properties(json!({ "security.protocol": protocol, "sasl.mechanism": "AWS_MSK_IAM" }))
        .pipeline("orders", json!({ "topics": ["orders"], "handler": plugin("validate") }))
}

#[track_caller]
fn assert_refused(host: &Host, command: &[&str], words: &[&str]) {
    let output = host.weir(command);
    let text = output.text();
    assert!(output.code != Some(0) && words.iter().all(|word| text.contains(word)), "{words:?}: {output:#?}");
    assert!(!text.contains("hush"), "{text}");
}

#[test]
fn what_keeps_a_token_from_being_made_is_named_and_no_broker_is_called() {
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let servers = broker.local_addr().unwrap().to_string();
    let install = |variables: &[(&str, &str)]| Host::install_with(&config(&servers, "sasl_ssl"), variables);
    let list = ["dlq", "list", "orders"];

    let in_the_clear = Host::install_with(&config(&servers, "sasl_plaintext"), &[KEYS[0], KEYS[1], REGION]);
    assert_refused(&in_the_clear, &list, &["security.protocol", "sasl_ssl"]);
    assert_refused(&install(&KEYS), &["run"], &["needs an AWS region", "aws.region", "AWS_REGION"]);
    assert_refused(&install(&[REGION]), &["check"], &["found no AWS credentials", "instance metadata"]);

    let failing = Receiver::start(|_| Reply::status(500).with_body("hush"));
    for (url, cause) in [(failing.url(), "500"), (&format!("http://{}", free_address()), "refused")] {
        let host = install(&[REGION, ("AWS_CONTAINER_CREDENTIALS_FULL_URI", url)]);
        assert_refused(&host, &list, &["container's credential endpoint", cause]);
    }

    let host = install(&[REGION, ("RUST_LOG", "trace")]);
    for (profile, cause) in [
        ("credential_process = echo hush >&2; exit 3", "exit status: 3"),
        ("credential_process = echo hush", "could not parse"),
        ("hush", "could not parse profile file"),
    ] {
        fs::write(host.dir().join("aws-config"), format!("[default]\n{profile}\n")).unwrap();
        assert_refused(&host, &list, &["the AWS profile", cause]);
    }

    broker.set_nonblocking(true).unwrap();
    assert!(broker.accept().is_err(), "a client connected with no token");
}

#[test]
fn an_offline_check_asks_for_no_credentials() {
    let endpoint = Receiver::accepting();
    let variables = [REGION, ("AWS_CONTAINER_CREDENTIALS_FULL_URI", endpoint.url())];
    let output =
        Host::install_with(&config(&free_address(), "sasl_ssl"), &variables).weir(&["check", "--offline"]);
    assert_eq!((output.code, endpoint.requests().len()), (Some(0), 0), "{output:#?}");
}
