//! Where in a plugin a reason was made. The SDKs end a reason with `U+001F`, then `TYPE@FILE:LINE`.
//!
//! `TYPE` is that of an uncaught exception, or `HTTP 404` for a status that the SDK mapped. It is empty for
//! an outcome that the plugin's own code chose. Both parts go into a class, so one that is not plainly a
//! name in source code is ignored.

const SEPARATOR: char = '\u{1f}';
const NAME_BYTES: usize = 64;
const LINE_DIGITS: usize = 6;
const EXTENSIONS: [&str; 9] = ["rs", "py", "ts", "mts", "cts", "js", "mjs", "cjs", "tsx"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// The plugin's own code chose the outcome, at this place.
    Chosen(Option<String>),
    /// The SDK mapped a status, which may be one from inside a response's body. Holds the class.
    Status(String),
    /// Holds the class.
    Exception(String),
}

impl Origin {
    /// The reason without its suffix, and what that says.
    pub fn split(reason: &str) -> (&str, Option<Self>) {
        let Some((text, (kind, place))) =
            reason.rsplit_once(SEPARATOR).and_then(|(text, suffix)| Some((text, suffix.split_once('@')?)))
        else {
            return (reason, None);
        };
        let place = is_place(place).then(|| place.to_owned());
        let origin = if kind.is_empty() {
            Self::Chosen(place)
        } else if kind.strip_prefix("HTTP ").is_some_and(|status| status.len() == 3 && is_number(status)) {
            Self::Status(kind.to_owned())
        } else {
            Self::Exception(at(if is_name(kind, b"_") { kind } else { "an exception" }, place.as_deref()))
        };
        (text, Some(origin))
    }
}

pub(crate) fn at(what: &str, place: Option<&str>) -> String {
    place.map_or_else(|| what.to_owned(), |place| format!("{what} at {place}"))
}

/// `FILE:LINE` from a line that begins as a Rust panic does: `panicked at src/lib.rs:31:9: …`.
pub(crate) fn place_of_panic(line: &str) -> Option<String> {
    let mut parts = line.strip_prefix("panicked at ")?.split(':');
    let place = format!("{}:{}", parts.next()?.rsplit(['/', '\\']).next()?, parts.next()?);
    is_place(&place).then_some(place)
}

fn is_place(text: &str) -> bool {
    text.split_once(':').is_some_and(|(file, line)| {
        let is_source = file.rsplit_once('.').is_some_and(|(_, extension)| EXTENSIONS.contains(&extension));
        is_source && is_name(file, b"_-.") && line.len() <= LINE_DIGITS && is_number(line)
    })
}

fn is_name(text: &str, marks: &[u8]) -> bool {
    text.len() <= NAME_BYTES
        && text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte))
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_from_source_code_pass_into_a_class() {
        let exception = |class: &str| Origin::Exception(class.into());
        for (suffix, expected) in [
            ("@lib.rs:31", Origin::Chosen(Some("lib.rs:31".into()))),
            ("KeyError@plugin.py:7", exception("KeyError at plugin.py:7")),
            ("HTTP 404@", Origin::Status("HTTP 404".into())),
            ("ada@example.com:1", exception("ada")),
            ("4111-1111@4111.rs:1", exception("an exception")),
            ("HTTP 4111@lib.rs:41111111", exception("an exception")),
            ("@card 4111.rs:1", Origin::Chosen(None)),
        ] {
            assert_eq!(Origin::split(&format!("a\u{1f}b\u{1f}{suffix}")), ("a\u{1f}b", Some(expected)));
        }
        assert_eq!(Origin::split("a\u{1f}b"), ("a\u{1f}b", None));
        assert_eq!(place_of_panic("panicked at src/lib.rs:31:9: 4111").as_deref(), Some("lib.rs:31"));
        assert_eq!(place_of_panic("panicked at card:4111"), None);
    }
}
