//! Lets through only the kinds of statement that cannot end a transaction.
//!
//! Only the first word is checked, so comments before it must be read exactly as the server reads
//! them. The servers do the rest: a prepared statement is always a single one, and neither lets a
//! procedure commit inside the host's transaction.

use crate::{Dialect, SqlError};

const READS: [&str; 4] = ["SELECT", "WITH", "VALUES", "TABLE"];
pub(crate) const WRITES: [&str; 6] = ["INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE", "CALL"];

pub(crate) fn check(text: &str, dialect: Dialect, may_write: bool) -> Result<(), SqlError> {
    let deny = |why: &str| Err(SqlError::plain(SqlError::Denied, why));
    if text.contains('\0') {
        return deny("it holds a NUL; pass data as parameters");
    }
    if dialect == Dialect::Mysql {
        if text.contains("/*!") || text.contains("/*M!") {
            return deny("it holds an executable comment");
        }
        // A read-only transaction does not stop these.
        let words = text.split(|letter: char| !letter.is_ascii_alphabetic() && letter != '_');
        if words.into_iter().any(|word| is_among(word, &["OUTFILE", "DUMPFILE"])) {
            return deny("it writes a file on the server");
        }
    }
    match first_word(text, dialect) {
        word if is_among(word, &READS) => Ok(()),
        word if is_among(word, &WRITES) && may_write => Ok(()),
        word if is_among(word, &WRITES) => {
            deny("the grant is read-only, or this is init, which may only read")
        }
        _ => deny(&format!(
            "the host owns the transaction, so it must begin with one of {}, {}",
            READS.join(", "),
            WRITES.join(", ")
        )),
    }
}

/// The keyword that a statement begins with, if [`check`] let it through.
pub(crate) fn operation(text: &str, dialect: Dialect) -> &'static str {
    let word = first_word(text, dialect);
    READS.into_iter().chain(WRITES).find(|keyword| keyword.eq_ignore_ascii_case(word)).unwrap_or_default()
}

pub(crate) fn is_among(word: &str, keywords: &[&str]) -> bool {
    keywords.iter().any(|keyword| keyword.eq_ignore_ascii_case(word))
}

fn first_word(mut text: &str, dialect: Dialect) -> &str {
    let line_ends: &[char] = if dialect == Dialect::Postgres { &['\n', '\r'] } else { &['\n'] };
    loop {
        text = text.trim_start_matches(|letter: char| letter.is_ascii_whitespace() || letter == '(');
        if text.starts_with("--") || (dialect == Dialect::Mysql && text.starts_with('#')) {
            text = text.split_once(line_ends).map_or("", |(_, rest)| rest);
        } else if let Some(inside) = text.strip_prefix("/*") {
            match inside.split_once("*/") {
                // The servers disagree about nested comments, so those are refused.
                Some((comment, rest)) if !comment.contains("/*") && !comment.ends_with('/') => text = rest,
                _ => return "",
            }
        } else {
            let ends_word =
                |letter: char| letter.is_ascii() && !letter.is_alphanumeric() && !"_$".contains(letter);
            return text.split(ends_word).next().unwrap_or_default();
        }
    }
}
