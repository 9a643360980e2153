//! Builds and configures Bento, a stream processor in Go that posts records without any code.

use std::{path::Path, process::Command};

use anyhow::{Context, Result};
use serde_json::json;
use tempfile::NamedTempFile;
use weir_services::{install, process::run};

const SOURCES: [&str; 2] = [include_str!("../peers/bento/main.go"), include_str!("../peers/bento/go.mod")];

/// The command, and the file that it reads. It keeps no key order, which would take one request at a time for each partition.
pub fn posting(
    [servers, topic, group]: [&str; 3],
    url: &str,
    at_once: u64,
) -> Result<(Command, NamedTempFile)> {
    let dir = install::cached(&install::name_for("bento", SOURCES), |dir| {
        let mut go = Command::new(install::find("go").context("Bento needs Go: put `go` on PATH")?);
        go.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("peers/bento"));
        run(go.args(["build", "-buildvcs=false", "-o"]).arg(dir.join("bento"))).map(drop)
    })?;
    let config = json!({
        "http": { "enabled": false },
        "logger": { "level": "ERROR" },
        "metrics": { "none": {} },
        "input": { "kafka_franz": {
            "seed_brokers": [servers], "topics": [topic], "consumer_group": group, "commit_period": "200ms",
        } },
        "output": { "http_client": {
            "url": url,
            "headers": {
                "content-type": "application/json",
                "idempotency-key": "${! @kafka_partition }-${! @kafka_offset }",
            },
            "max_in_flight": at_once,
            "transport": { "max_idle_connections": at_once },
        } },
    });
    let file = NamedTempFile::with_suffix(".yaml")?;
    serde_json::to_writer(&file, &config)?;
    let mut bento = Command::new(dir.join("bento"));
    bento.arg("--config").arg(file.path());
    Ok((bento, file))
}
