//! How the engine and its driver name a call and a message to each other.

/// Rises with each call that begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CallId(pub(crate) i64);

/// An entry's place in the window. Indices are reused; serials never are.
pub(crate) type EntryIndex = usize;

/// Names one message of one assignment. Once that assignment has ended the ticket matches
/// nothing, even if the same offset is in the window again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    pub(crate) index: EntryIndex,
    pub(crate) serial: u64,
}
