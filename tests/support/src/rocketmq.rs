//! One test's view of RocketMQ, through the least client that can send, pull and commit.

use std::{
    collections::BTreeMap,
    io::{self, BufReader, Read, Write},
    net::TcpStream,
    time::{Duration, SystemTime},
};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use hmac::{Hmac, Mac};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Broker, Config, DEADLINE, Record, broker::unique_prefix, eventually};

/// Where `cargo xtask up rocketmq` listens.
const SHARED_SERVERS: &str = "127.0.0.1:9876";
const PULL: u32 = 11;
const COMMITTED: u32 = 14;
const COMMIT: u32 = 15;
const CREATE_TOPIC: u32 = 17;
const END_OFFSET: u32 = 30;
const FIRST_OFFSET: u32 = 31;
const SEND_BACK: u32 = 36;
const ROUTE: u32 = 105;
const DELETE_TOPIC: u32 = 215;
const SEND: u32 = 310;
const SEND_BATCH: u32 = 320;
const CREATE_USER: u32 = 3001;
const CREATE_ACL: u32 = 3006;
const POP: u32 = 200_050;
const NOTHING_NEW: u64 = 19;
const NOT_FOUND: u64 = 22;
const SENT_TOGETHER: usize = 1000;
const SHARDING_KEY: &[u8] = b"__SHARDINGKEY";

pub struct Rocketmq {
    servers: String,
    prefix: String,
    broker: Mutex<RocketmqConnection>,
}

/// Connects again when its server has restarted.
pub struct RocketmqConnection {
    address: String,
    stream: Option<BufReader<TcpStream>>,
    /// A user and a password.
    login: Option<[String; 2]>,
}

struct Answer {
    header: Value,
    body: Vec<u8>,
}

impl Rocketmq {
    pub fn shared() -> Self {
        Self::at(SHARED_SERVERS)
    }

    pub fn at(servers: &str) -> Self {
        let broker = Mutex::new(RocketmqConnection::to_broker_of(servers));
        Self { servers: servers.to_owned(), prefix: unique_prefix(), broker }
    }

    /// Signs what this client sends. A host's configuration gets no login from it.
    pub fn logged_in(self, user: &str, password: &str) -> Self {
        self.broker.lock().login = Some([user, password].map(str::to_owned));
        self
    }

    /// Each right is an action and a resource, such as `("Sub", "Topic:orders")`.
    pub fn add_user(&self, name: &str, password: &str, rights: &[(&str, String)]) {
        let user = json!({ "username": name, "password": password, "userType": "Normal" });
        self.broker
            .lock()
            .call(CREATE_USER, json!({ "username": name }), user.to_string().as_bytes())
            .succeeded();
        let mut actions = BTreeMap::<_, Vec<_>>::new();
        rights.iter().for_each(|(action, resource)| actions.entry(resource).or_default().push(action));
        let entry =
            |(resource, actions)| json!({ "resource": resource, "actions": actions, "decision": "Allow" });
        let (subject, entries) = (format!("User:{name}"), Vec::from_iter(actions.into_iter().map(entry)));
        let acl = json!({ "subject": subject, "policies": [{ "policyType": "Custom", "entries": entries }] });
        self.broker
            .lock()
            .call(CREATE_ACL, json!({ "subject": subject }), acl.to_string().as_bytes())
            .succeeded();
    }

    /// On the broker, with the groups' offsets. The name server is not told.
    pub fn delete_topic(&self, topic: &str) {
        let answer = self.broker.lock().call(DELETE_TOPIC, json!({ "topic": topic }), &[]);
        // Its last step fails on a broker without the timer wheel, which would keep a core busy.
        if !answer.header["remark"].as_str().is_some_and(|remark| remark.contains("getTimerMessageStore")) {
            answer.succeeded();
        }
    }

    /// Of queue 0.
    pub fn first_offset(&self, topic: &str) -> u64 {
        self.offset(FIRST_OFFSET, json!({ "topic": topic, "queueId": 0 }))
    }

