//! The files that are made from the declared keys: the JSON Schema, and the tables of the manual.

use std::{env, fs, path::Path};

use crate::{config::config, schema_text, shape::Shape};

/// Followed by the keys that the table is for, and `-->`. A key goes to the table that names it or its
/// nearest parent, and a table that names nothing takes the rest.
const TABLE_START: &str = "<!-- keys";
const TABLE_END: &str = "<!-- end of keys -->";

#[test]
fn the_kept_schema_is_current() {
    assert_current("config/weir.schema.json", |_| schema_text());
}

#[test]
fn the_tables_of_the_manual_are_current() {
    assert_current("docs/configuration.md", with_current_tables);
}

#[track_caller]
fn assert_current(file: &str, generate: impl FnOnce(&str) -> String) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(file);
    let kept = fs::read_to_string(&path).unwrap();
    let current = generate(&kept);
    if env::var_os("UPDATE_GENERATED").is_some() {
        return fs::write(path, current).unwrap();
    }
    assert!(
        kept == current,
        "{file} is out of date; run `UPDATE_GENERATED=1 cargo test -p weir-config generated`"
    );
}

fn with_current_tables(manual: &str) -> String {
    let mut pieces = manual.split(TABLE_START);
    let mut page = pieces.next().unwrap().to_owned();
    let mut tables: Vec<_> = pieces
        .map(|piece| {
            let (named, rest) = piece.split_once("-->").expect("the end of a marker");
            (named, String::new(), rest.split_once(TABLE_END).expect("the end of a table").1)
        })
        .collect();
    for (key, row) in rows("", &config().shape) {
        let is_within = |parent: &&str| format!("{key}.").starts_with(&format!("{parent}."));
        let nearness = |named: &str| match named.trim() {
            "" => Some(0),
            named => named.split_whitespace().filter(is_within).map(str::len).max(),
        };
        tables.iter_mut().max_by_key(|(named, ..)| nearness(named)).expect("a table").1 += &row;
    }
    for (named, rows, prose) in tables {
        let head = "| Key | Default | Values | Meaning |\n| --- | --- | --- | --- |";
        page += &format!("{TABLE_START}{named}-->\n\n{head}\n{rows}\n{TABLE_END}{prose}");
    }
    page
}

/// Each key's dotted name, and its row.
fn rows(parent: &str, table: &Shape) -> Vec<(String, String)> {
    let mut all = Vec::new();
    for key in &table.keys {
        let (name, Shape { default, values, .. }) = (format!("{parent}{}", key.name), &key.shape);
        if !(key.shape.is_table() && default.is_empty()) {
            let shown =
                format!("`{}`", name.trim_start_matches("pipelines.").replace("tokens.", "tokens.NAME."));
            let cells = [&shown, default, values, &key.meaning].map(|cell| cell.replace('|', "\\|"));
            all.push((name.clone(), format!("| {} |\n", cells.join(" | "))));
        }
        all.extend(rows(&format!("{name}."), &key.shape));
    }
    all
}
