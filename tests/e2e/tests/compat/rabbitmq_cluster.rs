//! On three nodes of RabbitMQ 4.2 with default settings, ownership and key order survive the loss of any node.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
    time::Duration,
};

use serde_json::json;
use weir_services::rabbitmq::Cluster;
use weir_test_support::{
    Broker, Host, Rabbitmq, Receiver, Record, Reply, Request, Signal, Switch, eventually, eventually_within,
    free_port, plugin,
};

const PIPELINE: &str = "orders";
const KEYS: u32 = 10;
/// The node that each test loses.
const DOOMED: usize = 0;
const SURVIVOR: usize = 2;
/// More than a host holds, so that the messages of the host before are among them.
const PROGRESS: usize = 300;
/// The other nodes give up on a silent one after about a minute.
const TAKEOVER: Duration = Duration::from_secs(150);

/// Each is rejected, and becomes a dead letter.
fn is_poison(number: u32) -> bool {
    number % 100 == 37
}

/// Each fails once, and comes back through the retry queue.
fn is_flaky(number: u32) -> bool {
    number % 100 == 71
}

struct Stage {
    receiver: Receiver,
    /// Until it is on, calls are slow enough for the backlog to outlast the faults.
    hurry: Switch,
    queues: Vec<String>,
    group: String,
    sent: u32,
    client: Rabbitmq,
    cluster: Cluster,
}

impl Stage {
    /// With one source queue for each of `leaders`, led by that node.
    fn new(leaders: &[usize]) -> Self {
        let cluster = Cluster::start(free_port).unwrap();
        let client_of = |node: usize| Rabbitmq::at(&cluster.nodes[node].url(), "quorum");
        let queues = Vec::from_iter(leaders.iter().map(|&node| client_of(node).topic("orders", 1)));
        for (queue, &leader) in queues.iter().zip(leaders) {
            assert_eq!(cluster.node_of_queue(queue).unwrap(), leader);
        }
        let (hurry, client) = (Switch::default(), client_of(SURVIVOR));
        let switch = hurry.clone();
        let receiver = Receiver::start(move |request| match number_of(request) {
            number if is_poison(number) => Reply::status(422),
            number if is_flaky(number) && request.earlier == 0 => Reply::status(500),
            _ => Reply::ok().after(Duration::from_millis(if switch.is_on() { 0 } else { 50 })),
        });
        Self { receiver, hurry, queues, group: client.name("workers"), sent: 0, client, cluster }
    }

    /// It knows these nodes, and posts to a path of its own.
    fn host(&self, path: &str, nodes: &[usize]) -> Host {
        let servers = Vec::from_iter(nodes.iter().map(|&node| self.cluster.nodes[node].url())).join(",");
        let keys = json!({
            "topics": self.queues,
            "group": self.group,
            "handler": plugin("webhook"),
            "settings": { "url": format!("{}{path}", self.receiver.url()) },
            "allow": { "http": [self.receiver.url()], "reorder": true },
            "retry": { "attempts": 1, "patience": "0s", "topics": ["1s"] },
            "window": { "messages": 250 },
        });
        Host::start(
            &self.client.config().with(json!({ "broker": { "servers": servers } })).pipeline(PIPELINE, keys),
        )
    }

    /// A key keeps to one queue.
    fn send(&mut self, count: u32) {
        let numbers: Range<u32> = self.sent..self.sent + count;
        for (index, queue) in self.queues.iter().enumerate() {
            let own = numbers.clone().filter(|number| (number % KEYS) as usize % self.queues.len() == index);
            self.client.send(
                queue,
                &mut own.map(|number| Record::keyed((number % KEYS).to_string(), number.to_string())),
            );
        }
        self.sent = numbers.end;
    }

    #[track_caller]
    fn await_progress_of(&self, path: &str) {
        let goal = self.receiver.requests_to(path) + PROGRESS;
        eventually_within(TAKEOVER, &format!("the host {path} consumes"), || {
            self.receiver.requests_to(path) >= goal
        });
    }

    /// The hosts make progress together.
    #[track_caller]
    fn await_progress(&self) {
        let goal = self.receiver.accepted_count() + PROGRESS;
        eventually_within(TAKEOVER, "a host consumes", || self.receiver.accepted_count() >= goal);
    }

    /// All that was sent is accepted in its key's order, or retried, or a dead letter, and then acknowledged.
    #[track_caller]
    fn finish(&self) {
        self.hurry.turn_on();
        let (poison, sound): (BTreeSet<_>, BTreeSet<_>) = (0..self.sent).partition(|&it| is_poison(it));
        let accepted = || self.receiver.accepted().iter().map(number_of).collect::<Vec<_>>();
        eventually("every sound message is accepted", || BTreeSet::from_iter(accepted()) == sound);
        let (mut seen, mut newest) = (BTreeSet::new(), HashMap::new());
        for number in accepted().into_iter().filter(|&number| !is_flaky(number) && seen.insert(number)) {
            let before = newest.insert(number % KEYS, number);
            assert!(before < Some(number), "{number} first came after {before:?}, of the same key");
        }
        for queue in &self.queues {
            eventually("all is acknowledged", || self.cluster.unfinished(queue).unwrap() == 0);
        }
        let letters = self.client.read(&self.client.side_topic(&self.group, "dlq"));
        assert_eq!(BTreeSet::from_iter(letters.iter().map(|letter| letter.text().parse().unwrap())), poison);
    }

