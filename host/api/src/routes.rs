//! How a [`Command`] travels: its route under `/v1/pipelines/NAME`, and its body.

use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;
use uuid::Uuid;
use weir_engine::{
    backlog::Strategy,
    control::{Command, ModeChoice, Overrides, Role},
};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PauseBody {}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AcceptBody {}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ResumeBody {
    /// Let the messages that were deferred so far come back, instead of ending a pause.
    #[serde(default)]
    pub deferred: bool,
    /// Instead, let this host run by its file although it has never read the store.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub without_store: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ModeBody {
    pub mode: ModeChoice,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SetBody {
    #[serde(default, deserialize_with = "known_values")]
    pub values: Overrides,
    /// These go back to the file's values.
    #[serde(default, deserialize_with = "known_keys")]
    pub reset: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RollbackBody {
    /// Without it, the latest swap of any role is undone.
    pub role: Option<Role>,
    /// The `id` of that swap in the status. If the latest is another by now, nothing is undone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub swap: Option<Uuid>,
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BacklogChoice {
    FreshFirst,
    Unordered,
    /// Ends either, and the drops that are under way.
    Off,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BacklogBody {
    pub strategy: BacklogChoice,
}

/// `None` for a command that only a host can make, from a plugin's bytes or from what it sees.
pub fn route_of(command: Command) -> Option<(&'static str, Value)> {
    Some(match command {
        Command::Pause => ("pause", json!(PauseBody {})),
        Command::Resume => ("resume", json!(ResumeBody::default())),
        Command::ReleaseDeferred => ("resume", json!(ResumeBody { deferred: true, without_store: false })),
        Command::Accept => ("accept", json!(AcceptBody {})),
        Command::Mode(mode) => ("mode", json!(ModeBody { mode })),
        Command::Set { values, reset } => ("set", json!(SetBody { values, reset })),
        Command::Rollback { role, expected } => ("rollback", json!(RollbackBody { role, swap: expected })),
        Command::Backlog(strategy) => {
            let strategy = match strategy {
                Some(Strategy::FreshFirst) => BacklogChoice::FreshFirst,
                Some(Strategy::Unordered) => BacklogChoice::Unordered,
                None => BacklogChoice::Off,
            };
            ("backlog", json!(BacklogBody { strategy }))
        }
        _ => return None,
    })
}

impl From<BacklogBody> for Command {
    fn from(body: BacklogBody) -> Self {
        Self::Backlog(match body.strategy {
            BacklogChoice::FreshFirst => Some(Strategy::FreshFirst),
            BacklogChoice::Unordered => Some(Strategy::Unordered),
            BacklogChoice::Off => None,
        })
    }
}

/// [`Overrides`] itself is tolerant, since the store and the heartbeats carry it too.
fn known_values<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Overrides, D::Error> {
    let values = Map::<String, Value>::deserialize(deserializer)?;
    values.keys().try_for_each(|key| check_key::<D>(key))?;
    serde_json::from_value(values.into()).map_err(D::Error::custom)
}

fn known_keys<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let keys = Vec::<String>::deserialize(deserializer)?;
    keys.iter().try_for_each(|key| check_key::<D>(key)).map(|()| keys)
}

fn check_key<'de, D: Deserializer<'de>>(key: &str) -> Result<(), D::Error> {
    if Overrides::keys().any(|known| known == key) {
        return Ok(());
    }
    let known = Vec::from_iter(Overrides::keys()).join(", ");
    Err(D::Error::custom(format!("unknown field `{key}`, expected one of {known}")))
}
