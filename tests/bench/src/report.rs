//! Figures, their targets, and how they are printed.

use std::{collections::BTreeMap, time::Duration};

use comfy_table::{CellAlignment, Table, presets::NOTHING};
use serde::Serialize;
use serde_json::json;
use weir_test_support::Usage;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Target {
    AtLeast(f64),
    AtMost(f64),
}

pub struct Figure {
    name: String,
    value: f64,
    unit: &'static str,
    /// The lowest and the highest of several rounds, whose median is the value.
    spread: Option<(f64, f64)>,
    target: Option<Target>,
    /// Its key in the line that ends `--headline`.
    headline: Option<&'static str>,
}

impl Figure {
    pub fn new(name: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self { name: name.into(), value, unit, spread: None, target: None, headline: None }
    }

    pub fn median(name: impl Into<String>, rounds: impl Iterator<Item = f64>, unit: &'static str) -> Self {
        let mut rounds: Vec<_> = rounds.collect();
        rounds.sort_by(f64::total_cmp);
        let last = rounds.len() - 1;
        let spread = (last > 0).then_some((rounds[0], rounds[last]));
        Self { spread, ..Self::new(name, rounds[last / 2].midpoint(rounds[last.div_ceil(2)]), unit) }
    }

    pub fn rate(name: impl Into<String>, per_second: f64) -> Self {
        Self::new(name, per_second, "messages/s")
    }

    pub fn millis(name: impl Into<String>, time: Duration) -> Self {
        Self::new(name, time.as_secs_f64() * 1e3, "ms")
    }

    pub fn messages(name: impl Into<String>, count: u64) -> Self {
        Self::new(name, count as f64, "messages")
    }

    pub fn ratio(name: impl Into<String>, ratio: f64) -> Self {
        Self::new(name, ratio, "ratio")
    }

    pub fn peak_memory(name: impl Into<String>, usage: Usage) -> Self {
        Self::new(name, usage.peak_rss_bytes as f64 / 1e6, "MB")
    }

    pub fn headline(self, key: &'static str) -> Self {
        Self { headline: Some(key), ..self }
    }

    pub fn at_least(self, bound: f64) -> Self {
        Self { target: Some(Target::AtLeast(bound)), ..self }
    }

    pub fn at_most(self, bound: f64) -> Self {
        Self { target: Some(Target::AtMost(bound)), ..self }
    }

    pub fn as_pace(&self) -> Option<(&str, f64)> {
        (self.unit == "messages/s").then_some((&self.name, self.value))
    }

    fn is_met(&self) -> Option<bool> {
        self.target.map(|target| match target {
            Target::AtLeast(bound) => self.value >= bound,
            Target::AtMost(bound) => self.value <= bound,
        })
    }
}

pub fn print(benchmark: &str, figures: &[Figure], as_json: bool) {
    if as_json {
        for figure @ Figure { name, value, unit, spread, target, .. } in figures {
            let line = json!({
                "benchmark": benchmark, "figure": name, "value": value, "unit": unit,
                "spread": spread, "target": target, "met": figure.is_met(),
            });
            println!("{line}");
        }
        return;
    }
    let mut table = Table::new();
    table.load_preset(NOTHING);
    for figure in figures {
        let verdict = if figure.is_met() == Some(true) { "met" } else { "MISSED" };
        let target = figure.target.map_or_else(String::new, |target| match target {
            Target::AtLeast(bound) => format!("at least {bound}: {verdict}"),
            Target::AtMost(bound) => format!("at most {bound}: {verdict}"),
        });
        let decimals = if figure.value < 100.0 { 2 } else { 0 };
        let value = format!("{:.decimals$}", figure.value);
        let spread = figure.spread.map(|(low, high)| format!("({low:.decimals$} to {high:.decimals$})"));
        table.add_row([&figure.name, &value, figure.unit, &spread.unwrap_or_default(), &target]);
    }
    if let Some(values) = table.column_mut(1) {
        values.set_cell_alignment(CellAlignment::Right);
    }
    println!("{benchmark}\n{}\n", table.trim_fmt());
}

/// Of several figures with one key, the lowest counts.
pub fn print_headline<'a>(figures: impl Iterator<Item = &'a Figure>, as_json: bool) {
    let mut ratios = BTreeMap::new();
    for (key, value) in figures.filter_map(|figure| Some((figure.headline?, figure.value))) {
        ratios.entry(key).and_modify(|lowest| *lowest = value.min(*lowest)).or_insert(value);
    }
    if as_json {
        println!("{}", json!(ratios));
    } else {
        let ratios: Vec<_> = ratios.iter().map(|(key, ratio)| format!("{key} {ratio:.2}")).collect();
        println!("{}", ratios.join(", "));
    }
}
