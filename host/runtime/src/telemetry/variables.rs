//! Reads `OTEL_*` variables. The SDK falls back to a default on a bad value; here that is an error.

use std::{collections::BTreeMap, env, fmt::Display, fs, ops::RangeInclusive};

use weir_config::ConfigError;

pub struct Variables(BTreeMap<String, String>);

#[derive(Clone, Copy)]
pub struct Variable<'a> {
    pub name: &'a str,
    pub value: &'a str,
}

impl FromIterator<(String, String)> for Variables {
    fn from_iter<Pairs: IntoIterator<Item = (String, String)>>(pairs: Pairs) -> Self {
        Self(pairs.into_iter().filter(|(name, _)| name.starts_with("OTEL_")).collect())
    }
}

impl Variables {
    pub fn of_process() -> Self {
        env::vars_os()
            .map(|(name, value)| (name.display().to_string(), value.display().to_string()))
            .collect()
    }

    /// An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<Variable<'_>> {
        let (name, value) = self.0.get_key_value(name)?;
        Some(Variable { name, value: value.trim() }).filter(|variable| !variable.value.is_empty())
    }
}

impl<'a> Variable<'a> {
    pub fn error(self, problem: impl Display) -> ConfigError {
        ConfigError::at(self.name, problem)
    }

    pub fn expected(self, what: impl Display) -> ConfigError {
        self.error(format_args!("expected {what}, found {:?}", self.value))
    }

    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T, ConfigError> {
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(self.value));
        found.map(|&(_, choice)| choice).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            self.expected(format_args!("one of {}", names.join(", ")))
        })
    }

    pub fn flag(self) -> Result<bool, ConfigError> {
        self.choice(&[("true", true), ("false", false)])
    }

    pub fn number(self, of: &str, range: RangeInclusive<u64>) -> Result<u64, ConfigError> {
        let number = self.value.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| {
            self.expected(format_args!("a number of {of} from {} to {}", range.start(), range.end()))
        })
    }

    /// The parts between its commas.
    pub fn items(self) -> impl Iterator<Item = Variable<'a>> {
        let values = self.value.split(',').map(str::trim).filter(|value| !value.is_empty());
        values.map(move |value| Variable { value, ..self })
    }

    /// Checks a list of `name=value`. The error quotes none of it, since values may be secrets.
    pub fn check_pairs(self, is_valid: impl Fn(&str, &str) -> bool) -> Result<(), ConfigError> {
        let is_pair = |item: Variable| {
            item.value.split_once('=').is_some_and(|(name, value)| is_valid(name.trim(), value.trim()))
        };
        match self.items().position(|item| !is_pair(item)) {
            Some(index) => Err(self.error(format_args!(
                "item {} is not of the form name=value; put commas between items",
                index + 1
            ))),
            None => Ok(()),
        }
    }

    /// The contents of the file that it names. The error does not quote it: it may be a key, given in place of its path.
    pub fn file(self) -> Result<Vec<u8>, ConfigError> {
        fs::read(self.value)
            .map_err(|error| self.error(format_args!("cannot read the file that it names: {error}")))
    }
}
