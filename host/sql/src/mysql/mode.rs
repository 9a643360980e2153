//! The session's `sql_mode`: the server's own, but one that stores no value other than it was sent.

use std::fmt;

const ADDED: [&str; 2] = ["STRICT_ALL_TABLES", "ERROR_FOR_DIVISION_BY_ZERO"];
/// MariaDB's.
const REMOVED: &str = "EMPTY_STRING_IS_NULL";

#[derive(Default)]
pub(super) struct Mode(Vec<String>);

impl Mode {
    pub fn strict(servers: &str) -> Self {
        let is_name = |flag: &str| flag.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let kept = servers.split(',').filter(|flag| !flag.is_empty() && *flag != REMOVED && is_name(flag));
        Self(kept.chain(ADDED).map(str::to_owned).collect())
    }

    /// Whether a backslash between these quotes escapes the next character.
    pub fn escapes_within(&self, quote: u8) -> bool {
        let has = |wanted: &str| self.0.iter().any(|flag| flag == wanted);
        let is_string = quote == b'\'' || (quote == b'"' && !has("ANSI_QUOTES"));
        is_string && !has("NO_BACKSLASH_ESCAPES")
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(","))
    }
}
