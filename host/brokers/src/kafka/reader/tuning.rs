//! How much a fetch may bring, and how long it may wait at the broker.
//!
//! Fetches are sized in compressed bytes and inflated whole. So they begin small, grow only while the reader
//! is behind and what it gets inflates little, and shrink when one inflates much.
//!
//! While a fetch waits no other is sent, so under load the wait is short. On a quiet topic that would be a
//! busy loop, so there it is long, which delays no record. Kafka 3.6 and 3.7 give up a read from tiered storage
//! when the wait is over, so it also grows while a partition that has records gets none.

use std::time::{Duration, Instant};

use crate::kafka::clients::FetchLimits;

const NARROWEST: usize = 8 << 10;
/// For all brokers together, since a response from each may turn out to inflate much.
const WIDEST: usize = 512 << 10;
const MAX_SHARERS: usize = 4;
const MIN_PARTITION_BYTES: usize = 16 << 10;
/// Each change costs a new client, so a wider fetch needs this many full ones as evidence.
const FULL_FETCHES: u32 = 4;
const STAYS_NARROW: Duration = Duration::from_secs(10);

const BUSY_WAIT: Duration = Duration::from_millis(10);
const QUIET_WAIT: Duration = Duration::from_millis(900);
const LONGEST_WAIT: Duration = Duration::from_secs(15);
const FIRST_QUIET_AFTER: Duration = Duration::from_secs(2);
const QUIET_AFTER: Duration = Duration::from_secs(10);
/// After this long without starving, a shorter wait is tried.
const STAYS_PATIENT: Duration = Duration::from_secs(60);
const STEP: u32 = 4;

/// What a reader is made for, roughly.
#[derive(Clone, Copy)]
pub struct Expected {
    pub partitions: usize,
    pub brokers: usize,
    /// Its logs most likely have nothing to read.
    pub is_quiet: bool,
}

pub fn quiet_limits(set_wait: Option<Duration>) -> FetchLimits {
    FetchLimits {
        response_bytes: NARROWEST,
        partition_bytes: NARROWEST,
        wait: set_wait.unwrap_or(QUIET_WAIT),
    }
}

/// What came between two moments at which the client held nothing. Bytes are as the window counts them.
#[derive(Clone, Copy, Default)]
pub struct Fetched {
    pub bytes: usize,
    pub most_for_a_partition: usize,
    /// Some partition has more than it got.
    pub is_full: bool,
    /// So much came at once that the client put off its next fetch.
    pub is_burst: bool,
}

pub struct Tuning {
    /// What one round of fetches should inflate to, at most.
    target: usize,
    partition_bytes: usize,
    set_wait: Option<Duration>,
    widest: usize,
    width: usize,
    full_fetches: u32,
    heaviest: usize,
    narrow_until: Instant,
    /// `None` while it is quiet.
    busy_until: Option<Instant>,
    /// A wait that starving called for, and until when.
    patience: Option<(Duration, Instant)>,
}

impl Tuning {
    pub fn new(
        target: usize,
        partition_bytes: usize,
        brokers: usize,
        set_wait: Option<Duration>,
        now: Instant,
    ) -> Self {
        Self {
            target,
            partition_bytes: partition_bytes.max(MIN_PARTITION_BYTES),
            set_wait,
            widest: WIDEST / brokers.clamp(1, MAX_SHARERS),
            width: NARROWEST,
            full_fetches: 0,
            heaviest: 0,
            narrow_until: now,
            busy_until: Some(now + FIRST_QUIET_AFTER),
            patience: None,
        }
    }

    pub fn limits(&self) -> FetchLimits {
        let usual = self.set_wait.unwrap_or(if self.busy_until.is_some() { BUSY_WAIT } else { QUIET_WAIT });
        FetchLimits {
            response_bytes: self.width,
            partition_bytes: self.width.min(self.partition_bytes),
            wait: self.patience.map_or(usual, |(wait, _)| wait.max(usual)),
        }
    }

    /// A partition that has records and gets none for this long is starving.
    pub fn starves_after(&self) -> Duration {
        Duration::from_secs(1) + 2 * self.limits().wait
    }

    pub fn note_load(&mut self, now: Instant) {
        self.busy_until = Some(now + QUIET_AFTER);
    }

    pub fn note_starving(&mut self, now: Instant) {
        let wait = (self.limits().wait.max(BUSY_WAIT) * STEP).min(LONGEST_WAIT);
        self.patience = Some((wait, now + STAYS_PATIENT));
        self.note_load(now);
    }

