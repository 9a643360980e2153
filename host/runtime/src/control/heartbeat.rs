//! A host's status in the form that hosts of every release can read.

use std::time::Duration;

use serde_json::Value;
use weir_api::HostStatus;
use weir_config::durations::millis;
use weir_engine::control::{join_overrides, split_overrides};
use weir_store::Heartbeat;

/// Five missed heartbeats.
const SILENCE: Duration = Duration::from_secs(5);

pub(super) fn write(status: &HostStatus) -> serde_json::Result<String> {
    let mut status = serde_json::to_value(status)?;
    pipelines(&mut status).try_for_each(split_overrides)?;
    Ok(status.to_string())
}

/// A host of another version may say more, or something that this one cannot read. It is still listed.
pub(super) fn read(beat: Heartbeat) -> HostStatus {
    HostStatus {
        host: beat.host,
        silent_ms: millis(beat.silent_for),
        live: beat.silent_for < SILENCE,
        ..parse(&beat.json).unwrap_or_default()
    }
}

fn parse(json: &str) -> serde_json::Result<HostStatus> {
    let mut status = serde_json::from_str(json)?;
    pipelines(&mut status).filter_map(Value::as_object_mut).try_for_each(join_overrides)?;
    serde_json::from_value(status)
}

fn pipelines(status: &mut Value) -> impl Iterator<Item = &mut Value> {
    status.get_mut("pipelines").and_then(Value::as_array_mut).into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_override_that_0_1_0_would_refuse_is_carried_apart() {
        let overrides = json!({ "concurrency": 5, "fair": { "by": "key" } });
        let status: HostStatus =
            serde_json::from_value(json!({ "pipelines": [{ "overrides": overrides }] })).unwrap();
        let written = write(&status).unwrap();
        assert_eq!(
            serde_json::from_str::<Value>(&written).unwrap()["pipelines"][0]["overrides"],
            json!({ "concurrency": 5, "rate": null, "priority": null, "reorder": null })
        );
        assert_eq!(parse(&written).unwrap().pipelines[0].overrides, status.pipelines[0].overrides);
    }
}
