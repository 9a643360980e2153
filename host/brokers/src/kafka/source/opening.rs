//! Where reading begins. In doubt it begins earlier, which costs repeats and never a loss.

use weir_engine::{Checkpoint, Offset};

use crate::{Start, kafka::logs::Log};

pub struct Opening {
    pub checkpoint: Checkpoint,
    /// Whether it must be committed first, because the next owner would decide otherwise.
    pub needs_pin: bool,
}

/// `None` if there is no commit and `start` refuses to guess. `rewound_to` is where the log is
/// known to have parted from what was read of it.
pub fn opening(log: &Log, start: Start, rewound_to: Option<Offset>) -> Option<Opening> {
    let pinned = |next| Opening { checkpoint: Checkpoint::at(next), needs_pin: true };
    let Some(commit) = &log.commit else {
        return match (start, rewound_to) {
            (Start::Earliest, _) => Some(Opening { checkpoint: Checkpoint::at(log.first), needs_pin: false }),
            (_, Some(_)) => Some(pinned(log.first)),
            (Start::Latest, None) => Some(pinned(log.stable_end)),
            (Start::Committed, None) => None,
        };
    };
    let next = rewound_to.map_or(commit.offset, |rewound_to| commit.offset.min(rewound_to));
    Some(if next > log.end {
        pinned(log.first)
    } else if rewound_to.is_some() {
        pinned(next.max(log.first))
    } else {
        Opening { checkpoint: Checkpoint::from_commit(next, &commit.metadata, log.end), needs_pin: false }
    })
}