    /// Sends one message with the flags that name its compression. Returns its place in the broker's log.
    pub fn send_one(&self, topic: &str, queue: u64, flags: u32, record: &Record) -> u64 {
        let properties = String::from_utf8(properties(record)).expect("properties of text");
        let fields = json!({
            "a": "tests", "b": topic, "c": topic, "d": 1, "e": queue, "f": flags, "g": 1, "h": 0, "i": properties,
        });
        let answer = self.broker.lock().call(SEND, fields, record.payload.as_deref().unwrap_or_default());
        answer.succeeded();
        let id = answer.header["extFields"]["msgId"].as_str().expect("an id");
        u64::from_str_radix(&id[id.len() - 16..], 16).expect("an id that ends in the place")
    }

    /// Writes a message, and says whether the broker's replicas have confirmed it.
    pub fn is_confirmed(&self, topic: &str) -> bool {
        let fields = json!({ "a": "tests", "b": topic, "c": topic, "d": 1, "e": 0, "f": 0, "g": 1, "h": 0 });
        self.broker.lock().call(SEND, fields, b"probe").header["code"] == 0
    }

    /// As a push consumer does with a message that failed. The broker's delays begin with 1 s, 5 s and 10 s.
    pub fn send_back(&self, group: &str, place: u64, delay_level: u32) {
        let fields =
            json!({ "group": group, "offset": place, "delayLevel": delay_level, "maxReconsumeTimes": 16 });
        self.broker.lock().call(SEND_BACK, fields, &[]).succeeded();
    }

    /// Pops from queue 0 as a proxy does, and acknowledges nothing.
    pub fn pop(&self, group: &str, topic: &str, count: u32, invisible: Duration) {
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().expect("a clock").as_millis() as u64;
        let fields = json!({
            "consumerGroup": group, "topic": topic, "queueId": 0, "maxMsgNums": count, "initMode": 0,
            "invisibleTime": invisible.as_millis() as u64, "pollTime": 1000, "bornTime": now_ms,
        });
        self.broker.lock().call(POP, fields, &[]).succeeded();
    }

    pub fn commit(&self, group: &str, topic: &str, queue: u64, offset: u64) {
        self.broker.lock().commit(group, topic, queue, offset);
    }

    pub fn servers(&self) -> &str {
        &self.servers
    }

    /// Zero for a topic that does not exist.
    pub fn queues(&self, topic: &str) -> u64 {
        route(&self.servers, topic)["queueDatas"][0]["readQueueNums"].as_u64().unwrap_or(0)
    }

    /// The messages below the group's offsets, in this many queues.
    pub fn committed(&self, group: &str, topic: &str, queues: u64) -> u64 {
        let fields = |queue| json!({ "consumerGroup": group, "topic": topic, "queueId": queue, "setZeroIfNotFound": false });
        (0..queues).map(|queue| self.offset(COMMITTED, fields(queue))).sum()
    }

    fn offset(&self, code: u32, fields: Value) -> u64 {
        let answer = self.broker.lock().call(code, fields, &[]);
        if answer.header["code"] == NOT_FOUND { 0 } else { answer.number("offset") }
    }
}

impl Broker for Rocketmq {
    fn config(&self) -> Config {
        Config::new(&self.servers).with(json!({ "broker": { "kind": "rocketmq" } }))
    }

    fn name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn topic(&self, name: &str, partitions: i32) -> String {
        let topic = self.name(name);
        let fields = json!({
            "topic": topic, "defaultTopic": topic, "readQueueNums": partitions, "writeQueueNums": partitions,
            "perm": 6, "topicFilterType": "SINGLE_TAG", "order": false,
        });
        self.broker.lock().call(CREATE_TOPIC, fields, &[]).succeeded();
        eventually("the name server knows the topic", || self.queues(&topic) > 0);
        topic
    }

