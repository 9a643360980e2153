//! Figures, their targets, and how they are printed.

use std::time::Duration;

use anyhow::Result;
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
    target: Option<Target>,
}

impl Figure {
    fn new(name: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self { name: name.into(), value, unit, target: None }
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

    pub fn cpu(name: impl Into<String>, usage: Usage, messages: u64) -> Self {
        Self::new(name, usage.cpu.as_secs_f64() * 1e6 / messages as f64, "µs/message")
    }

    pub fn at_least(self, bound: f64) -> Self {
        Self { target: Some(Target::AtLeast(bound)), ..self }
    }

    pub fn at_most(self, bound: f64) -> Self {
        Self { target: Some(Target::AtMost(bound)), ..self }
    }

    fn is_met(&self) -> Option<bool> {
        self.target.map(|target| match target {
            Target::AtLeast(bound) => self.value >= bound,
            Target::AtMost(bound) => self.value <= bound,
        })
    }
}

/// Measures three times, and keeps the whole run that has the middle score.
pub fn median_of_three<T>(mut measure: impl FnMut() -> Result<(f64, T)>) -> Result<(f64, T)> {
    let mut runs = [measure()?, measure()?, measure()?];
    runs.sort_by(|a, b| a.0.total_cmp(&b.0));
    eprintln!("  three runs: {:.2?}", runs.each_ref().map(|run| run.0));
    let [_, median, _] = runs;
    Ok(median)
}

pub fn print(benchmark: &str, figures: &[Figure], as_json: bool) {
    if as_json {
        for figure @ Figure { name, value, unit, target } in figures {
            let line = json!({
                "benchmark": benchmark, "figure": name, "value": value, "unit": unit,
                "target": target, "met": figure.is_met(),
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
        table.add_row([&figure.name, &format!("{:.decimals$}", figure.value), figure.unit, &target]);
    }
    if let Some(values) = table.column_mut(1) {
        values.set_cell_alignment(CellAlignment::Right);
    }
    println!("{benchmark}\n{}\n", table.trim_fmt());
}