    pub fn note_fetched(&mut self, fetched: Fetched, now: Instant) {
        if fetched.is_burst || fetched.is_full {
            self.note_load(now);
        }
        if fetched.bytes > 2 * self.target {
            self.narrow_until = now + STAYS_NARROW;
            return self.set_width(self.width_for(fetched.bytes));
        }
        let partitions_in_a_response = self.width / self.limits().partition_bytes;
        let at_worst = fetched.most_for_a_partition.saturating_mul(partitions_in_a_response);
        self.heaviest = self.heaviest.max(fetched.bytes).max(at_worst);
        self.full_fetches += u32::from(fetched.is_full);
        if self.full_fetches >= FULL_FETCHES {
            let width = self.width_for(self.heaviest);
            let is_worth_it =
                width >= (STEP as usize * self.width).min(self.widest) && now >= self.narrow_until;
            self.set_width(if is_worth_it { width } else { self.width });
        }
    }

    pub fn note_quiet(&mut self) {
        self.busy_until = None;
    }

    pub fn note_time(&mut self, now: Instant) {
        if self.busy_until.take_if(|until| now >= *until).is_some() {
            // What comes next may be of another kind.
            self.set_width(NARROWEST);
        }
        if let Some((wait, _)) = self.patience.take_if(|(_, until)| now >= *until) {
            self.patience = Some((wait / STEP, now + STAYS_PATIENT)).filter(|(wait, _)| *wait > BUSY_WAIT);
        }
    }

    /// The width that brings the target, if the present one brings `bytes`.
    fn width_for(&self, bytes: usize) -> usize {
        (self.width.saturating_mul(self.target) / bytes.max(1)).clamp(NARROWEST, self.widest)
    }

    fn set_width(&mut self, width: usize) {
        (self.width, self.full_fetches, self.heaviest) = (width, 0, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TARGET: usize = 12 << 20;

    /// Reads a backlog that inflates by `ratio`, and returns the most that one fetch brought.
    fn read_backlog(tuning: &mut Tuning, ratio: usize, now: Instant) -> usize {
        let fetch = |_| {
            let bytes = tuning.limits().response_bytes * ratio;
            tuning.note_fetched(
                Fetched { bytes, most_for_a_partition: bytes, is_full: true, is_burst: true },
                now,
            );
            bytes
        };
        (0..100).map(fetch).max().unwrap()
    }

    #[test]
    fn fetches_are_as_wide_as_their_inflation_allows() {
        let now = Instant::now();
        let new = || Tuning::new(TARGET, 1 << 20, 1, None, now);
        for ratio in [3, 20, 100, 500, 1000] {
            assert!(read_backlog(&mut new(), ratio, now) <= TARGET, "{ratio}");
        }
        let mut tuning = new();
        read_backlog(&mut tuning, 3, now);
        assert_eq!(tuning.limits().response_bytes, WIDEST);
        read_backlog(&mut tuning, 500, now);
        assert!(read_backlog(&mut tuning, 500, now) <= TARGET);
        read_backlog(&mut tuning, 3, now + STAYS_NARROW);
        assert_eq!(tuning.limits().response_bytes, WIDEST);
    }

    #[test]
    fn a_sudden_change_in_compression_costs_three_brokers_no_more_than_one() {
        let now = Instant::now();
        let mut tuning = Tuning::new(TARGET, 1 << 20, 3, None, now);
        read_backlog(&mut tuning, 3, now);
        assert!(3 * read_backlog(&mut tuning, 500, now) <= 256 << 20);
    }

    #[test]
    fn a_quiet_reader_waits_long_and_fetches_little_until_a_burst() {
        let now = Instant::now();
        let mut tuning = Tuning::new(TARGET, 1 << 20, 1, None, now);
        read_backlog(&mut tuning, 3, now);
        tuning.note_time(now + QUIET_AFTER);
        let quiet = FetchLimits { response_bytes: NARROWEST, partition_bytes: NARROWEST, wait: QUIET_WAIT };
        let one = Fetched { bytes: 500, most_for_a_partition: 500, ..Fetched::default() };
        (0..100).for_each(|_| tuning.note_fetched(one, now + QUIET_AFTER));
        assert_eq!(tuning.limits(), quiet);
        tuning.note_fetched(Fetched { is_burst: true, ..one }, now + QUIET_AFTER);
        assert_eq!(tuning.limits(), FetchLimits { wait: BUSY_WAIT, ..quiet });
    }

    #[test]
    fn starving_lengthens_even_a_wait_that_was_set_and_time_shortens_it_again() {
        let mut now = Instant::now();
        let mut tuning = Tuning::new(TARGET, 1 << 20, 1, Some(BUSY_WAIT), now);
        (0..10).for_each(|_| tuning.note_starving(now));
        assert_eq!(tuning.limits().wait, LONGEST_WAIT);
        for _ in 0..6 {
            now += STAYS_PATIENT;
            tuning.note_time(now);
        }
        assert_eq!(tuning.limits().wait, BUSY_WAIT);
    }
}
