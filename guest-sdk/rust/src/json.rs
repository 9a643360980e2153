//! Cuts fields out of a JSON payload. What stays keeps its text, so that no number passes through a float.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};

/// A list of fields in a plugin's settings. Each is a top-level name, or a JSON Pointer through objects.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct Fields(Vec<Vec<String>>);

impl From<Vec<String>> for Fields {
    fn from(fields: Vec<String>) -> Self {
        let path = |field: String| match field.strip_prefix('/') {
            Some(pointer) => {
                pointer.split('/').map(|name| name.replace("~1", "/").replace("~0", "~")).collect()
            }
            None => vec![field],
        };
        Self(fields.into_iter().map(path).collect())
    }
}

impl Fields {
    /// The payload without these fields. `None` if it is not a JSON object, or has none of them.
    pub fn strip(&self, payload: &[u8]) -> Option<Vec<u8>> {
        let paths: Vec<_> = self.0.iter().map(Vec::as_slice).collect();
        without(payload, &paths).map(|object| object.get().into())
    }
}

fn without(object: &[u8], paths: &[&[String]]) -> Option<Box<RawValue>> {
    if paths.is_empty() {
        return None;
    }
    let mut members: BTreeMap<String, Box<RawValue>> = serde_json::from_slice(object).ok()?;
    let mut changed = false;
    members.retain(|name, value| {
        let below = paths.iter().filter_map(|path| path.strip_prefix(std::slice::from_ref(name)));
        let below: Vec<_> = below.collect();
        let is_named = below.iter().any(|rest| rest.is_empty());
        if is_named {
            changed = true;
        } else if let Some(smaller) = without(value.get().as_bytes(), &below) {
            (*value, changed) = (smaller, true);
        }
        !is_named
    });
    changed.then(|| to_raw_value(&members).ok())?
}
