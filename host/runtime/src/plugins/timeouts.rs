//! How long a server of plugins may keep a host waiting.

use std::time::Duration;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub(super) const SILENCE_TIMEOUT: Duration = Duration::from_secs(15);
