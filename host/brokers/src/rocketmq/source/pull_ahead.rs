//! Lets several pulls of one queue run at once. A broker gives only 32 messages for each, so a reader that
//! sent them one by one would mostly wait. Each starts where the one before is expected to end.

use weir_core::Offset;

use crate::rocketmq::{frame::Fault, queue::Pulled};

const MAX_AT_ONCE: u64 = 8;
/// A larger answer ends the pulling ahead, which so holds little memory.
const SMALL_ANSWER_BYTES: usize = 32 << 10;

#[derive(Default)]
pub struct PullAhead {
    /// How many offsets the last pull covered.
    length: u64,
    /// How many more as long as it are sure to be there. None, unless two in a row were equal.
    ahead: u64,
}

impl PullAhead {
    pub fn starts(&self, from: Offset) -> Vec<Offset> {
        let start = |pull: u64| Offset(from.0.saturating_add_unsigned(pull * self.length));
        (0..self.ahead.clamp(1, MAX_AT_ONCE)).map(start).collect()
    }

    /// Makes one answer of those to [`starts`](Self::starts), as far as each begins where the one before ended.
    pub fn join(&mut self, from: Offset, answers: Vec<Result<Pulled, Fault>>) -> Result<Pulled, Fault> {
        let starts = self.starts(from);
        self.ahead = 0;
        let (mut bodies, mut reached, mut has_left) = (Vec::new(), from, 0);
        for (start, answer) in starts.into_iter().zip(answers) {
            match answer {
                Ok(Pulled::Messages(body, next, left)) if start == reached => {
                    let (length, is_small) = (start.until(next), body.len() <= SMALL_ANSWER_BYTES);
                    let is_steady = is_small && length == self.length;
                    self.ahead = left.checked_div(length).filter(|_| is_steady).unwrap_or(0);
                    (self.length, reached, has_left) = (length, next, left);
                    bodies.push(body);
                    if !is_small {
                        break;
                    }
                }
                other if bodies.is_empty() => return other,
                _ => break,
            }
        }
        let body = if bodies.len() == 1 { bodies.remove(0) } else { bodies.concat().into() };
        Ok(Pulled::Messages(body, reached, has_left))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const END: i64 = 135;

    fn answer(body: &'static str, next: i64) -> Result<Pulled, Fault> {
        Ok(Pulled::Messages(body.into(), Offset(next), Offset(next).until(Offset(END))))
    }

    /// It has come to 120, in two pulls of five.
    fn steady() -> PullAhead {
        let mut pull_ahead = PullAhead::default();
        for from in [110, 115] {
            assert_eq!(pull_ahead.starts(Offset(from)), [Offset(from)]);
            pull_ahead.join(Offset(from), vec![answer("", from + 5)]).unwrap();
        }
        pull_ahead
    }

    fn joined(answers: Vec<Result<Pulled, Fault>>) -> Pulled {
        steady().join(Offset(120), answers).unwrap()
    }

    #[test]
    fn steady_pulls_run_ahead_but_not_past_the_end() {
        assert_eq!(steady().starts(Offset(120)), [120, 125, 130].map(Offset));
        let whole = joined(vec![answer("a", 125), answer("b", 130), answer("c", END)]);
        assert_eq!(whole, answer("abc", END).unwrap());
    }

    #[test]
    fn nothing_is_taken_from_beyond_a_gap_an_overlap_or_a_fault() {
        for (second, expected) in [
            (answer("b", 128), answer("ab", 128)),
            (answer("b", 133), answer("ab", 133)),
            (Err(Fault::new("gone")), answer("a", 125)),
            (Ok(Pulled::PastTheEnd), answer("a", 125)),
        ] {
            assert_eq!(joined(vec![answer("a", 125), second, answer("c", END)]), expected.unwrap());
        }
        let first_failed = vec![Err(Fault::new("gone")), answer("b", 130), answer("c", END)];
        assert!(steady().join(Offset(120), first_failed).is_err());
    }

    #[test]
    fn a_large_answer_is_the_last_that_is_kept() {
        let large = || Pulled::Messages(vec![0; SMALL_ANSWER_BYTES + 1].into(), Offset(125), 10);
        let mut pull_ahead = steady();
        assert_eq!(pull_ahead.join(Offset(120), vec![Ok(large()), answer("b", 130)]).unwrap(), large());
        assert_eq!(pull_ahead.starts(Offset(125)), [Offset(125)]);
    }
}
