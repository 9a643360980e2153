//! A pipeline's keys for flow control, and the Prometheus that its queries go to.

use url::Url;
use weir_engine::FlowRules;

use super::{
    RATES, Secret,
    node::{Node, Result},
    units::{HOUR, SECOND},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Flow {
    pub rules: FlowRules,
    /// A Prometheus query.
    pub downstream_load: Option<String>,
}

impl Flow {
    pub(super) fn read(pipeline: &Node) -> Result<Self> {
        let (adaptive, interval, load) =
            (pipeline.get("adaptive"), pipeline.get("rate_interval"), pipeline.get("downstream_load"));
        let is_auto = is_auto(&pipeline.get("rate"));
        if interval.is_set() && !is_auto {
            return Err(interval.error("has no effect; set rate = \"auto\", or remove it"));
        }
        if load.is_set() && !pipeline.document.root().get("prometheus").get("url").is_set() {
            return Err(load.error("has nobody to ask; add a [prometheus] table with its `url`"));
        }
        let rules = FlowRules {
            adaptive: !adaptive.is_set() || adaptive.flag()?,
            auto_rate: interval.duration(SECOND..=HOUR)?.or(is_auto.then_some(30 * SECOND)),
            max_reject_share: pipeline.get("max_reject_share").number("a share", 0.0..=0.99)?,
        };
        Ok(Self { rules, downstream_load: load.text()?.map(str::to_owned) })
    }
}

pub(super) fn fixed_rate(node: &Node) -> Result<Option<f64>> {
    if is_auto(node) { Ok(None) } else { node.number("\"auto\" or a number of messages a second", RATES) }
}

pub(super) fn prometheus_url(table: &Node) -> Result<Option<Secret>> {
    table.only(&["url", "broker_latency", "commit_failures", "broker_disk"])?;
    let node = table.get("url");
    let is_web = |url: &str| Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    match node.secret()? {
        Some(url) if !is_web(&url) => {
            Err(node.error("is not a web address; write it as \"http://prometheus:9090\""))
        }
        url => Ok(url.map(Secret)),
    }
}

fn is_auto(rate: &Node) -> bool {
    rate.value.and_then(|value| value.as_str()).is_some_and(|text| text.trim().eq_ignore_ascii_case("auto"))
}
