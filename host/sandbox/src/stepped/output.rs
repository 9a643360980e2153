//! Checks that a step's outcomes can be matched to its calls.

use weir_core::Reason;

use super::input::StepInput;
use crate::{Fault, calls::SteppedCalls, limits::CALLS_PER_INSTANCE};

/// The calls that an instance can hold, and as many that were cancelled.
const MOST_ENDED: usize = 2 * CALLS_PER_INSTANCE;

/// Answers with `ended`, sorted.
pub(super) fn check_ended(
    ended: &[u32],
    answers: usize,
    calls: &mut SteppedCalls,
    input: &StepInput,
) -> Result<Vec<u32>, Fault> {
    if ended.len() > MOST_ENDED {
        return Err(misuse("it ended more calls than it can hold"));
    }
    let counts = ended
        .iter()
        .map(|id| calls.get(*id).map(|call| call.call.messages).or_else(|| input.messages_of_cancelled(*id)));
    let messages =
        counts.sum::<Option<usize>>().ok_or_else(|| misuse("it ended a call that it does not hold"))?;
    if messages != answers {
        return Err(Fault::WrongCount { messages, answers });
    }
    let mut sorted = ended.to_vec();
    sorted.sort_unstable();
    if sorted.windows(2).any(|pair| pair[0] == pair[1]) {
        return Err(misuse("it ended a call twice"));
    }
    Ok(sorted)
}

pub(super) fn misuse(what: &str) -> Fault {
    Fault::Trap(Reason::new("the plugin trapped: it broke the rules of a step", what))
}
