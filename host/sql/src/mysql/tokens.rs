//! Splits a statement as the server does, leaving out comments.

use std::borrow::Cow;

use super::mode::Mode;

#[derive(Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// A keyword, a name or a number.
    Word(&'a str),
    /// Between backticks or double quotes.
    Quoted(Cow<'a, str>),
    Text,
    /// A `?`, with its offset in the statement.
    Placeholder(usize),
    Symbol(u8),
}

impl Token<'_> {
    pub fn is(&self, keywords: &[&str]) -> bool {
        matches!(self, Self::Word(word) if crate::guard::is_among(word, keywords))
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Word(name) => Some(name),
            Self::Quoted(name) => Some(name),
            _ => None,
        }
    }
}

pub(super) fn tokens<'a>(text: &'a str, mode: &Mode) -> Vec<Token<'a>> {
    let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"_$".contains(byte);
    let (mut tokens, mut at) = (Vec::new(), 0);
    // Every token ends before or with an ASCII character, so `at` stays on a character's boundary.
    while let Some(rest) = text.get(at..).filter(|rest| !rest.is_empty()) {
        let through = |end: &str| rest.find(end).map_or(rest.len(), |found| found + end.len());
        let (length, token) = match *rest.as_bytes() {
            [b'#', ..] | [b'-', b'-'] | [b'-', b'-', 0..=b' ', ..] => (through("\n"), None),
            [b'/', b'*', ..] => (rest[2..].find("*/").map_or(rest.len(), |found| found + 4), None),
            [0..=b' ', ..] => (1, None),
            [b'?', ..] => (1, Some(Token::Placeholder(at))),
            [quote @ (b'\'' | b'"' | b'`'), ..] => {
                let inside = quoted(rest, quote, mode.escapes_within(quote));
                (inside.len() + 2, Some(if quote == b'\'' { Token::Text } else { unquote(inside, quote) }))
            }
            [byte, ..] if !is_in_word(&byte) => (1, Some(Token::Symbol(byte))),
            _ => {
                let length = rest.bytes().take_while(is_in_word).count();
                (length, Some(Token::Word(&rest[..length])))
            }
        };
        tokens.extend(token);
        at += length;
    }
    tokens
}

/// What stands between the opening quote and the closing one.
fn quoted(text: &str, quote: u8, escapes: bool) -> &str {
    let (bytes, mut at) = (text.as_bytes(), 1);
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'\\' if escapes => at += 2,
            _ if byte != quote => at += 1,
            _ if bytes.get(at + 1) == Some(&quote) => at += 2,
            _ => return &text[1..at],
        }
    }
    &text[1..]
}

fn unquote(name: &str, quote: u8) -> Token<'_> {
    let (doubled, single) = if quote == b'`' { ("``", "`") } else { ("\"\"", "\"") };
    Token::Quoted(if name.contains(doubled) { name.replace(doubled, single).into() } else { name.into() })
}
