//! The headers of W3C Trace Context. Every message may pass here, so a `traceparent` is read in place,
//! which the SDK's propagator cannot do. A bad header counts as none.

use opentelemetry::{
    TraceFlags,
    trace::{SpanContext, TraceState},
};
use weir_core::Message;

pub const PARENT: &str = "traceparent";
pub const STATE: &str = "tracestate";

/// What the standard asks every system to hand on.
const MAX_STATE_BYTES: usize = 512;
/// "Sampled" and "random".
const KNOWN_FLAGS: u8 = 0b11;

/// A `traceparent` of the right shape, whose digits have yet to be read.
#[derive(Clone, Copy)]
pub struct Unread<'a>(&'a [u8; 55]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parent {
    pub trace: u128,
    span: u64,
    flags: u8,
}

impl<'a> Unread<'a> {
    #[inline]
    pub fn of(message: &'a Message) -> Option<Self> {
        Self::new(message.record.header(PARENT)?)
    }

    #[inline]
    pub fn new(header: &'a [u8]) -> Option<Self> {
        let (text, rest) = header.trim_ascii().split_first_chunk::<55>()?;
        // Later versions may append fields.
        let ends_well = rest.is_empty() || (rest.starts_with(b"-") && !text.starts_with(b"00"));
        (ends_well && [text[2], text[35], text[52]] == *b"---").then_some(Self(text))
    }

    #[inline]
    pub fn says_sampled(self) -> bool {
        hex(&self.0[54..]).is_some_and(|flags| flags & 1 == 1)
    }

    pub fn read(self) -> Option<Parent> {
        let field = |from, to| hex(&self.0[from..to]);
        let trace = u128::from(field(3, 19)?) << 64 | u128::from(field(19, 35)?);
        let (version, span, flags) = (field(0, 2)?, field(36, 52)?, field(53, 55)? as u8);
        (version != 0xff && trace != 0 && span != 0).then_some(Parent {
            trace,
            span,
            flags: flags & KNOWN_FLAGS,
        })
    }
}

impl Parent {
    pub fn is_sampled(self) -> bool {
        self.flags & 1 == 1
    }

    pub fn context(self, message: &Message) -> SpanContext {
        let state = message.record.header(STATE).and_then(state).unwrap_or_default();
        SpanContext::new(self.trace.into(), self.span.into(), TraceFlags::new(self.flags), true, state)
    }
}

/// The context that the message's producer gave it.
pub fn context_of(message: &Message) -> Option<SpanContext> {
    Some(Unread::of(message)?.read()?.context(message))
}

/// The headers that hand a context on.
pub fn headers(context: &SpanContext) -> impl Iterator<Item = (&'static str, String)> {
    let parent = format!("00-{}-{}-{:02x}", context.trace_id(), context.span_id(), context.trace_flags());
    [(PARENT, parent), (STATE, context.trace_state().header())]
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
}

/// A long list loses whole members from its end.
fn state(mut header: &[u8]) -> Option<TraceState> {
    if let Some(head) = header.get(..=MAX_STATE_BYTES) {
        header = &head[..head.iter().rposition(|&byte| byte == b',')?];
    }
    let is_text = header.iter().all(|byte| matches!(byte, b' '..=b'~' | b'\t'));
    str::from_utf8(header).ok().filter(|_| is_text)?.parse().ok()
}

/// Up to 16 digits, in lower case.
#[inline]
fn hex(digits: &[u8]) -> Option<u64> {
    // No branch on a digit: they are random, so half would be mispredicted.
    let (mut number, mut is_hex) = (0, true);
    for &digit in digits {
        is_hex &= digit.is_ascii_digit() | (digit.wrapping_sub(b'a') < 6);
        number = number << 4 | u64::from((digit & 0xf) + 9 * (digit >> 6));
    }
    is_hex.then_some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

    fn read(header: &str) -> Option<Parent> {
        Unread::new(header.as_bytes())?.read()
    }

    #[test]
    fn a_parent_is_read_with_padding_unknown_flags_or_a_later_version() {
        let parent = Parent { trace: 0x0af7651916cd43dd8448eb211c80319c, span: 0xb7ad6b7169203331, flags: 1 };
        let later = format!("cc{}-more", &GOOD[2..]);
        for header in [GOOD, &format!(" {GOOD}\r\n"), &GOOD.replace("-01", "-fd"), &later] {
            assert_eq!(read(header), Some(parent), "{header}");
            assert!(Unread::new(header.as_bytes()).unwrap().says_sampled());
        }
        assert!(!read(&GOOD.replace("-01", "-02")).unwrap().is_sampled());
    }

    #[test]
    fn a_malformed_parent_is_none() {
        let zeroes = |id: &str| GOOD.replace(id, &"0".repeat(id.len()));
        for header in [
            "",
            &GOOD[..54],
            &GOOD.to_uppercase(),
            &format!("{GOOD}-more"),
            &format!("ff{}", &GOOD[2..]),
            &GOOD.replace('-', "_"),
            &GOOD.replace("af", "é"),
            &GOOD.replace("-0a", "-+a"),
            &GOOD.replace("af", "ag"),
            &zeroes(&GOOD[3..35]),
            &zeroes(&GOOD[36..52]),
        ] {
            assert_eq!(read(header), None, "{header}");
        }
    }

    #[test]
    fn a_long_state_keeps_its_first_members_and_a_bad_one_nothing() {
        let members: Vec<_> = (0..10_000).map(|n| format!("vendor{n}={}", "v".repeat(90))).collect();
        assert_eq!(state(members.join(",").as_bytes()).unwrap().header(), members[..5].join(","));
        for bad in [&b"a=b\r\nhost: c"[..], b"a=\xff", b"no pair", &[b'a'; 5000]] {
            assert_eq!(state(bad), None);
        }
    }
}
