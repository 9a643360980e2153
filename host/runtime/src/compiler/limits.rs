//! The limits on compiling. They come from the environment, since some commands that compile read no file.

use std::{env, fmt::Display, str::FromStr, time::Duration};

use bytesize::{ByteSize, GIB};
use weir_config::ConfigError;

pub const MEMORY_VARIABLE: &str = "WEIR_COMPILE_MEMORY";
pub const TIMEOUT_VARIABLE: &str = "WEIR_COMPILE_TIMEOUT";
const MEMORY_BYTES: u64 = 2 * GIB;
/// Less than `weir swap` waits for its answer.
const TIMEOUT: Duration = Duration::from_mins(4);

#[derive(Clone, Copy)]
pub struct Limits {
    pub memory_bytes: u64,
    pub timeout: Duration,
}

impl Limits {
    pub fn from_environment() -> Result<Self, ConfigError> {
        Ok(Self {
            memory_bytes: variable(MEMORY_VARIABLE)?.map_or(MEMORY_BYTES, |size: ByteSize| size.as_u64()),
            timeout: variable::<humantime::Duration>(TIMEOUT_VARIABLE)?.map_or(TIMEOUT, Into::into),
        })
    }
}

fn variable<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>, ConfigError> {
    let text = env::var(name).ok().filter(|text| !text.is_empty());
    text.map(|text| text.parse().map_err(|error| ConfigError::at(name, error))).transpose()
}
