//! What an operator does to a running host, all through the `weir` commands, and messages with a class.

use std::{fs, ops::Range};

use serde_json::{Value, json};
use weir_test_support::{Host, Record, eventually, plugin};

use crate::scene::{PIPELINE, Scene, number_of, numbered};

pub trait Operator {
    /// `weir VERB orders ARGS`, which must succeed. Gives its last line of JSON.
    fn order(&self, verb: &str, args: &[&str]) -> Value;
    /// The same, but it must fail. Gives what it said.
    fn refusal(&self, verb: &str, args: &[&str]) -> String;
    /// The pipeline's status on each live host.
    fn fleet(&self) -> Vec<Value>;
    fn journal(&self) -> Vec<Value>;

    /// The pipeline's status, where there is one host.
    fn status(&self) -> Value {
        let mut fleet = self.fleet();
        assert_eq!(fleet.len(), 1, "{fleet:#?}");
        fleet.remove(0)
    }

    fn counter(&self, name: &str) -> u64 {
        self.status()["counters"][name].as_u64().unwrap()
    }

    /// The journal's entries that hold dropped messages.
    fn drops(&self) -> Vec<Value> {
        self.journal().into_iter().filter(|entry| entry["dropped"] != 0).collect()
    }

    fn dropped(&self) -> u64 {
        self.drops().iter().map(|entry| entry["dropped"].as_u64().unwrap()).sum()
    }

    /// Replays every run of drops in the journal.
    fn make_good(&self) -> u64 {
        let replay = |entry: &Value| self.order("replay", &["--entry", &entry["id"].to_string()]);
        self.drops().iter().map(|entry| replay(entry)["replayed"].as_u64().unwrap()).sum()
    }
}

impl Operator for Host {
    #[track_caller]
    fn order(&self, verb: &str, args: &[&str]) -> Value {
        self.weir(&[&[verb, PIPELINE, "--json"], args].concat()).json_lines().pop().expect("an answer")
    }

    #[track_caller]
    fn refusal(&self, verb: &str, args: &[&str]) -> String {
        let output = self.weir(&[&[verb, PIPELINE], args].concat());
        assert!(matches!(output.code, Some(1 | 2)), "{verb} {args:?}: {output:#?}");
        output.text()
    }

    fn fleet(&self) -> Vec<Value> {
        let status = self.weir(&["status", "--json"]).json_lines().remove(0);
        let live = status["hosts"].as_array().unwrap().iter().filter(|host| host["live"] == true);
        let pipelines = live.flat_map(|host| host["pipelines"].as_array().unwrap());
        pipelines.filter(|pipeline| pipeline["name"] == PIPELINE).cloned().collect()
    }

    fn journal(&self) -> Vec<Value> {
        self.weir(&["journal", PIPELINE, "--limit", "10000", "--json"]).json_lines()
    }
}

impl Scene {
    /// The argument of `--set` that makes a plugin post to this path.
    pub fn url_setting(&self, path: &str) -> String {
        format!("url={}{path}", self.receiver.url())
    }

    /// Swaps in `webhook`, posting to this path.
    #[track_caller]
    pub fn swap_to(&self, host: &Host, path: &str, more: &[&str]) -> Value {
        let args = ["--handler", &plugin("webhook"), "--set", &self.url_setting(path)];
        host.order("swap", &[&args, more].concat())
    }

    /// Sends a message to each partition, and gives the one path at which they all arrive.
    #[track_caller]
    pub fn path_in_use(&self) -> String {
        let (probe, partitions) =
            (format!("probe-{}", fastrand::u64(..)), self.kafka.partitions(&self.topic));
        self.send((0..partitions).map(|partition| Record::new(probe.clone()).in_partition(partition)));
        eventually("the probes arrive", || self.receiver.times_seen(&probe) >= partitions as u32);
        let probes = self.receiver.requests().into_iter().filter(|request| request.body == probe);
        let mut paths: Vec<_> = probes.map(|request| request.path).collect();
        paths.dedup();
        assert_eq!(paths.len(), 1, "{paths:?}");
        paths.remove(0)
    }

    /// The [`numbered`] messages accepted at this path, in the order of their answers.
    pub fn numbers_at(&self, path: &str) -> Vec<u32> {
        let requests = self.receiver.accepted().into_iter().filter(|request| request.path == path);
        requests.map(|request| number_of(&request.body)).collect()
    }

    #[track_caller]
    pub fn await_accepted(&self, count: usize) {
        eventually(&format!("{count} are accepted"), || self.receiver.accepted_count() >= count);
    }
}

/// The plugins of one role in a pipeline's status: two while there is a canary.
pub fn plugins<'a>(status: &'a Value, role: &str) -> Vec<&'a Value> {
    status["plugins"].as_array().unwrap().iter().filter(|plugin| plugin["role"] == role).collect()
}

/// The priority rule for [`classed`] messages.
pub fn by_header() -> Value {
    json!({ "from": "header:priority", "default": "normal" })
}

/// [`numbered`] messages, each with its class in a header.
pub fn classed(
    numbers: Range<u32>,
    keys: u32,
    class: fn(u32) -> &'static str,
) -> impl Iterator<Item = Record> {
    numbers
        .clone()
        .zip(numbered(numbers, keys))
        .map(move |(n, record)| record.with_header("priority", class(n)))
}

/// A copy of a plugin with a digest of its own, as a new release has. Gives its path.
pub fn release(host: &Host, name: &str, version: u8) -> String {
    let mut bytes = fs::read(plugin(name)).unwrap();
    let custom_section = [0, 3, 1, b'v', version];
    bytes.extend(custom_section);
    let path = host.dir().join(format!("{name}-{version}.wasm"));
    fs::write(&path, bytes).unwrap();
    path.display().to_string()
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    assert!(text.to_lowercase().contains(words), "{text:?} does not say {words:?}");
}