    fn kill_node(&mut self) {
        self.cluster.nodes[DOOMED].stop(Signal::KILL).unwrap();
    }

    /// The first host owns the queue through the doomed node, and knows no other. It declared the side queues there.
    fn owner_and_standby(&mut self, backlog: u32) -> [Host; 2] {
        let owner = self.host("/owner", &[DOOMED]);
        self.send(backlog);
        self.await_progress_of("/owner");
        let standby = self.host("/standby", &[1, SURVIVOR, DOOMED]);
        let letters = self.client.side_topic(&self.group, "dlq");
        assert_eq!(self.cluster.node_of_queue(&letters).unwrap(), DOOMED);
        assert_eq!(self.receiver.requests_to("/standby"), 0);
        [owner, standby]
    }
}

fn number_of(request: &Request) -> u32 {
    request.body.parse().unwrap()
}

#[test]
fn another_host_takes_over_while_the_owners_node_is_dead() {
    let mut stage = Stage::new(&[1]);
    let _hosts = stage.owner_and_standby(3000);
    assert_eq!(stage.cluster.node_of_consumer(&stage.queues[0]).unwrap(), DOOMED);
    stage.kill_node();
    stage.await_progress_of("/standby");
    stage.finish();
}

/// When a node returns, the queue hands messages to the consumers that it had, until it learns that they are gone.
#[test]
fn keys_keep_their_order_when_the_last_owners_node_returns_during_a_backlog() {
    let mut stage = Stage::new(&[1]);
    let _hosts = stage.owner_and_standby(8000);
    stage.kill_node();
    stage.await_progress_of("/standby");
    stage.cluster.nodes[DOOMED].start().unwrap();
    stage.await_progress();
    stage.finish();
}

#[test]
fn a_host_takes_every_queue_after_the_node_on_which_the_hosts_were_counted_has_died() {
    let mut stage = Stage::new(&[1, SURVIVOR]);
    let mut founder = stage.host("/founder", &[DOOMED]);
    stage.send(4000);
    stage.await_progress_of("/founder");
    let (mut second, _third) = (stage.host("/second", &[1]), stage.host("/third", &[SURVIVOR]));
    founder.stop();
    eventually("each host has a queue", || {
        ["/second", "/third"].iter().all(|path| stage.receiver.requests_to(path) > 0)
    });
    stage.kill_node();
    second.kill();
    stage.await_progress_of("/third");
    stage.finish();
}

/// While it elects a leader, a queue is reported as empty and without consumers.
#[test]
fn keys_keep_their_order_when_the_leader_dies_and_when_the_owner_dies_with_the_next() {
    let mut stage = Stage::new(&[DOOMED]);
    let mut owner = stage.host("/owner", &[1]);
    stage.send(8000);
    stage.await_progress_of("/owner");
    let _standby = stage.host("/standby", &[SURVIVOR, 1, DOOMED]);
    stage.kill_node();
    stage.await_progress();
    stage.cluster.nodes[DOOMED].start().unwrap();

    let leader = stage.cluster.node_of_queue(&stage.queues[0]).unwrap();
    stage.client = Rabbitmq::at(&stage.cluster.nodes[DOOMED].url(), "quorum");
    stage.cluster.nodes[leader].stop(Signal::KILL).unwrap();
    owner.kill();
    stage.await_progress_of("/standby");
    stage.finish();
}

/// The owner keeps its connection, and its node goes on answering for the queues that it led.
#[test]
fn an_owner_whose_node_is_cut_off_gives_up_before_another_takes_over() {
    let mut stage = Stage::new(&[DOOMED]);
    let [owner, _standby] = stage.owner_and_standby(6000);
    stage.cluster.nodes[DOOMED].cut_off().unwrap();
    stage.await_progress_of("/standby");
    assert!(owner.log().contains("lost; what was not committed"), "the first host still owns the queue");
    stage.cluster.nodes[DOOMED].rejoin().unwrap();
    (0..3).for_each(|_| stage.await_progress());
    stage.finish();
}

/// The frozen node leads the queue too. The others keep the owner's messages from everyone until they give up on it.
#[test]
fn another_host_takes_over_in_order_while_the_owners_node_is_frozen() {
    let mut stage = Stage::new(&[DOOMED]);
    let _hosts = stage.owner_and_standby(6000);
    stage.cluster.nodes[DOOMED].signal(Signal::STOP).unwrap();
    stage.await_progress_of("/standby");
    stage.cluster.nodes[DOOMED].signal(Signal::CONT).unwrap();
    (0..3).for_each(|_| stage.await_progress());
    stage.finish();
}
