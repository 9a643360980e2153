//! One test's view of RocketMQ, through the least client that can send, pull and commit.

use std::{
    collections::BTreeMap,
    io::{self, BufReader, Read, Write},
    net::TcpStream,
};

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
const ROUTE: u32 = 105;
const SEND_BATCH: u32 = 320;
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
            let mut offset = 0;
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
        Self { address: address.unwrap_or_default(), stream: None }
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
        let fields: BTreeMap<_, _> =
            fields.as_object().into_iter().flatten().map(|(name, value)| (name, text(value))).collect();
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
    let mut names = RocketmqConnection { address: servers.to_owned(), stream: None };
    let answer = names.call(ROUTE, json!({ "topic": topic, "acceptStandardJsonOnly": true }), &[]);
    serde_json::from_slice(&answer.body).unwrap_or_default()
}

fn encode(record: &Record) -> Vec<u8> {
    let headers =
        record.headers.iter().map(|(name, value)| (&name[..], value.as_deref().unwrap_or_default()));
    let all = headers.chain(record.key.as_deref().map(|key| (SHARDING_KEY, key)));
    let properties = Vec::from_iter(all.flat_map(|(name, value)| [name, b"\x01", value, b"\x02"].concat()));
    let payload = with_length(4, record.payload.as_deref().unwrap_or_default());
    let rest = [&[0; 12][..], &payload, &with_length(2, &properties)].concat();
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
