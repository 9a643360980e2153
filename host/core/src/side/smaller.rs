//! What is tried in the place of a copy that is too large for its side topic.

use std::cmp::Reverse;

use super::{MAX_HEADER_BYTES, OFFSET, OMITTED, REASON, SPAN, SideTopic, is_ours};
use crate::{Header, Publish, reason::clip};

const SHORT_REASON_BYTES: usize = 64;
/// A payload keeps its beginning: without any, it would pass for a tombstone.
const KEPT_BYTES: usize = 1024;

/// In the order to try them. A dead letter alone may lack a part of its record, and then says so.
pub fn smaller_copies(copy: &Publish, to: SideTopic) -> impl Iterator<Item = Publish> {
    let steps: &[fn(&Publish) -> Option<Publish>] = match to {
        SideTopic::DeadLetters => &[brief, without_largest_headers, stub],
        _ => &[brief],
    };
    steps.iter().filter_map(|step| step(copy))
}

/// Whether a dead letter with these headers has all of its record.
pub fn is_whole(headers: &[Header]) -> bool {
    omitted(headers).is_none()
}

/// What a dead letter with these headers lacks, in words.
pub fn omitted(headers: &[Header]) -> Option<&[u8]> {
    let header = headers.iter().find(|header| is_named(header, OMITTED))?;
    Some(header.value.as_deref().unwrap_or_default())
}

fn brief(copy: &Publish) -> Option<Publish> {
    Some(with_short_reason(copy)).filter(|brief| brief.headers != copy.headers)
}

/// Makes as much room as Weir's headers can take.
fn without_largest_headers(copy: &Publish) -> Option<Publish> {
    let mut theirs: Vec<_> = copy.headers.iter().filter(|header| !is_ours(header)).map(size).collect();
    theirs.sort_unstable_by_key(|size| Reverse(*size));
    let mut freed = 0;
    let smallest = theirs.into_iter().find(|size| {
        freed += size;
        freed >= MAX_HEADER_BYTES
    })?;
    let mut letter = with_short_reason(copy);
    letter.headers.retain(|header| is_ours(header) || size(header) < smallest);
    letter.headers.push(Header::text(OMITTED, "its largest headers"));
    Some(letter)
}

/// Only a log still has the record afterwards, so elsewhere the payload stays.
fn stub(copy: &Publish) -> Option<Publish> {
    let mut letter = with_short_reason(copy);
    let mut omitted = Vec::new();
    if copy.headers.iter().any(|header| is_named(header, OFFSET)) {
        for (name, part) in [("key", &mut letter.key), ("payload", &mut letter.payload)] {
            if let Some(bytes) = part.as_mut().filter(|bytes| bytes.len() > KEPT_BYTES) {
                omitted.push(format!("{} bytes of its {name}", bytes.len() - KEPT_BYTES));
                *bytes = bytes[..KEPT_BYTES].into();
            }
        }
    }
    let theirs: usize = copy.headers.iter().filter(|header| !is_ours(header)).map(size).sum();
    if theirs > KEPT_BYTES {
        letter.headers.retain(is_ours);
        omitted.push("its headers".to_owned());
    }
    letter.headers.push(Header::text(OMITTED, &omitted.join(", ")));
    (!omitted.is_empty()).then_some(letter)
}

fn with_short_reason(copy: &Publish) -> Publish {
    let mut copy = copy.clone();
    copy.headers.retain(|header| !is_named(header, SPAN));
    for header in copy.headers.iter_mut().filter(|header| is_named(header, REASON)) {
        let reason = String::from_utf8_lossy(header.value.as_deref().unwrap_or_default());
        *header = Header::text(REASON, clip(&reason, SHORT_REASON_BYTES));
    }
    copy
}

fn is_named(header: &Header, name: &str) -> bool {
    *header.name == *name.as_bytes()
}

fn size(header: &Header) -> usize {
    header.name.len() + header.value.as_deref().map_or(0, <[u8]>::len)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copy(headers: &[(&str, usize)]) -> Publish {
        let headers = headers.iter().map(|(name, len)| Header::text(name, &"x".repeat(*len))).collect();
        Publish { topic: "side".into(), key: None, payload: Some(vec![0; 5000].into()), headers }
    }

    /// For each smaller copy, the length of its payload and the names of its headers.
    fn tries(copy: &Publish, to: SideTopic) -> Vec<(usize, String)> {
        let shape = |copy: Publish| {
            let names: Vec<_> =
                copy.headers.iter().map(|header| String::from_utf8_lossy(&header.name)).collect();
            (copy.payload.as_deref().unwrap().len(), names.join(" "))
        };
        smaller_copies(copy, to).map(shape).collect()
    }

    #[test]
    fn a_dead_letter_gives_up_its_reason_then_headers_then_payload_and_other_copies_only_the_reason() {
        let copy = copy(&[("small", 5), ("large", 9000), (OFFSET, 1), (REASON, 900)]);
        let brief = (5000, "small large weir-offset weir-reason".to_owned());
        let rest = [
            (5000, "small weir-offset weir-reason weir-omitted"),
            (1024, "weir-offset weir-reason weir-omitted"),
        ];
        let rest = rest.map(|(payload, names)| (payload, names.to_owned()));
        assert_eq!(tries(&copy, SideTopic::DeadLetters), [std::slice::from_ref(&brief), &rest].concat());
        assert_eq!(tries(&copy, SideTopic::Replay), [brief]);
    }

    #[test]
    fn a_payload_that_no_log_keeps_is_never_cut() {
        assert_eq!(
            tries(&copy(&[("some", 2000)]), SideTopic::DeadLetters),
            [(5000, "weir-omitted".to_owned())]
        );
    }
}
