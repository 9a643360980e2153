//! The configuration as a JSON Schema, for editors.
//!
//! Rules that span keys, and the ranges of durations and sizes, are left to `weir check`.

use serde_json::Value;

use crate::config::config;

/// As `weir schema` prints it and `config/weir.schema.json` keeps it.
pub fn schema_text() -> String {
    format!("{:#}\n", schema())
}

pub fn schema() -> Value {
    let mut schema = config().shape.schema;
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "Weir's configuration".into();
    schema
}
