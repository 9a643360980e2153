//! The schema against the parser, which is asked through its refusals: they list what it would accept.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Site;
use crate::schema::schema;

/// Like no key and no choice, so that a refusal lists them all.
const NONSENSE: &str = "0000";

/// Valid, and with every key that the parser wants before it looks at another.
fn base() -> Value {
    let plugin = json!({ "url": "https://127.0.0.1/plugin.wasm" });
    let oauth2 = json!({ "token_url": "https://127.0.0.1", "client_id": "a", "client_secret": "b" });
    let grant = json!({ "url": "https://127.0.0.1", "oauth2": oauth2 });
    json!({
        "schema_registry": { "url": "https://127.0.0.1" },
        "broker": { "servers": "127.0.0.1:9092" },
        "admin": { "tls": { "certificate": "c", "key": "k" }, "tokens": { "any": { "role": "viewer", "token": "t" } } },
        "prometheus": { "url": "http://127.0.0.1:9090" },
        "alerts": { "url": "http://127.0.0.1:9093" },
        "pipelines": { "any": {
            "topics": "orders",
            "handler": plugin,
            "degraded_handler": plugin,
            "policy": plugin,
            "rate": "auto",
            "fair": { "by": "key", "weights": { "a": 2 }, "rate": 5, "rates": { "a": 1 } },
            "filter": { "from": "key", "only": "a" },
            "batch": { "max": 1 },
            "idempotency": { "id": "position" },
            "priority": { "from": "key" },
            "backlog": { "on_at": 2 },
            "allow": { "reorder": true, "http": grant, "sql": { "url": "postgres://db" } },
        } },
    })
}

/// Every place that the schema describes, with the forms that a value may take there.
fn places() -> Vec<(Vec<String>, Vec<Value>)> {
    fn forms(kind: &Value) -> Vec<Value> {
        kind["anyOf"]
            .as_array()
            .map_or_else(|| vec![kind.clone()], |any| any.iter().flat_map(forms).collect())
    }
    let (mut pending, mut places) = (vec![(Vec::new(), schema())], Vec::new());
    while let Some((path, kind)) = pending.pop() {
        let below = |key: &str| [path.as_slice(), &[key.to_owned()]].concat();
        for form in forms(&kind) {
            let keys = form["properties"].as_object().into_iter().flatten();
            pending.extend(keys.map(|(key, kind)| (below(key), kind.clone())));
            if form["additionalProperties"].is_object() {
                pending.push((below("any"), form["additionalProperties"].clone()));
            }
        }
        places.push((path, forms(&kind)));
    }
    places
}

fn refusal_with(path: &[String], value: Value) -> String {
    fn inline(value: &Value) -> String {
        let Value::Object(table) = value else { return value.to_string() };
        let entries: Vec<_> =
            table.iter().map(|(key, value)| format!("{key:?} = {}", inline(value))).collect();
        format!("{{ {} }}", entries.join(", "))
    }
    let mut config = base();
    let place = path.iter().fold(&mut config, |place, key| {
        // A reference stands alone in its table.
        if !place.is_object() || ["env", "file"].contains(&key.as_str()) {
            *place = json!({});
        }
        &mut place[key]
    });
    *place = value;
    let lines =
        config.as_object().unwrap().iter().map(|(key, value)| format!("{key:?} = {}\n", inline(value)));
    Site::new().load(lines.collect::<String>()).err().map(|error| error.0).unwrap_or_default()
}

fn listed(refusal: &str) -> BTreeSet<String> {
    let names = refusal.split_once("use one of: ").into_iter().flat_map(|(_, names)| names.split(", "));
    names.map(str::to_owned).collect()
}

#[test]
fn the_schema_and_the_parser_know_the_same_keys() {
    assert_eq!(refusal_with(&["data_dir".to_owned()], json!("data")), "", "the base must be valid");
    for (path, forms) in places() {
        let tables = forms.iter().filter_map(|form| form["properties"].as_object());
        let described: BTreeSet<_> = tables.flat_map(|keys| keys.keys().cloned()).collect();
        let mut known = listed(&refusal_with(&path, json!({ NONSENSE: 1 })));
        // Where a table may also be a reference, the parser tells the two apart by this key.
        if forms.iter().any(|form| form["properties"]["env"].is_object()) {
            known.extend(listed(&refusal_with(&path, json!({ "env": "A", NONSENSE: 1 }))));
        }
        if !forms.iter().any(|form| form["additionalProperties"].is_object()) {
            assert_eq!(described, known, "the keys of {:?}: the schema's, then the parser's", path.join("."));
        }
    }
}

#[test]
fn the_schema_and_the_parser_know_the_same_choices_and_ranges() {
    for (path, forms) in places().into_iter().filter(|(path, _)| !path.is_empty()) {
        let refusal = refusal_with(&path, json!(NONSENSE.replace('0', "~")));
        let choices = forms.iter().flat_map(|form| match form["type"].as_str() {
            Some("boolean") => vec!["true", "false"],
            _ => form["enum"].as_array().into_iter().flatten().filter_map(Value::as_str).collect(),
        });
        let choices: BTreeSet<_> = choices.map(str::to_owned).collect();
        assert_eq!(choices, listed(&refusal), "the choices of {:?}", path.join("."));

        let range = forms.iter().find_map(|form| form["minimum"].as_f64().zip(form["maximum"].as_f64()));
        let known = refusal.rsplit_once(" from ").and_then(|(_, range)| range.split_once(" to "));
        let known = known.and_then(|(least, most)| least.parse().ok().zip(most.parse().ok()));
        assert_eq!(range, known, "the range of {:?}: {refusal}", path.join("."));
    }
}
