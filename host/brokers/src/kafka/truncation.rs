//! Finds where a log has parted from what was read of it, as after an unclean election.
//!
//! librdkafka can ask a leader where an epoch ended, but tells the answer only by reading on from there.
//! So a client of its own is sent to the position, and the first thing that it brings shows where it landed.

use std::{
    collections::HashMap,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use weir_core::{Checkpoint, Offset};

use super::{
    clients::Clients,
    fault::{Code, Fault},
    logs::Log,
    native::{Fetcher, Item, Partition, Position},
};

/// How long a fetch waits, and how long that is tried. The end of a log shows only when the wait is over,
/// but a read from tiered storage may need a long one.
const TRIES: [(Duration, Duration); 3] = [
    (Duration::from_millis(10), Duration::from_secs(3)),
    (Duration::from_secs(4), Duration::from_secs(7)),
    (Duration::from_secs(15), Duration::from_secs(18)),
];
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// For each partition that is being read, the position that is in doubt, if any is.
pub type Doubts = HashMap<Partition, Option<Position>>;

/// Blocks, and sets each log's `cut`. A partition that is not in `doubts` is checked against its commit.
pub fn find_cuts(
    clients: &Clients,
    partitions: &[Partition],
    logs: &mut [Result<Log, Fault>],
    doubts: &Doubts,
) {
    let doubted = partitions.iter().zip(&*logs).filter_map(|(partition, log)| {
        let log = log.as_ref().ok()?;
        let position = doubts.get(partition).copied().unwrap_or_else(|| doubted_commit(log))?;
        (position.offset > log.first).then(|| (partition.clone(), position))
    });
    let doubted: HashMap<_, _> = doubted.collect();
    let mut landings = HashMap::new();
    for (wait, patience) in TRIES {
        let open = doubted.iter().filter(|(partition, _)| !landings.contains_key(*partition));
        let open: HashMap<_, _> = open.collect();
        if !open.is_empty() {
            landings.extend(land(clients, open, wait, patience));
        }
    }
    for (partition, answer) in partitions.iter().zip(logs) {
        let (Some(position), Ok(log)) = (doubted.get(partition), &mut *answer) else { continue };
        match landings.remove(partition).unwrap_or_else(|| Err(Fault::timed_out())) {
            Ok(landing) => log.cut = Some(landing).filter(|landing| *landing < position.offset),
            Err(fault) => *answer = Err(fault),
        }
    }
}

/// The end of all that the commit calls finished, if the partition has had an election since.
fn doubted_commit(log: &Log) -> Option<Position> {
    let commit = log.commit.as_ref()?;
    let offset = Checkpoint::from_commit(commit.offset, &commit.metadata, Offset(i64::MAX)).top();
    (commit.leader_epoch? < log.leader_epoch?)
        .then_some(Position { offset, leader_epoch: commit.leader_epoch })
}

fn land(
    clients: &Clients,
    mut open: HashMap<&Partition, &Position>,
    wait: Duration,
    patience: Duration,
) -> HashMap<Partition, Result<Offset, Fault>> {
    let mut fetcher = match clients.truncation_probe(wait) {
        Ok(client) => Fetcher::new(&client, Arc::default()),
        Err(error) => {
            let fault = Fault::new(Code::Fail, error);
            return open.into_keys().map(|partition| (partition.clone(), Err(fault.clone()))).collect();
        }
    };
    let mut landings = HashMap::new();
    open.retain(|&partition, position| {
        let started = fetcher.start_checked(partition, **position);
        started.map_err(|fault| landings.insert(partition.clone(), Err(fault))).is_ok()
    });
    let deadline = Instant::now() + patience;
    while !open.is_empty() && Instant::now() < deadline {
        let Some(message) = fetcher.next() else {
            thread::sleep(POLL_INTERVAL);
            continue;
        };
        let partition = message.partition();
        if open.remove(&partition).is_some() {
            let landing = match message.read() {
                Item::Fault(fault) if !fault.is_oversize_batch() => Err(fault),
                _ => Ok(message.offset()),
            };
            fetcher.stop(&partition);
            landings.insert(partition, landing);
        }
    }
    landings
}
