//! The one error of a bad configuration.

use std::fmt;

pub type Result<T, E = ConfigError> = std::result::Result<T, E>;

/// One message that names the place and the fix, and quotes no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError(pub String);

impl ConfigError {
    pub fn at(place: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self(format!("{place}: {problem}"))
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ConfigError {}

/// The fix for a name that is not among `known`: the nearest one, or else all of them.
pub fn suggest(given: &str, known: &[&str]) -> String {
    const ALIKE: f64 = 0.82;
    let given = given.to_lowercase();
    let scored = known.iter().map(|name| (strsim::jaro_winkler(&given, &name.to_lowercase()), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, name)) if score >= ALIKE => format!("did you mean `{name}`?"),
        _ => format!("use one of: {}", known.join(", ")),
    }
}
