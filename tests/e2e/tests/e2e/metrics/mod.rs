//! `/metrics`, OTLP and `/healthz`, read by Prometheus's own tools and a real collector.

mod health;
mod otlp;
mod plugins;
mod prometheus;
mod series;

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use weir_services::prometheus::promtool;
use weir_test_support::{Host, eventually};

/// One scrape.
pub struct Page(String);

impl Page {
    #[track_caller]
    pub fn of(host: &Host) -> Self {
        let mut text = None;
        eventually("/metrics answers", || {
            let response = host.admin_response("/metrics").filter(|it| it.starts_with("HTTP/1.1 200"));
            text = response.and_then(|it| Some(it.split_once("\r\n\r\n")?.1.to_owned()));
            text.is_some()
        });
        Self(text.unwrap())
    }

    #[track_caller]
    pub fn once(host: &Host, what: &str, holds: impl Fn(&Self) -> bool) -> Self {
        eventually(what, || holds(&Self::of(host)));
        Self::of(host)
    }

    /// Of the series with this name and these labels, among others.
    pub fn values(&self, name: &str, labels: &[(&str, &str)]) -> Vec<f64> {
        let value = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            let has = |(label, value): &(&str, &str)| series.contains(&format!("{label}={value:?}"));
            (series.split('{').next() == Some(name) && labels.iter().all(has)).then(|| value.parse().unwrap())
        };
        self.0.lines().filter_map(value).collect()
    }

    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.values(name, labels).iter().sum()
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.0.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
    }

    #[track_caller]
    fn assert_passes_promtool(&self, host: &Host) {
        let file = host.dir().join("metrics.txt");
        fs::write(&file, &self.0).unwrap();
        let checked =
            promtool().unwrap().args(["check", "metrics"]).stdin(File::open(file).unwrap()).output();
        let checked = checked.unwrap();
        assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
    }
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path).canonicalize().unwrap()
}
