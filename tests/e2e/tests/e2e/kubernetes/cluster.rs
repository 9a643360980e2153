//! An API server that admits only restricted pods, and the chart on it.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use weir_services::Kubernetes;
use weir_test_support::{Output, Site, output_of};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../config/helm/weir");
pub const NAMESPACE: &str = "default";

pub struct Cluster {
    server: Kubernetes,
    site: Site,
}

impl Cluster {
    pub fn start() -> Self {
        let site = Site::reserve();
        let cluster = Self { server: Kubernetes::start(site.dir()).unwrap(), site };
        cluster.apply(json!([
            { "apiVersion": "v1", "kind": "Namespace", "metadata": {
                "name": NAMESPACE, "labels": { "pod-security.kubernetes.io/enforce": "restricted" },
            } },
            { "apiVersion": "v1", "kind": "ServiceAccount", "metadata": { "name": "default" } },
            custom_kind("keda.sh", "v1alpha1", "ScaledObject"),
            custom_kind("keda.sh", "v1alpha1", "TriggerAuthentication"),
            custom_kind("monitoring.coreos.com", "v1", "ServiceMonitor"),
        ]));
        cluster.kubectl(&["wait", "--for=condition=Established", "--timeout=50s", "crd", "--all"]);
        cluster
    }

    /// `helm ARGS CHART`, with these values.
    pub fn helm(&self, args: &[&str], values: &Value) -> Output {
        let mut helm = self.server.helm();
        helm.args(args).args([CHART, "--values", &self.file(values.to_string())]);
        output_of(helm)
    }

    /// Installs or upgrades. The server applies the objects, and so refuses fields that it does not know.
    #[track_caller]
    pub fn release(&self, name: &str, values: &Value) {
        let output = self.helm(&["upgrade", "--install", "--server-side=true", name], values);
        assert!(output.code == Some(0) && output.stderr.is_empty(), "{}", output.text());
    }

    #[track_caller]
    pub fn apply(&self, objects: Value) {
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects });
        self.kubectl(&["apply", "--server-side", "--validate=strict", "-f", &self.file(list.to_string())]);
    }

    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Value {
        serde_json::from_str(&self.kubectl(&["get", kind, name, "--output=json"])).unwrap()
    }

    /// What a reference with a `name` and a `key` points to.
    #[track_caller]
    pub fn secret(&self, reference: &Value) -> String {
        let secret = self.get("secret", text(&reference["name"]));
        String::from_utf8(decoded(&secret["data"][text(&reference["key"])])).unwrap()
    }

    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        let mut kubectl = self.server.kubectl();
        kubectl.args(args);
        let output = output_of(kubectl);
        assert_eq!(output.code, Some(0), "{}", output.text());
        output.stdout
    }

    fn file(&self, text: String) -> String {
        let path = self.site.dir().join("input.json");
        fs::write(&path, text).unwrap();
        path.display().to_string()
    }
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

#[track_caller]
pub fn decoded(value: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(text(value)).unwrap()
}

/// Stands in for an operator's own definition, and takes any fields.
fn custom_kind(group: &str, version: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema =
        json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.{group}") },
        "spec": {
            "group": group, "scope": "Namespaced", "names": { "kind": kind, "plural": plural },
            "versions": [{ "name": version, "served": true, "storage": true, "schema": schema }],
        },
    })
}
