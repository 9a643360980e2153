//! Other projects' clients, as the scripts in `peers/` use them: Confluent's serializers and the CloudEvents SDK.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};
use weir_services::{install, process::is_listening, registry};
use weir_test_support::{Kafka, Process, Site, eventually, output_of};

fn python(script: &str) -> Command {
    let (python, packages) =
        install::python_with("e2e-peers", include_str!("../../peers/requirements.txt")).unwrap();
    let mut command = Command::new(python);
    command.env("PYTHONPATH", packages).env("TZ", "UTC").arg("-B");
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("peers").join(script));
    command
}

/// Runs a script with the broker and the shared registry, and gives what it printed.
#[track_caller]
pub fn confluent(script: &str, kafka: &Kafka, args: &[&str]) -> String {
    let (mut command, scratch) = (python(script), tempfile::tempdir().unwrap());
    command.args([kafka.servers(), &registry::url(registry::PORT)]).args(args).current_dir(&scratch);
    let _turn = registry::turn_to_write().unwrap();
    let output = output_of(command);
    assert_eq!(output.code, Some(0), "{}", output.text());
    output.stdout
}

/// `peers/service.py`.
pub struct Service {
    _process: Process,
    site: Site,
}

impl Service {
    pub fn start() -> Self {
        let site = Site::reserve();
        let process =
            Process::spawn(python("service.py").arg(site.port().to_string()).arg(site.dir().join("events")));
        eventually("the service listens", || is_listening(site.port()));
        Self { _process: process, site }
    }

    /// A pipeline's keys for delivering to it.
    pub fn keys(&self) -> Value {
        let url = |path: &str| format!("http://127.0.0.1:{}/{path}", self.site.port());
        let oauth2 = json!({ "token_url": url("token"), "client_id": "weir", "client_secret": "hush" });
        json!({
            "handler": "builtin:push",
            "settings": { "url": url("events") },
            "allow": { "http": [{ "url": url("events"), "oauth2": oauth2 }] },
        })
    }

    /// Those that it has accepted, in order. Each has its attributes, and `data`.
    pub fn events(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.site.dir().join("events")).unwrap_or_default();
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
