//! Makes a guest's words fit for a log or a terminal.

/// Leaves room for the host's words when a line becomes part of a dead letter's reason.
pub(crate) const LINE_BYTES: usize = 900;

/// The text on one line of bounded length, with control codes spelt out.
pub(crate) fn printable(text: &str) -> String {
    let mut line = String::new();
    for character in text.chars() {
        if line.len() >= LINE_BYTES {
            line.push('…');
            break;
        }
        match character {
            '"' | '\'' | '\\' => line.push(character),
            _ => line.extend(character.escape_debug()),
        }
    }
    line
}
