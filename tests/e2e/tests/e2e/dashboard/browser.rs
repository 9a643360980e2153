//! Runs a script of `tests/dashboard` in headless Chromium, and asks the routes behind the page.

use std::{
    fs::{self, File},
    time::Duration,
};

use reqwest::{Method, Url};
use serde_json::Value;
use tempfile::NamedTempFile;
use weir_services::{install, node};
use weir_test_support::{Host, Process, eventually_within};

use crate::operator::Operator;

/// A script's own waits end sooner, and say more.
const SCRIPT_DEADLINE: Duration = Duration::from_mins(8);

pub struct Browser {
    process: Process,
    output: NamedTempFile,
}

impl Browser {
    pub fn run(script: &str, given: Value) -> Self {
        let output = NamedTempFile::new().unwrap();
        let log = || File::options().append(true).open(output.path()).unwrap();
        let mut node = node::node().unwrap();
        node.arg(format!("{}/../dashboard/{script}.mjs", env!("CARGO_MANIFEST_DIR"))).arg(given.to_string());
        node.env("CHROMIUM", install::program("chromium", "chromium").unwrap()).stdout(log()).stderr(log());
        Self { process: Process::spawn(&mut node), output }
    }

    #[track_caller]
    pub fn await_cue(&mut self, cue: &str) {
        let is_given = |browser: &Self| browser.output().lines().any(|line| line == cue);
        eventually_within(SCRIPT_DEADLINE, cue, || is_given(self) || self.process.exit_status().is_some());
        assert!(is_given(self), "{}", self.output());
    }

    #[track_caller]
    pub fn finish(mut self) {
        eventually_within(SCRIPT_DEADLINE, "the script ends", || self.process.exit_status().is_some());
        assert!(self.process.wait().success(), "{}", self.output());
    }

    /// Calls `meanwhile` a few times a second, with the cues so far, until the script ends.
    #[track_caller]
    pub fn accompany(mut self, mut meanwhile: impl FnMut(&[&str])) {
        eventually_within(SCRIPT_DEADLINE, "the script ends", || {
            meanwhile(&Vec::from_iter(self.output().lines()));
            self.process.exit_status().is_some()
        });
        self.finish();
    }

    fn output(&self) -> String {
        fs::read_to_string(self.output.path()).unwrap()
    }
}

pub fn link(host: &Host, flags: &[&str]) -> String {
    let output = host.weir(&[&["dashboard"], flags].concat());
    assert_eq!(output.code, Some(0), "{output:#?}");
    output.stdout.trim().to_owned()
}

/// Asks the API with a link's token, and posts the body if there is one.
pub fn ask(link: &str, path: &str, body: Option<Value>) -> (u16, Value) {
    let (base, token) = link.split_once("#token=").unwrap();
    let url = Url::parse(base).unwrap().join(path).unwrap();
    let method = if body.is_some() { Method::POST } else { Method::GET };
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap();
        let request = client.request(method, url).bearer_auth(token);
        let response =
            request.body(body.map(|body| body.to_string()).unwrap_or_default()).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    })
}

/// The actions in the journal that are this person's.
pub fn actions_of(host: &Host, name: &str) -> Vec<Value> {
    host.journal().iter().filter(|entry| entry["by"] == name).map(|entry| entry["action"].clone()).collect()
}
