//! The IAM login of Amazon MSK, on a real broker that checks each signature. Every secret here holds "hush".

use std::{
    collections::BTreeSet,
    fs,
    sync::{Arc, Mutex},
    thread::sleep,
    time::{Duration, SystemTime},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use weir_services::kafka::{
    ca_file,
    msk::{Key, Msk, REGION, token_by_aws},
};
use weir_test_support::{Config, Group, Host, Kafka, Receiver, Record, Reply, eventually, plugin};

const MODULE: &str = "software.amazon.msk.auth.iam.IAMLoginModule required";
const ROLE: &str = "arn:aws:iam::111122223333:role/shop";
const SESSION: Duration = Duration::from_secs(4);
const SHORT_LIFE: Duration = Duration::from_secs(9);
const HOUR: Duration = Duration::from_secs(3600);

struct Stage {
    msk: Arc<Msk>,
    kafka: Kafka,
    topic: String,
    /// Rejects each body that ends in 0, the first time.
    receiver: Receiver,
    config: Config,
}

impl Stage {
    fn new() -> Self {
        let msk = Arc::new(Msk::start(SESSION).unwrap());
        let kafka = Kafka::at(&msk.plain_servers);
        let topic = kafka.topic("orders", 2);
        let receiver = Receiver::start(|request| {
            Reply::status(if request.body.ends_with('0') && request.earlier == 0 { 422 } else { 200 })
        });
        let properties = json!({
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "AWS_MSK_IAM",
            "sasl.jaas.config": format!("{MODULE};"),
            "sasl.client.callback.handler.class": "software.amazon.msk.auth.iam.IAMClientCallbackHandler",
            "ssl.ca.location": ca_file().unwrap(),
        });
        let pipeline = json!({
            "topics": [topic],
            "handler": plugin("webhook"),
            "settings": { "url": receiver.url() },
            "allow": { "http": [receiver.url()] },
        });
        let config = Config::new(&msk.iam_servers).client_properties(properties).pipeline("orders", pipeline);
        Self { msk, kafka, topic, receiver, config }
    }

    fn key(&self, id: &str, has_session: bool) -> Key {
        self.msk.issue(id, has_session, "shop", SystemTime::now() + HOUR).unwrap()
    }

    fn install(&self, properties: Value, variables: &[(&str, &str)]) -> Host {
        let variables = [&[("AWS_REGION", REGION)], variables].concat();
        Host::install_with(&self.config.clone().client_properties(properties), &variables)
    }

    fn group(&self) -> Group {
        self.kafka.group("orders", &self.topic)
    }

    /// Sends a message every 100 ms, and waits until all are finished.
    fn flow_for(&self, span: Duration) {
        let first = self.kafka.count(&self.topic);
        for number in (first..).take(span.as_millis() as usize / 100) {
            self.kafka.produce(&self.topic, [Record::keyed(number.to_string(), number.to_string())]);
            sleep(Duration::from_millis(100));
        }
        self.group().await_no_lag();
    }

    /// `weir check` must pass. Gives its last token.
    #[track_caller]
    fn check(&self, host: &Host, key_id: &str) -> String {
        let output = host.weir(&["check"]);
        assert_eq!(output.code, Some(0), "{output:#?}");
        self.assert_no_secret_in(&output.text());
        let login = self.msk.logins().unwrap().pop().unwrap();
        assert_eq!((&*login.verdict, &*key_id_of(&login.token)), ("accepted", key_id));
        login.token
    }

    #[track_caller]
    fn assert_refused(&self, host: &Host, words: &[&str]) {
        let output = host.weir(&["check"]);
        assert!(
            output.code == Some(1) && words.iter().all(|word| output.stderr.contains(word)),
            "{output:#?}"
        );
        self.assert_no_secret_in(&output.text());
    }

    #[track_caller]
    fn assert_no_secret_in(&self, text: &str) {
        let token_start = URL_SAFE_NO_PAD.encode("https://kafka.e");
        let leak =
            text.lines().find(|line| ["hush", "X-Amz-Sig", &token_start].iter().any(|it| line.contains(it)));
        assert_eq!(leak, None);
    }
}

fn variables(key: &Key) -> Vec<(&str, &str)> {
    let all = [
        ("AWS_ACCESS_KEY_ID", &*key.id),
        ("AWS_SECRET_ACCESS_KEY", &*key.secret),
        ("AWS_SESSION_TOKEN", &*key.session_token),
    ];
    all.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

fn write_profile(host: &Host, name: &str, key: &Key) {
    let profile =
        format!("[{name}]\naws_access_key_id = {}\naws_secret_access_key = {}\n", key.id, key.secret);
    fs::write(host.dir().join("aws-credentials"), profile).unwrap();
}

/// The URL's start and its parameters, as they are written, without the signer's name.
fn parts(token: &str) -> BTreeSet<String> {
    let url = String::from_utf8(URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
    url.split('&').filter(|part| !part.starts_with("User-Agent=")).map(str::to_owned).collect()
}

fn parameter(token: &str, start: &str) -> String {
    parts(token).iter().find_map(|part| part.strip_prefix(start)).unwrap().to_owned()
}

fn key_id_of(token: &str) -> String {
    parameter(token, "X-Amz-Credential=").split('%').next().unwrap().to_owned()
}

fn timestamp(time: SystemTime) -> String {
    jiff::Timestamp::try_from(time).unwrap().to_string()
}

fn problems(host: &Host) -> String {
    let status = host.weir(&["status", "--json"]).json_lines().remove(0);
    let problems = status["hosts"][0]["pipelines"][0]["problems"].as_array().unwrap();
    problems.iter().map(Value::to_string).collect()
}

/// Answers both of STS's ways to assume a role with this key, unless the role is another.
fn sts(key: Key) -> Receiver {
    Receiver::start(move |request| {
        let action = request.body.split('&').find_map(|pair| pair.strip_prefix("Action=")).unwrap();
        if !request.body.contains("role%2Fshop") {
            let error = "<Error><Code>AccessDenied</Code><Message>not this role</Message></Error>";
            return Reply::status(403).with_body(format!("<ErrorResponse>{error}</ErrorResponse>"));
        }
        let (Key { id, secret, session_token }, expiry) = (&key, timestamp(SystemTime::now() + HOUR));
        Reply::ok().with_body(format!(
            "<{action}Response><{action}Result><Credentials><AccessKeyId>{id}</AccessKeyId>\
             <SecretAccessKey>{secret}</SecretAccessKey><SessionToken>{session_token}</SessionToken>\
             <Expiration>{expiry}</Expiration></Credentials></{action}Result></{action}Response>"
        ))
    })
}

#[test]
fn each_source_of_credentials_logs_in_with_the_token_that_aws_would_make() {
    let stage = Stage::new();
    let (lasting, temporary) = (stage.key("LASTING", false), stage.key("TEMPORARY", true));
    for key in [&lasting, &temporary] {
        let token = stage.check(&stage.install(json!({}), &variables(key)), &key.id);
        assert_eq!(parts(&token), parts(&token_by_aws(key, &parameter(&token, "X-Amz-Date=")).unwrap()));
    }

    let wrong = Key { secret: "hush-wrong".into(), ..lasting.clone() };
    let host = stage.install(json!({}), &variables(&wrong));
    stage.assert_refused(
        &host,
        &["IAM login", "wrong_signature", "AWS_ACCESS_KEY_ID", "kafka-cluster:Connect"],
    );
    let host = stage.install(json!({ "aws.region": "us-east-2" }), &variables(&lasting));
    stage.assert_refused(&host, &["wrong_region", "us-east-2"]);

    // A profile that is named comes before the variables, and may hold the region.
    let named = json!({ "sasl.jaas.config": format!("{MODULE} awsProfileName=\"shop\";") });
    let host = Host::install_with(&stage.config.clone().client_properties(named), &variables(&wrong));
    let Key { id, secret, session_token } = &temporary;
    let keys =
        json!({ "Version": 1, "AccessKeyId": id, "SecretAccessKey": secret, "SessionToken": session_token });
    let profile = format!("[profile shop]\nregion = {REGION}\ncredential_process = echo '{keys}'\n");
    fs::write(host.dir().join("aws-config"), profile).unwrap();
    stage.check(&host, "TEMPORARY");

    let sts = sts(stage.key("ASSUMED", true));
    let at_sts = [("AWS_ENDPOINT_URL_STS", sts.url()), ("RUST_LOG", "trace")];
    let assuming = |role: &str| {
        let line =
            format!("{MODULE} awsRoleArn=\"{role}\" awsRoleExternalId=\"ours\" awsStsRegion=\"us-west-2\";");
        stage.install(
            json!({ "sasl.jaas.config": line, "debug": "all" }),
            &[&variables(&lasting), &at_sts[..]].concat(),
        )
    };
    stage.check(&assuming(ROLE), "ASSUMED");
    let request = sts.requests().pop().unwrap();
    let signer = request.headers["authorization"].to_str().unwrap();
    assert!(signer.contains("=LASTING/") && signer.contains("/us-west-2/sts/"), "{signer}");
    assert!(request.body.contains("&RoleSessionName=weir&ExternalId=ours"), "{request:?}");
    stage.assert_refused(&assuming("arn:aws:iam::111122223333:role/bank"), &["role/bank", "AccessDenied"]);

    let web_identity = [("AWS_ROLE_ARN", ROLE), ("AWS_WEB_IDENTITY_TOKEN_FILE", "web-token")];
    let host = stage.install(json!({}), &[web_identity, at_sts].concat());
    fs::write(host.dir().join("web-token"), "hush-web").unwrap();
    stage.check(&host, "ASSUMED");
    assert!(sts.requests().pop().unwrap().body.contains("&RoleSessionName=weir&WebIdentityToken=hush-web"));

    // A host waits for credentials that are not there yet, and follows a file whose key is replaced.
    let mut host = stage.install(json!({}), &[]);
    host.run();
    host.await_warning(&["found no AWS credentials", "trying again"]);
    write_profile(&host, "default", &lasting);
    host.await_ready();
    stage.flow_for(Duration::from_secs(1));
    let members = stage.group().members();
    write_profile(&host, "default", &stage.key("SECOND", false));
    stage.msk.revoke(&lasting).unwrap();
    stage.flow_for(2 * SESSION);
    assert_eq!(key_id_of(&stage.msk.logins().unwrap().pop().unwrap().token), "SECOND");
    assert_eq!(stage.group().members(), members);
    eventually("no problem is left", || problems(&host).is_empty());
    stage.assert_no_secret_in(&host.log());
}

#[derive(Clone, Copy, PartialEq)]
enum Endpoint {
    Steady,
    /// As with EKS Pod Identity, each key is of a session with a new name.
    Renaming,
    Down,
}

#[test]
fn a_host_stays_in_its_group_while_its_credentials_expire_and_are_replaced() {
    let stage = Stage::new();
    let mode = Arc::new(Mutex::new(Endpoint::Steady));
    let (msk, seen) = (stage.msk.clone(), mode.clone());
    let endpoint = Receiver::start(move |request| {
        let (id, expiry) = (format!("KEY{}", request.earlier), SystemTime::now() + SHORT_LIFE);
        let principal = match *seen.lock().unwrap() {
            Endpoint::Steady => "shop",
            Endpoint::Renaming => &id,
            Endpoint::Down => return Reply::status(503),
        };
        let key = msk.issue(&id, true, principal, expiry).unwrap();
        let keys = json!({
            "AccessKeyId": id, "SecretAccessKey": key.secret, "Token": key.session_token, "Expiration": timestamp(expiry),
        });
        Reply::ok().with_body(keys.to_string())
    });
    let mut host = stage.install(json!({}), &[("AWS_CONTAINER_CREDENTIALS_FULL_URI", endpoint.url())]);
    host.run();
    host.await_ready();
    stage.flow_for(Duration::from_secs(1));
    let members = stage.group().members();
    assert_eq!(members.len(), 1);

    stage.flow_for(2 * SHORT_LIFE);
    let logins = stage.msk.logins().unwrap();
    assert!(logins.iter().all(|login| login.verdict == "accepted"));
    assert!(BTreeSet::from_iter(logins.iter().map(|login| key_id_of(&login.token))).len() >= 4);
    let log = host.log();
    assert!(!log.contains("Kafka at") && !log.contains("AWS"), "{log}");

    *mode.lock().unwrap() = Endpoint::Renaming;
    stage.flow_for(3 * SESSION);
    assert!(stage.msk.log().unwrap().contains("Cannot change principals"));
    *mode.lock().unwrap() = Endpoint::Steady;
    stage.flow_for(2 * SESSION);
    eventually("no problem is left", || problems(&host).is_empty());
    assert_eq!(stage.group().members(), members);

    *mode.lock().unwrap() = Endpoint::Down;
    host.await_warning(&["container's credential endpoint", "503", "stay in use"]);
    eventually("the status names the cause", || problems(&host).contains("container's credential endpoint"));
    stage.assert_no_secret_in(&problems(&host));
    *mode.lock().unwrap() = Endpoint::Steady;
    stage.flow_for(Duration::from_secs(1));
    eventually("no problem is left", || problems(&host).is_empty());

    let sent = stage.kafka.count(&stage.topic);
    let dead = sent.div_ceil(10);
    assert_eq!(host.weir(&["dlq", "list", "orders", "--json"]).json_lines().len() as u64, dead);
    assert_eq!(
        host.weir(&["dlq", "replay", "orders", "--json"]).json_lines().pop().unwrap()["replayed"],
        dead
    );
    eventually("every message has arrived", || {
        BTreeSet::from_iter(stage.receiver.accepted_bodies()).len() as u64 == sent
    });
    host.stop();
    stage.assert_no_secret_in(&host.log());
}