    fn send(&self, topic: &str, records: &mut dyn Iterator<Item = Record>) {
        let (queues, mut records) = (self.queues(topic), records.peekable());
        while records.peek().is_some() {
            let mut batches = BTreeMap::<u64, Vec<u8>>::new();
            for record in records.by_ref().take(SENT_TOGETHER) {
                let hash =
                    record.key.iter().flatten().fold(0, |hash, byte| (hash * 31 + u64::from(*byte)) % 65_521);
                let queue = record.partition.map_or(hash % queues, |partition| partition as u64);
                batches.entry(queue).or_default().extend(encode(&record));
            }
            for (queue, batch) in batches {
                let fields = json!({ "a": "tests", "b": topic, "c": topic, "d": 1, "e": queue, "f": 0, "g": 1, "h": 0, "m": true });
                self.broker.lock().call(SEND_BATCH, fields, &batch).succeeded();
            }
        }
    }

    fn count(&self, topic: &str) -> u64 {
        (0..self.queues(topic))
            .map(|queue| self.offset(END_OFFSET, json!({ "topic": topic, "queueId": queue })))
            .sum()
    }

    fn read(&self, topic: &str) -> Vec<Record> {
        let mut records = Vec::new();
        for queue in 0..self.queues(topic) {
            let mut offset = self.offset(FIRST_OFFSET, json!({ "topic": topic, "queueId": queue }));
            while self.broker.lock().pull(
                "TOOLS_CONSUMER",
                topic,
                queue,
                &mut offset,
                |payload, properties| {
                    records.push(decode(payload, properties));
                },
            ) {}
        }
        records
    }

    fn backlog(&self, group: &str, topic: &str) -> u64 {
        self.count(topic).saturating_sub(self.committed(group, topic, self.queues(topic)))
    }

    fn side_topic(&self, group: &str, ending: &str) -> String {
        format!("{group}_{}", ending.replace('.', "_"))
    }
}

impl RocketmqConnection {
    pub fn to_broker_of(servers: &str) -> Self {
        let mut address = None;
        eventually("a broker has registered", || {
            address = route(servers, "SELF_TEST_TOPIC")["brokerDatas"][0]["brokerAddrs"]["0"]
                .as_str()
                .map(str::to_owned);
            address.is_some()
        });
        Self { address: address.unwrap_or_default(), stream: None, login: None }
    }

    /// Hands over the payload and the properties of each message, and moves `offset` on. False at the queue's end.
    pub fn pull(
        &mut self,
        group: &str,
        topic: &str,
        queue: u64,
        offset: &mut u64,
        mut each: impl FnMut(&[u8], &[u8]),
    ) -> bool {
        const NAMES_ITS_TAGS: u32 = 4;
        // For a message that was born and stored on IPv4.
        const BODY_AT: usize = 84;
        let fields = json!({
            "consumerGroup": group, "topic": topic, "queueId": queue, "queueOffset": offset, "maxMsgNums": 1000,
            "sysFlag": NAMES_ITS_TAGS, "commitOffset": 0, "suspendTimeoutMillis": 0, "subscription": "*", "subVersion": 0,
        });
        let answer = self.call(PULL, fields, &[]);
        if answer.header["code"] == NOTHING_NEW {
            return false;
        }
        *offset = answer.number("nextBeginOffset");
        let mut rest = &answer.body[..];
        while !rest.is_empty() {
            rest = &rest[BODY_AT..];
            let [payload, _topic, properties] = [4, 1, 2].map(|width| counted(&mut rest, width));
            each(payload, properties);
        }
        true
    }

    pub fn commit(&mut self, group: &str, topic: &str, queue: u64, offset: u64) {
        let fields =
            json!({ "consumerGroup": group, "topic": topic, "queueId": queue, "commitOffset": offset });
        self.call(COMMIT, fields, &[]).succeeded();
    }

