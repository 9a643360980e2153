//! Stands in for the kubelet: lays out a pod's volumes under a directory, and gives `weir` its environment.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use tempfile::TempDir;
use weir_test_support::weir_binary;

use super::cluster::{Cluster, decoded, text};

/// What Kubernetes adds for a Service named `weir`, in a pod that does not turn that off.
const SERVICE_LINKS: [(&str, &str); 5] = [
    ("WEIR_SERVICE_HOST", "10.0.0.7"),
    ("WEIR_SERVICE_PORT", "9470"),
    ("WEIR_SERVICE_PORT_ADMIN", "9470"),
    ("WEIR_PORT", "tcp://10.0.0.7:9470"),
    ("WEIR_PORT_9470_TCP_ADDR", "10.0.0.7"),
];

pub struct Pod {
    pub spec: Value,
    pub environment: BTreeMap<String, String>,
    root: TempDir,
}

impl Pod {
    /// Creates a pod from the deployment's template, which the server must admit.
    pub fn of(cluster: &Cluster, deployment: &Value, name: &str) -> Self {
        let spec = &deployment["spec"]["template"]["spec"];
        cluster.apply(
            json!([{ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": spec }]),
        );
        let mut pod =
            Self { spec: spec.clone(), environment: BTreeMap::new(), root: tempfile::tempdir().unwrap() };
        let container = &spec["containers"][0];
        let mounts = container["volumeMounts"].as_array().unwrap();
        mounts.iter().for_each(|mount| pod.mount(cluster, mount));
        for variable in container["env"].as_array().unwrap() {
            let source = &variable["valueFrom"];
            let value = match variable["value"].as_str() {
                Some(path)
                    if mounts.iter().any(|mount| Path::new(path).starts_with(text(&mount["mountPath"]))) =>
                {
                    pod.path(path).display().to_string()
                }
                Some(value) => pod.expanded(value),
                None if source["fieldRef"]["fieldPath"] == "metadata.name" => name.to_owned(),
                None => cluster.secret(&source["secretKeyRef"]),
            };
            pod.environment.insert(text(&variable["name"]).to_owned(), value);
        }
        pod
    }

    pub fn container(&self) -> &Value {
        &self.spec["containers"][0]
    }

    /// `weir`, as `kubectl exec` would run it.
    pub fn weir<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> Command {
        let mut weir = Command::new(weir_binary());
        weir.env_clear().envs(SERVICE_LINKS).envs(&self.environment).args(args);
        weir.current_dir(self.path(text(&self.container()["workingDir"])));
        weir
    }

    fn path(&self, inside: &str) -> PathBuf {
        self.root.path().join(inside.trim_start_matches('/'))
    }

    fn expanded(&self, value: &str) -> String {
        let expand =
            |value: String, (name, earlier): (_, &String)| value.replace(&format!("$({name})"), earlier);
        self.environment.iter().fold(value.to_owned(), expand)
    }

    fn mount(&self, cluster: &Cluster, mount: &Value) {
        let mut volumes = self.spec["volumes"].as_array().unwrap().iter();
        let files = files(cluster, volumes.find(|volume| volume["name"] == mount["name"]).unwrap());
        let path = self.path(text(&mount["mountPath"]));
        if let Some(file) = mount["subPath"].as_str() {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, &files[file]).unwrap();
        } else {
            fs::create_dir_all(&path).unwrap();
            files.iter().for_each(|(name, bytes)| fs::write(path.join(name), bytes).unwrap());
        }
    }
}

/// A volume of any other kind starts empty.
fn files(cluster: &Cluster, volume: &Value) -> BTreeMap<String, Vec<u8>> {
    let entries = |table: &Value, read: fn(&Value) -> Vec<u8>| -> Vec<_> {
        table.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), read(value))).collect()
    };
    let mut files = BTreeMap::new();
    if let Some(name) = volume["configMap"]["name"].as_str() {
        let map = cluster.get("configmap", name);
        files.extend(entries(&map["data"], |value| text(value).into()));
        files.extend(entries(&map["binaryData"], decoded));
    } else if let Some(name) = volume["secret"]["secretName"].as_str() {
        files.extend(entries(&cluster.get("secret", name)["data"], decoded));
    }
    files
}
