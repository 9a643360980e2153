//! TLS, logins and rights, and what is said when they fail.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
};

use weir_brokers::{BrokerError, SendError, Start};
use weir_services::{
    kafka::{self, PASSWORD, SASL_SERVERS, TLS_SERVERS, USER},
    process::free_ports,
};

use crate::{
    member::Member,
    stage::{Properties, Stage, connect},
};

/// Unsigned, with the claims `{"sub":"weir","exp":4102444800}`.
const TOKEN: &str = "eyJhbGciOiJub25lIn0.eyJzdWIiOiJ3ZWlyIiwiZXhwIjo0MTAyNDQ0ODAwfQ.";

fn trusting(servers: &str, protocol: &str, more: Properties) -> std::sync::Arc<dyn weir_brokers::Broker> {
    let ca = kafka::ca_file().unwrap().display().to_string();
    connect(servers, &[&[("security.protocol", protocol), ("ssl.ca.location", &ca)], more].concat())
}

fn login<'a>(mechanism: &'a str, password: &'a str) -> [(&'a str, &'a str); 3] {
    [("sasl.mechanism", mechanism), ("sasl.username", USER), ("sasl.password", password)]
}

async fn writes_and_reads(servers: &str, protocol: &str, properties: Properties<'_>) {
    let stage = Stage::new(1).await;
    let broker = trusting(servers, protocol, properties);
    broker.sink().unwrap().send(&[stage.record("safe")]).await.remove(0).unwrap();
    assert_eq!(Member::subscribe(&*broker, stage.subscription(Start::Earliest)).reads(1).await, ["safe"]);
}

#[tokio::test]
async fn tls_works() {
    writes_and_reads(TLS_SERVERS, "ssl", &[]).await;
}

#[tokio::test]
async fn plain_and_scram_logins_work() {
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        writes_and_reads(SASL_SERVERS, "sasl_ssl", &login(mechanism, PASSWORD)).await;
    }
}

#[tokio::test]
async fn oauthbearer_works_with_a_token_from_an_identity_provider() {
    let provider = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/token", provider.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in provider.incoming().flatten() {
            let mut request = BufReader::new(&stream);
            let head = request.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let lengths =
                head.filter_map(|line| line.strip_prefix("Content-Length: ")?.parse::<usize>().ok());
            let mut form = vec![0; lengths.sum()];
            let _ = request.read_exact(&mut form);
            let body = format!(r#"{{"access_token":"{TOKEN}"}}"#);
            let _ = write!(stream, "HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n{body}");
        }
    });
    let properties = [
        ("sasl.mechanism", "OAUTHBEARER"),
        ("sasl.oauthbearer.method", "oidc"),
        ("sasl.oauthbearer.token.endpoint.url", &url),
        ("sasl.oauthbearer.client.id", USER),
        ("sasl.oauthbearer.client.secret", PASSWORD),
    ];
    writes_and_reads(SASL_SERVERS, "sasl_ssl", &properties).await;
}

#[tokio::test]
async fn a_wrong_password_is_said_plainly_and_not_shown() {
    let broker = trusting(SASL_SERVERS, "sasl_ssl", &login("SCRAM-SHA-256", "hunter2"));
    let error = broker.describe("any").await.unwrap_err();
    assert!(
        matches!(&error, BrokerError::Refused(why) if why.contains("login") && !why.contains("hunter2")),
        "{error}"
    );
}

#[tokio::test]
async fn an_unknown_certificate_is_said_plainly() {
    let error = connect(TLS_SERVERS, &[("security.protocol", "ssl")]).describe("any").await.unwrap_err();
    assert!(matches!(&error, BrokerError::Refused(why) if why.contains("TLS handshake")), "{error}");
}

#[tokio::test]
async fn an_unreachable_broker_is_said_plainly_by_every_call() {
    let [port] = free_ports().unwrap();
    let servers = format!("127.0.0.1:{port}");
    let broker = connect(&servers, &[("message.timeout.ms", "1000")]);
    let stage = Stage { servers, broker, topic: "any".into(), group: "any".into(), partitions: 1 };
    let expected = format!("cannot reach Kafka at {}", stage.servers);

    for error in [stage.broker.describe("any").await.unwrap_err(), stage.broker.topics().await.unwrap_err()] {
        assert!(matches!(&error, BrokerError::Unavailable(why) if why.starts_with(&expected)), "{error}");
    }
    let error = stage.broker.sink().unwrap().send(&[stage.record("")]).await.remove(0).unwrap_err();
    assert!(matches!(&error, SendError::Unavailable(why) if why.starts_with(&expected)), "{error}");
    let mut member = Member::join(&stage, &[]);
    member
        .until("it says so", |seen| seen.problem.as_ref().is_some_and(|why| why.starts_with(&expected)))
        .await;
}

#[tokio::test]
async fn reading_needs_only_read_and_a_missing_right_is_named() {
    let stage = Stage::new(1).await;
    stage.send(0..1).await;
    let grant = format!(
        "--bootstrap-server {} --add --allow-principal User:{USER} --operation Read --topic {} --group {}",
        stage.servers, stage.topic, stage.group
    );
    kafka::tool("org.apache.kafka.tools.AclCommand", grant.split(' ')).unwrap();

    let broker = trusting(SASL_SERVERS, "sasl_ssl", &login("PLAIN", PASSWORD));
    assert_eq!(broker.describe(&stage.topic).await.unwrap().unwrap().max_record_bytes, None);
    assert_eq!(Member::subscribe(&*broker, stage.subscription(Start::Earliest)).reads(1).await, ["0"]);
    let error = broker.sink().unwrap().send(&[stage.record("")]).await.remove(0).unwrap_err();
    assert!(matches!(&error, SendError::Unavailable(why) if why.contains("grant this user")), "{error}");
}
