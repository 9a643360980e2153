//! Makes users' bytes safe to show on a terminal.

use std::fmt::Write as _;

/// Control codes, and the marks that reorder or break a line.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line of text, with escapes for what is unsafe or not UTF-8.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if is_unsafe(c) { text.extend(c.escape_default()) } else { text.push(c) }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// JSON escapes only the codes below a space by itself.
pub fn json_line(value: &serde_json::Value) -> String {
    let mut line = String::new();
    for c in value.to_string().chars() {
        let _ = if is_unsafe(c) { write!(line, "\\u{:04x}", u32::from(c)) } else { line.write_char(c) };
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\u{1b}[2J\u{9b}\u{7f}\n\u{202e}";

    #[test]
    fn text_shows_codes_and_broken_bytes_as_escapes() {
        let bytes = [HOSTILE.as_bytes(), b"\xff"].concat();
        assert_eq!(printable(&bytes), r"é\u{1b}[2J\u{9b}\u{7f}\n\u{202e}\xff");
    }

    #[test]
    fn json_has_no_codes_and_still_means_the_same() {
        let line = json_line(&HOSTILE.into());
        assert!(!line.contains(is_unsafe), "{line:?}");
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), HOSTILE);
    }
}