    fn call(&mut self, code: u32, fields: Value, body: &[u8]) -> Answer {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let mut fields: BTreeMap<&str, _> =
            fields.as_object().into_iter().flatten().map(|(name, value)| (&**name, text(value))).collect();
        if let Some([user, password]) = &self.login {
            fields.insert("AccessKey", user.clone());
            let mut signer = Hmac::<sha1::Sha1>::new_from_slice(password.as_bytes()).expect("any key");
            fields.values().map(String::as_bytes).chain([body]).for_each(|part| signer.update(part));
            fields.insert("Signature", STANDARD.encode(signer.finalize().into_bytes()));
        }
        let header = json!({ "code": code, "language": "OTHER", "version": 413, "opaque": 0, "flag": 0, "extFields": fields });
        let frame = with_length(4, &[&with_length(4, header.to_string().as_bytes()), body].concat());
        let answer = self.exchange(&frame).or_else(|_| self.exchange(&frame));
        let answer = answer.unwrap_or_else(|error| {
            panic!("RocketMQ at {} (`cargo xtask up rocketmq`): {error}", self.address)
        });
        let mut rest = &answer[..];
        Answer {
            header: serde_json::from_slice(counted(&mut rest, 4)).expect("a JSON header"),
            body: rest.to_vec(),
        }
    }

    fn exchange(&mut self, frame: &[u8]) -> io::Result<Vec<u8>> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => {
                let stream = TcpStream::connect(&self.address)?;
                stream.set_read_timeout(Some(DEADLINE))?;
                stream.set_nodelay(true)?;
                BufReader::new(stream)
            }
        };
        stream.get_mut().write_all(frame)?;
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        let mut answer = vec![0; u32::from_be_bytes(length) as usize];
        stream.read_exact(&mut answer)?;
        self.stream = Some(stream);
        Ok(answer)
    }
}

impl Answer {
    #[track_caller]
    fn succeeded(&self) {
        assert_eq!(self.header["code"], 0, "{}", self.header);
    }

    #[track_caller]
    fn number(&self, name: &str) -> u64 {
        self.succeeded();
        self.header["extFields"][name].as_str().and_then(|text| text.parse().ok()).expect(name)
    }
}

/// Null for a topic that does not exist.
fn route(servers: &str, topic: &str) -> Value {
    let mut names = RocketmqConnection { address: servers.to_owned(), stream: None, login: None };
    let answer = names.call(ROUTE, json!({ "topic": topic, "acceptStandardJsonOnly": true }), &[]);
    serde_json::from_slice(&answer.body).unwrap_or_default()
}

fn properties(record: &Record) -> Vec<u8> {
    let headers =
        record.headers.iter().map(|(name, value)| (&name[..], value.as_deref().unwrap_or_default()));
    let all = headers.chain(record.key.as_deref().map(|key| (SHARDING_KEY, key)));
    Vec::from_iter(all.flat_map(|(name, value)| [name, b"\x01", value, b"\x02"].concat()))
}

fn encode(record: &Record) -> Vec<u8> {
    let payload = with_length(4, record.payload.as_deref().unwrap_or_default());
    let rest = [&[0; 12][..], &payload, &with_length(2, &properties(record))].concat();
    [&(rest.len() as u32 + 4).to_be_bytes()[..], &rest].concat()
}

fn decode(payload: &[u8], properties: &[u8]) -> Record {
    let mut record = Record::new(payload);
    for property in properties.split(|byte| *byte == 2) {
        match property
            .iter()
            .position(|byte| *byte == 1)
            .map(|middle| (&property[..middle], &property[middle + 1..]))
        {
            Some((SHARDING_KEY, key)) => record.key = Some(key.to_vec()),
            Some((name, value)) => record = record.with_header(name, value),
            None => {}
        }
    }
    record
}

fn with_length(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes()[4 - width..], bytes].concat()
}

fn counted<'a>(rest: &mut &'a [u8], width: usize) -> &'a [u8] {
    let length = rest[..width].iter().fold(0, |length, byte| length << 8 | usize::from(*byte));
    let bytes;
    (bytes, *rest) = rest[width..].split_at(length);
    bytes
}
