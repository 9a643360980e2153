//! An OpenTelemetry Collector, built from its Go modules. It takes OTLP and writes it to files, as JSON.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    certificates, install,
    process::{Server, Signal, free_ports, is_listening, run},
};

/// Change this with the sources, so that the program is built again.
const BUILD: &str = "otelcol-0.165.0";
/// For a machine that has none. Debian's is too old.
const GO: &str = "1.26.3";
const SOURCES: [(&str, &str); 3] = [
    ("main.go", include_str!("collector/main.go")),
    ("go.mod", include_str!("collector/go.mod")),
    ("go.sum", include_str!("collector/go.sum")),
];

/// A private collector, killed when dropped.
pub struct Collector {
    server: Server,
    dir: tempfile::TempDir,
    scheme: &'static str,
    grpc_port: u16,
    http_port: u16,
}

impl Collector {
    pub fn start() -> Result<Self> {
        Self::launch(false)
    }

    /// With TLS, for clients that show a certificate. See [`Collector::file`].
    pub fn start_secure() -> Result<Self> {
        Self::launch(true)
    }

    fn launch(is_secure: bool) -> Result<Self> {
        let program = install()?;
        let dir = tempfile::Builder::new().prefix("weir-collector-").tempdir()?;
        let [grpc_port, http_port] = free_ports()?;
        let listener = |port| {
            let mut listener = json!({ "endpoint": format!("127.0.0.1:{port}") });
            if is_secure {
                listener["tls"] = json!({
                    "cert_file": certificates::CERTIFICATE,
                    "key_file": certificates::KEY,
                    "client_ca_file": certificates::CA,
                });
            }
            listener
        };
        let file = |signal| json!({ "path": format!("{signal}.json"), "flush_interval": "50ms" });
        let pipeline = |signal| json!({ "receivers": ["otlp"], "exporters": [format!("file/{signal}")] });
        let config = json!({
            "receivers": { "otlp": { "protocols": { "grpc": listener(grpc_port), "http": listener(http_port) } } },
            "exporters": { "file/traces": file("traces"), "file/metrics": file("metrics") },
            "service": { "pipelines": { "traces": pipeline("traces"), "metrics": pipeline("metrics") } },
        });
        fs::write(dir.path().join("config.yaml"), config.to_string())?;
        if is_secure {
            certificates::write(dir.path())?;
        }
        let server = Server::start(
            Command::new(program).args(["--config", "config.yaml"]).current_dir(&dir),
            &dir.path().join("collector.log"),
            || is_listening(grpc_port) && is_listening(http_port),
        )?;
        Ok(Self { server, dir, scheme: if is_secure { "https" } else { "http" }, grpc_port, http_port })
    }

    /// The endpoint for a value of `OTEL_EXPORTER_OTLP_PROTOCOL`.
    pub fn endpoint(&self, protocol: &str) -> String {
        let port = if protocol == "grpc" { self.grpc_port } else { self.http_port };
        format!("{}://127.0.0.1:{port}", self.scheme)
    }

    /// The path of one of the [`certificates`]. The server's own also serves a client.
    pub fn file(&self, name: &str) -> String {
        self.dir.path().join(name).display().to_string()
    }

    /// Every span so far in OTLP's JSON, with its resource added as the member `resource`.
    pub fn spans(&self) -> Result<Vec<Value>> {
        self.items("traces.json", ["resourceSpans", "scopeSpans", "spans"])
    }

    /// For more spans than are worth parsing.
    pub fn count_spans_with(&self, attribute: &str) -> Result<usize> {
        let text = fs::read(self.dir.path().join("traces.json"))?;
        Ok(String::from_utf8_lossy(&text).matches(&format!("\"{attribute}\"")).count())
    }

    /// Every metric of every export, like [`Collector::spans`], the oldest first.
    pub fn metrics(&self) -> Result<Vec<Value>> {
        self.items("metrics.json", ["resourceMetrics", "scopeMetrics", "metrics"])
    }

    /// Connections are still accepted, and nothing is answered.
    pub fn freeze(&self) -> Result<()> {
        self.server.signal(Signal::STOP)
    }

    pub fn thaw(&self) -> Result<()> {
        self.server.signal(Signal::CONT)
    }

    fn items(&self, file: &str, [resources, scopes, items]: [&str; 3]) -> Result<Vec<Value>> {
        let bytes = fs::read(self.dir.path().join(file))?;
        let mut found = Vec::new();
        // The last line may be half written.
        for line in bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            let export: Value = serde_json::from_slice(line)?;
            for resource in list(&export[resources]) {
                for item in list(&resource[scopes]).flat_map(|scope| list(&scope[items])) {
                    let mut item = item.clone();
                    item["resource"] = resource["resource"].clone();
                    found.push(item);
                }
            }
        }
        Ok(found)
    }
}

/// An attribute of a span, a data point or a resource, as text.
pub fn attribute(of: &Value, key: &str) -> Option<String> {
    let pair = list(&of["attributes"]).find(|pair| pair["key"] == key)?;
    let value = pair["value"].as_object()?.values().next()?;
    Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The program. The first call on a machine builds it, which takes some minutes.
pub fn install() -> Result<PathBuf> {
    let dir = install::cached(BUILD, |dir| {
        eprintln!("Building the OpenTelemetry Collector");
        for (name, text) in SOURCES {
            fs::write(dir.join(name), text)?;
        }
        build(dir)
    })?;
    Ok(dir.join("otelcol"))
}

fn build(dir: &Path) -> Result<()> {
    let mut go = Command::new(match install::find("go") {
        Some(go) => go,
        None => install::conda(&format!("go-{GO}"), &[&format!("go-nocgo={GO}")])?.join("bin/go"),
    });
    // Any Go from 1.21 on fetches the version that go.mod names.
    go.env("GOTOOLCHAIN", "auto").env("CGO_ENABLED", "0").current_dir(dir);
    // Unoptimised, it compiles sooner.
    run(go.args([
        "build",
        "-buildvcs=false",
        "-gcflags=all=-N -l -dwarf=false",
        "-ldflags=-s",
        "-o",
        "otelcol",
    ]))
    .map(drop)
}
