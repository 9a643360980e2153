//! When a reader's logs count as silent, so that it can do without a client of its own.

use std::time::{Duration, Instant};

const SHORTEST: Duration = Duration::from_secs(10);
const LONGEST: Duration = Duration::from_mins(10);

pub(super) struct Silence {
    since: Instant,
    needed: Duration,
}

impl Silence {
    pub fn new(now: Instant) -> Self {
        Self { since: now, needed: SHORTEST }
    }

    pub fn is_long(&self, now: Instant) -> bool {
        now - self.since >= self.needed
    }

    pub fn restart(&mut self, now: Instant) {
        self.since = now;
    }

    /// A new client costs connections and logins, so a log with a record now and then keeps its client.
    pub fn note_new_client(&mut self, now: Instant) {
        let was_worth_it = now - self.since > self.needed + LONGEST;
        self.needed = if was_worth_it { SHORTEST } else { (4 * self.needed).min(LONGEST) };
        self.since = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_each_minute_soon_costs_no_more_clients() {
        let (mut now, mut clients) = (Instant::now(), 0);
        let mut silence = Silence::new(now);
        for _ in 0..100 {
            now += Duration::from_mins(1);
            if silence.is_long(now) {
                silence.note_new_client(now);
                clients += 1;
            }
            silence.restart(now);
        }
        assert_eq!(clients, 2);
        now += 2 * LONGEST;
        silence.note_new_client(now);
        assert!(silence.is_long(now + SHORTEST));
    }
}
