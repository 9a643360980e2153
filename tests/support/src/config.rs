//! A host's configuration: built from JSON values, written as the TOML that a user would write.

use std::{env, fmt::Write, path::PathBuf};

use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Config(Value);

impl Config {
    pub fn new(servers: &str) -> Self {
        Self(json!({ "broker": { "servers": servers } }))
    }

    /// Merges tables and replaces other values.
    pub fn with(mut self, changes: Value) -> Self {
        merge(&mut self.0, changes);
        self
    }

    /// Adds a pipeline, or changes one. A new one commits often, so that its progress is seen soon.
    pub fn pipeline(mut self, name: &str, keys: Value) -> Self {
        let pipeline = &mut self.0["pipelines"][name];
        if pipeline.is_null() {
            *pipeline = json!({ "commit_interval": "100ms" });
        }
        merge(pipeline, keys);
        self
    }

    pub fn client_properties(self, properties: Value) -> Self {
        self.with(json!({ "broker": { "properties": properties } }))
    }

    pub(crate) fn admin_address(&self) -> Option<&str> {
        self.0["admin"]["listen"].as_str()
    }

    pub(crate) fn to_toml(&self) -> String {
        let mut text = String::new();
        write_table(&mut text, "", &self.0);
        text
    }
}

fn merge(base: &mut Value, changes: Value) {
    match (base, changes) {
        (Value::Object(base), Value::Object(changes)) => {
            for (key, change) in changes {
                merge(base.entry(key).or_insert(Value::Null), change);
            }
        }
        (base, change) => *base = change,
    }
}

/// JSON's strings and numbers are valid TOML as they are.
fn inline(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(",")),
        Value::Object(table) => {
            let entries = table.iter().map(|(key, value)| format!("{key:?} = {}", inline(value)));
            format!("{{ {} }}", Vec::from_iter(entries).join(", "))
        }
        plain => plain.to_string(),
    }
}

fn write_table(text: &mut String, path: &str, table: &Value) {
    let entries = || table.as_object().into_iter().flatten();
    let quoted = |key: &str| if key.contains('.') { format!("{key:?}") } else { key.to_owned() };
    for (key, value) in entries().filter(|(_, value)| !value.is_object()) {
        writeln!(text, "{} = {}", quoted(key), inline(value)).unwrap();
    }
    for (key, value) in entries().filter(|(_, value)| value.is_object()) {
        let path = if path.is_empty() { quoted(key) } else { format!("{path}.{}", quoted(key)) };
        writeln!(text, "\n[{path}]").unwrap();
        write_table(text, &path, value);
    }
}

/// Where the hosts of tests keep machine code together. The benchmark and the soak test compile their own.
pub(crate) fn shared_compile_cache() -> Option<PathBuf> {
    let is_test = env::current_exe().ok()?.parent()?.ends_with("deps");
    is_test.then(|| profile_dir().with_file_name("tmp").join("compiled-plugins"))
}

/// `target/debug` or `target/release`, whichever holds this executable.
fn profile_dir() -> PathBuf {
    let mut dir = env::current_exe().expect("the path of this executable");
    dir.pop();
    if dir.ends_with("deps") || dir.ends_with("examples") {
        dir.pop();
    }
    dir
}

pub fn weir_binary() -> PathBuf {
    let path = env::var_os("WEIR_BINARY").map_or_else(|| profile_dir().join("weir"), PathBuf::from);
    assert!(path.is_file(), "{} is missing: `cargo xtask test` builds it", path.display());
    path
}

/// The path of a built plugin.
pub fn plugin(name: &str) -> String {
    let path = PathBuf::from(format!("{}/../../target/plugins/{name}.wasm", env!("CARGO_MANIFEST_DIR")));
    assert!(path.is_file(), "{} is missing: run `cargo xtask plugins`", path.display());
    path.display().to_string()
}
