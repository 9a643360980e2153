//! The HTTP service that two of the pipelines post to, and the ways in which it fails as a whole.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;
use weir_test_support::{Receiver, Reply, Request};

use crate::{
    checker::Spell,
    evidence,
    faults::{FLOWING, await_growth},
    plan::HOSTS,
    stage::Pipeline,
    traffic::{BUSY_KEY, Message, Nature},
};

/// Each host's grant adds this header, with the host's number.
pub const HOST_HEADER: &str = "x-soak-host";
/// For the first of these seconds in each round, the busy key's orders are unavailable.
const STUCK_SECONDS: (u64, u64) = (15, 40);
const LOGIN: &str = "/login";

pub struct Downstream {
    pub receiver: Receiver,
    state: Arc<Mutex<State>>,
    /// Outages take turns, so that each is seen for its whole time.
    turn: Mutex<()>,
}

#[derive(Default)]
struct State {
    /// What every request is answered with.
    outage: Option<u16>,
    outages: u32,
    is_busy_key_healed: bool,
    starts: [u32; HOSTS],
    answers_in_outages: BTreeMap<u16, u64>,
    /// By pipeline, then by message.
    not_found: HashMap<String, HashMap<u32, HashSet<Spell>>>,
}

impl Downstream {
    pub fn start(seed: u64) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let (shared, began) = (state.clone(), Instant::now());
        let is_stuck = move || began.elapsed().as_secs() % STUCK_SECONDS.1 < STUCK_SECONDS.0;
        let receiver = Receiver::start(move |request| shared.lock().answer(seed, request, is_stuck()));
        Self { receiver, state, turn: Mutex::default() }
    }

    /// Answers everything with `status` until `meanwhile` returns. A 302 leads to a login page, which answers 200.
    pub fn fail(&self, status: u16, meanwhile: impl FnOnce()) {
        let _turn = self.turn.lock();
        await_growth(FLOWING, || self.receiver.accepted_count());
        self.state.lock().outages += 1;
        self.state.lock().outage = Some(status);
        await_growth(1, || self.receiver.refused_count());
        meanwhile();
        self.state.lock().outage = None;
    }

    pub fn heal_busy_key(&self) {
        self.state.lock().is_busy_key_healed = true;
    }

    pub fn note_start_of(&self, host: usize) {
        self.state.lock().starts[host] += 1;
    }

    /// By status.
    pub fn answers_in_outages(&self) -> BTreeMap<u16, u64> {
        self.state.lock().answers_in_outages.clone()
    }

    /// The messages that were answered 404, and when.
    pub fn not_found(&self, pipeline: &str) -> HashMap<u32, HashSet<Spell>> {
        self.state.lock().not_found.get(pipeline).cloned().unwrap_or_default()
    }
}

impl State {
    fn answer(&mut self, seed: u64, request: &Request, is_stuck: bool) -> Reply {
        if request.path == LOGIN {
            return Reply::ok().with_body("<form>Please sign in</form>");
        }
        let number = evidence::number_in(&request.body);
        let pipeline = if request.path.starts_with("/orders") { Pipeline::Orders } else { Pipeline::Mail };
        let message = Message::new(seed, pipeline, number);
        if let Some(status) = self.outage {
            *self.answers_in_outages.entry(status).or_default() += 1;
        }
        let reply = match (self.outage, message.nature) {
            (Some(302), _) => Reply::redirect(302, LOGIN),
            (Some(404), _) => {
                self.note_not_found(request, number);
                Reply::status(404)
            }
            (Some(status), _) => Reply::status(status),
            (None, _) if is_stuck && message.key == BUSY_KEY && !self.is_busy_key_healed => {
                Reply::status(503)
            }
            (None, Nature::Flaky) if request.earlier == 0 => Reply::status(500),
            (None, Nature::Poison) if evidence::is_marked_as_poison(&request.body) => Reply::status(500),
            (None, _) => Reply::ok(),
        };
        reply.after(message.takes)
    }

    fn note_not_found(&mut self, request: &Request, number: u32) {
        let host = request.headers[HOST_HEADER].to_str().ok().and_then(|host| host.parse().ok());
        let host: usize = host.expect("a host's number");
        let pipeline = request.path.split('/').nth(1).unwrap_or_default().to_owned();
        let spell = Spell { outage: self.outages, host, start: self.starts[host] };
        self.not_found.entry(pipeline).or_default().entry(number).or_default().insert(spell);
    }
}
