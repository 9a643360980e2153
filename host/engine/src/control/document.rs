//! The desired state as the store keeps it, in JSON that hosts of several releases read and write.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{desired::Desired, overrides::Overrides};

/// 0.1.0 refuses a whole document if `overrides` has any other key, so others are stored apart.
const FIRST_OVERRIDES: [&str; 4] = ["concurrency", "rate", "priority", "reorder"];
const LATER_OVERRIDES: &str = "later_overrides";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Document {
    /// 0 while none is stored.
    pub version: u64,
    /// Empty while none is stored.
    pub json: String,
}

impl Document {
    pub fn read(&self) -> serde_json::Result<Desired> {
        let members = self.members()?;
        let overrides = members["overrides"].as_object().into_iter().flatten();
        let unknown =
            overrides.filter(|(key, value)| !value.is_null() && Overrides::keys().all(|it| it != *key));
        let unknown_overrides = unknown.map(|(key, _)| key.clone()).collect();
        let untracked_version = members["untracked_version"].as_u64().unwrap_or(self.version);
        Ok(Desired {
            version: self.version,
            untracked_version,
            unknown_overrides,
            ..serde_json::from_value(members)?
        })
    }

    /// The next version. It keeps the members of this one that this release does not know.
    pub fn followed_by(&self, desired: &Desired) -> serde_json::Result<Self> {
        let mut members = serde_json::to_value(desired)?;
        keep_unknown(&self.members()?, &serde_json::to_value(self.read()?)?, &mut members);
        split_overrides(&mut members)?;
        let next = Self { version: self.version + 1, json: members.to_string() };
        // What no host could read back, such as settings nested too deep, would block every later command.
        next.read().map(|_| next)
    }

    /// With all overrides in one place.
    fn members(&self) -> serde_json::Result<Value> {
        let mut members: Map<_, _> =
            if self.json.is_empty() { Map::new() } else { serde_json::from_str(&self.json)? };
        join_overrides(&mut members)?;
        Ok(members.into())
    }
}

/// For an object with `overrides` that other releases will read.
pub fn split_overrides(members: &mut Value) -> serde_json::Result<()> {
    let overrides: Map<_, _> = serde_json::from_value(members["overrides"].take())?;
    let (first, later): (Map<_, _>, Map<_, _>) =
        overrides.into_iter().partition(|(key, _)| FIRST_OVERRIDES.contains(&key.as_str()));
    (members["overrides"], members[LATER_OVERRIDES]) = (first.into(), later.into());
    Ok(())
}

pub fn join_overrides(members: &mut Map<String, Value>) -> serde_json::Result<()> {
    let mut overrides = Map::new();
    for part in ["overrides", LATER_OVERRIDES].into_iter().filter_map(|name| members.remove(name)) {
        overrides.extend(serde_json::from_value::<Map<_, _>>(part)?);
    }
    members.insert("overrides".to_owned(), overrides.into());
    Ok(())
}

/// `known` is `stored` as this release understands it. The items of a list are told apart by their `id`.
fn keep_unknown(stored: &Value, known: &Value, new: &mut Value) {
    match (stored, known, new) {
        (Value::Object(stored), Value::Object(known), Value::Object(new)) => {
            for (name, value) in stored {
                match (known.get(name), new.get_mut(name)) {
                    (Some(known), Some(new)) => keep_unknown(value, known, new),
                    (None, None) => drop(new.insert(name.clone(), value.clone())),
                    _ => {}
                }
            }
        }
        (Value::Array(stored), Value::Array(known), Value::Array(new)) => {
            for (stored, known) in stored.iter().zip(known).filter(|(stored, _)| stored.get("id").is_some()) {
                if let Some(new) = new.iter_mut().find(|new| new.get("id") == stored.get("id")) {
                    keep_unknown(stored, known, new);
                }
            }
        }
        _ => {}
    }
}
