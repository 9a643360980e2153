//! A private Kubernetes API server on its own etcd, with `kubectl` and `helm`.
//!
//! It validates, admits and stores objects. There are no controllers and no nodes, so nothing runs.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::{
    certificates::{self, CA, CERTIFICATE, KEY},
    install,
    process::{Server, free_ports, is_listening, run},
};

const PACKAGES: [&str; 4] =
    ["etcd=3.4.16", "kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "kubernetes-helm=4.2.0"];
const TOKEN: &str = "loopback-only";

/// Dropping it ends both servers.
pub struct Kubernetes {
    servers: Vec<Server>,
    programs: PathBuf,
    dir: PathBuf,
}

impl Kubernetes {
    /// Keeps its files in `dir`.
    pub fn start(dir: &Path) -> Result<Self> {
        let programs = install::conda("kubernetes-1.34.3-helm-4.2.0", &PACKAGES)?.join("bin");
        let mut cluster = Self { servers: Vec::new(), programs, dir: dir.to_owned() };
        let [port, etcd_port, peer_port] = free_ports()?;
        certificates::write(dir)?;
        fs::write(dir.join("tokens.csv"), format!("{TOKEN},admin,1,system:masters\n"))?;
        fs::write(dir.join("kubeconfig"), kubeconfig(port))?;

        let (clients, peers) =
            (format!("http://127.0.0.1:{etcd_port}"), format!("http://127.0.0.1:{peer_port}"));
        let options = format!(
            "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={clients} --advertise-client-urls={clients} \
             --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
        );
        let etcd = cluster.serve("etcd", &options, || is_listening(etcd_port))?;
        let options = format!(
            "--etcd-servers={clients} --bind-address=127.0.0.1 --secure-port={port} \
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 \
             --tls-cert-file={CERTIFICATE} --tls-private-key-file={KEY} --token-auth-file=tokens.csv \
             --service-account-key-file={CERTIFICATE} --service-account-signing-key-file={KEY} \
             --service-account-issuer=https://127.0.0.1 --authorization-mode=RBAC"
        );
        let is_ready =
            || is_listening(port) && run(cluster.kubectl().args(["get", "--raw", "/readyz"])).is_ok();
        let api_server = cluster.serve("kube-apiserver", &options, is_ready)?;
        cluster.servers = vec![api_server, etcd];
        Ok(cluster)
    }

    pub fn kubectl(&self) -> Command {
        self.program("kubectl")
    }

    pub fn helm(&self) -> Command {
        self.program("helm")
    }

    fn serve(&self, name: &str, options: &str, is_ready: impl FnMut() -> bool) -> Result<Server> {
        let log = self.dir.join(format!("{name}.log"));
        Server::start(self.program(name).args(options.split(' ')), &log, is_ready)
    }

    /// With none of the developer's environment, which may name a real cluster.
    fn program(&self, name: &str) -> Command {
        let mut command = Command::new(self.programs.join(name));
        command.env_clear().env("HOME", &self.dir).env("KUBECONFIG", self.dir.join("kubeconfig"));
        command.current_dir(&self.dir);
        command
    }
}

fn kubeconfig(port: u16) -> String {
    format!(
        "apiVersion: v1
kind: Config
current-context: test
contexts: [{{ name: test, context: {{ cluster: test, user: admin }} }}]
clusters: [{{ name: test, cluster: {{ server: 'https://127.0.0.1:{port}', certificate-authority: {CA} }} }}]
users: [{{ name: admin, user: {{ token: {TOKEN} }} }}]
"
    )
}
