//! Where reading begins. In doubt it begins earlier, which costs repeats and never a loss.

use weir_core::{Checkpoint, Offset};

use crate::kafka::logs::Log;

pub struct Opening {
    pub checkpoint: Checkpoint,
    /// Whether it must be committed first, because the next owner might decide otherwise.
    pub needs_pin: bool,
}

/// `rewound_to` is where the log is known to have parted from what was read of it.
///
/// `start` was applied before the group was joined, so a partition with no commit is a new one.
pub fn opening(log: &Log, rewound_to: Option<Offset>) -> Opening {
    let pinned = |next| Opening { checkpoint: Checkpoint::at(next), needs_pin: true };
    let Some(commit) = &log.commit else { return pinned(log.first) };
    let next = rewound_to.map_or(commit.offset, |rewound_to| commit.offset.min(rewound_to));
    if next > log.end {
        pinned(log.first)
    } else if let Some(rewound_to) = rewound_to {
        // The commit may lie days back, behind a parked key. After an election the broker has said where the logs part.
        let whole = Checkpoint::from_commit(commit.offset, &commit.metadata, Offset(i64::MAX));
        let is_exact = commit.leader_epoch.zip(log.leader_epoch).is_some_and(|(then, now)| then < now);
        match whole.parking.is_some() && is_exact && commit.offset < rewound_to {
            true => Opening { checkpoint: whole.below(rewound_to.min(log.end)), needs_pin: true },
            false => pinned(next.max(log.first)),
        }
    } else {
        Opening {
            checkpoint: Checkpoint::from_commit(next, &commit.metadata, log.end),
            needs_pin: !log.is_stamped,
        }
    }
}
