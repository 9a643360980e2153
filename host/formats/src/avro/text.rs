//! Writes the short texts that JSON mostly consists of.

/// `memcpy` takes longer to be called than to copy so few bytes. Pieces of a fixed size need no call.
#[inline(always)]
pub fn append(text: &[u8], json: &mut Vec<u8>) {
    match text.len() {
        0..4 => text.iter().for_each(|byte| json.push(*byte)),
        4..8 => append_ends::<4>(text, json),
        8..16 => append_ends::<8>(text, json),
        16..32 => append_ends::<16>(text, json),
        32..64 => append_ends::<32>(text, json),
        _ => json.extend_from_slice(text),
    }
}

/// Whether it is ASCII that needs no escape.
#[inline(always)]
pub fn is_plain(text: &[u8]) -> bool {
    match text.len() {
        0..8 => all_plain(text),
        8..16 => is_plain_by::<8>(text),
        _ => is_plain_by::<16>(text),
    }
}

/// The text has from one to two times `N` bytes, so its two ends cover it.
#[inline(always)]
fn append_ends<const N: usize>(text: &[u8], json: &mut Vec<u8>) {
    if let Some((first, last)) = text.first_chunk::<N>().zip(text.last_chunk::<N>()) {
        let end = json.len() + text.len();
        json.extend_from_slice(first);
        json.truncate(end - N);
        json.extend_from_slice(last);
    }
}

#[inline(always)]
fn is_plain_by<const N: usize>(text: &[u8]) -> bool {
    text.as_chunks::<N>().0.iter().all(|chunk| all_plain(chunk))
        && text.last_chunk::<N>().is_some_and(|last| all_plain(last))
}

/// With no early exit, this looks at many bytes at once.
#[inline(always)]
fn all_plain(bytes: &[u8]) -> bool {
    let is_plain = |byte: &u8| (b' '..=b'~').contains(byte) & (*byte != b'"') & (*byte != b'\\');
    bytes.iter().fold(true, |all, byte| all & is_plain(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_of_any_length_is_copied_whole_and_searched_in_every_place() {
        let digits = Vec::from_iter((b'0'..=b'Z').cycle().take(100));
        for text in (0..=digits.len()).map(|len| &digits[..len]) {
            let mut json = b"[".to_vec();
            append(text, &mut json);
            assert_eq!(json, [b"[", text].concat());
            assert!(is_plain(text));
            for (place, odd) in
                (0..text.len()).flat_map(|place| [b'"', b'\\', 0x1f, 0x80].map(|it| (place, it)))
            {
                assert!(!is_plain(&[&text[..place], &[odd], &text[place + 1..]].concat()));
            }
        }
    }
}
