//! The span of one SQL statement. It holds no parameter, and no value that was written into the text.

use weir_sql::{Dialect, SqlError};

use super::{Scope, Span};

const MAX_TEXT_BYTES: usize = 1024;

pub(crate) struct Statement(Option<Span>);

impl Statement {
    pub fn begin(operation: &'static str, text: &str, dialect: Dialect) -> Self {
        let mut span = Scope::current().client_span(operation);
        if let Some(span) = &mut span {
            span.set("db.system.name", if dialect == Dialect::Postgres { "postgresql" } else { "mysql" });
            span.set("db.operation.name", operation);
            span.set("db.query.text", before_any_value(text, dialect));
        }
        Self(span)
    }

    pub fn end(self, error: Option<&SqlError>) {
        let Some(span) = self.0 else { return };
        span.end(error.map(|error| match error {
            SqlError::Denied(_) => "denied",
            SqlError::Unavailable(_) => "unavailable",
            SqlError::Conflict(_) => "conflict",
            SqlError::Data(_) => "data",
            SqlError::Limit(_) => "limit",
            SqlError::MissingTable(_) | SqlError::Other(_) => "_OTHER",
        }));
    }
}

/// Stops where a string, a number or a comment may begin. Finding its end would take the server's own settings.
fn before_any_value(text: &str, dialect: Dialect) -> String {
    let bytes = text.as_bytes();
    let is_safe = |at: usize| match bytes[at] {
        b'0'..=b'9' => {
            bytes[..at].last().is_some_and(|last| last.is_ascii_alphanumeric() || b"_$".contains(last))
        }
        b'$' => bytes.get(at + 1).is_some_and(u8::is_ascii_digit),
        b'"' => dialect == Dialect::Postgres,
        b'\'' | b'#' => false,
        _ => !bytes[at..].starts_with(b"--") && !bytes[at..].starts_with(b"/*"),
    };
    match (0..bytes.len()).find(|&at| at == MAX_TEXT_BYTES || !is_safe(at)) {
        Some(end) => format!("{}…", &text[..text.floor_char_boundary(end)]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_is_shown_up_to_its_first_value() {
        let whole = r#"UPDATE "t2" SET a = a - $1 WHERE id = $12"#;
        assert_eq!(before_any_value(whole, Dialect::Postgres), whole);
        for value in ["'secret'", "4111", "0x41", "$$secret$$", "$a$secret$a$", "/* secret */", "-- secret"] {
            assert_eq!(before_any_value(&format!("SELECT {value}, b"), Dialect::Postgres), "SELECT …");
        }
        assert_eq!(before_any_value(r#"SELECT ?, "secret""#, Dialect::Mysql), "SELECT ?, …");
        assert!(before_any_value(&"€".repeat(5000), Dialect::Mysql).len() <= MAX_TEXT_BYTES + "…".len());
    }
}
