//! The parts of the window, and one reader's use of its share.

use weir_core::Room;

const STOP_PERCENT: usize = 80;
const RESUME_PERCENT: usize = 40;
/// Side topics are mostly idle, so together they get this much and no more.
const SIDE_PERCENT: usize = 20;
/// The fresh reader's part of its partition's share.
const FRESH_PERCENT: usize = 25;

pub(crate) fn pool(window: Room, is_side: bool) -> Room {
    window.percent(if is_side { SIDE_PERCENT } else { 100 - SIDE_PERCENT })
}

/// One partition's part of `window`, when `partitions` of its kind share it evenly. Never empty.
pub(crate) fn share(window: Room, is_side: bool, partitions: usize) -> Room {
    pool(window, is_side).map(|amount| (amount / partitions.max(1)).max(1))
}

/// What one of two readers gets of a partition's share. Never empty.
pub(crate) fn reader_share(share: Room, fresh: bool) -> Room {
    share.percent(if fresh { FRESH_PERCENT } else { 100 - FRESH_PERCENT })
}

/// One reader's use of its share.
#[derive(Default)]
pub(crate) struct Valve {
    pub held: Room,
    /// The part of `held` that is not in a blocked lane.
    pub active: Room,
    /// The part of `held` that is JSON beside the messages' own bytes.
    pub decoded_bytes: usize,
    stopped: bool,
}

impl Valve {
    pub fn absorb(&mut self, other: &mut Self) {
        let Self { held, active, decoded_bytes, .. } = std::mem::take(other);
        self.decoded_bytes += decoded_bytes;
        (self.held, self.active) = (self.held.plus(held), self.active.plus(active));
    }

    /// The gap between the watermarks makes intake come in large batches.
    pub fn room(&mut self, share: Room, excused: Room) -> Room {
        let below_stop = share.percent(STOP_PERCENT).less(self.active);
        if below_stop.is_spent() {
            self.stopped = true;
        } else if self.active.less(share.percent(RESUME_PERCENT)) == Room::default() {
            self.stopped = false;
        }
        if self.stopped { Room::default() } else { below_stop.min(share.less(self.held.less(excused))) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intake_stops_at_the_high_watermark_and_resumes_at_the_low_one() {
        let amount = |messages| Room { messages, bytes: messages };
        let mut valve = Valve::default();
        let mut room_at = |active, held| {
            (valve.active, valve.held) = (amount(active), amount(held));
            valve.room(amount(100), Room::default()).messages
        };
        assert_eq!(room_at(79, 79), 1);
        assert_eq!(room_at(80, 80), 0);
        assert_eq!(room_at(41, 41), 0);
        assert_eq!(room_at(40, 40), 40);
        assert_eq!(room_at(1, 95), 5, "blocked messages count only against the hard cap");
    }
}
