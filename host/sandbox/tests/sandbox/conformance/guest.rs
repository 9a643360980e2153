//! Loads a language's guests, and runs a case on one.

use std::{collections::BTreeMap, fs, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use weir_core::{Delivery, Header, Outcome, Record};
use weir_sandbox::{Compiled, Handler, LoadError, PluginOptions, Policy};

use crate::support::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    Rust,
    Python,
    Js,
}

#[derive(Clone, Copy)]
pub struct Guest {
    pub language: Language,
    pub is_async: bool,
}

macro_rules! guests {
    ($($name:ident = $language:ident, $is_async:literal;)+) => {$(
        pub fn $name() -> Self {
            Self { language: Language::$language, is_async: $is_async }
        }
    )+};
}

impl Guest {
    guests! {
        rust = Rust, false;
        python = Python, false;
        js = Js, false;
        async_rust = Rust, true;
        async_python = Python, true;
        async_js = Js, true;
    }

    /// Tests run side by side, and each would compile the interpreter for itself.
    async fn compiled(self, plugin: &str) -> Compiled {
        static ALL: Mutex<BTreeMap<String, Arc<OnceCell<Compiled>>>> = Mutex::new(BTreeMap::new());
        let name = format!("{plugin}{}", ["", "-python", "-js"][self.language as usize]);
        let cell = ALL.lock().entry(name.clone()).or_default().clone();
        cell.get_or_init(|| compiled(&name)).await.clone()
    }

    pub async fn load_named(self, handler: &str, mut options: PluginOptions) -> Result<Handler, LoadError> {
        options.grants.publish = vec!["answers".into()];
        let compiled =
            self.compiled(&format!("{handler}{}", if self.is_async { "-async" } else { "" })).await;
        Handler::load(&SANDBOX, &compiled, with_default_memory(options)).await
    }

    pub async fn load(self, options: PluginOptions) -> Result<Handler, LoadError> {
        self.load_named("conformance", options).await
    }

    pub async fn handler(self) -> Handler {
        self.load(options(json!({ "answers": "answers" }))).await.unwrap()
    }

    pub async fn posting_to(self, url: &str, granted: &str) -> Handler {
        let options = with_http(json!({ "answers": "answers", "url": url }), vec![grant(granted)]);
        self.load(options).await.unwrap()
    }

    pub async fn policy(self, settings: Value) -> Result<Policy, LoadError> {
        let options = with_default_memory(options(settings));
        Policy::load(&SANDBOX, &self.compiled("conformance-policy").await, options).await
    }

    /// `FILE:LINE` of the first line of the handler's source that holds this language's part. An async
    /// handler may take a case from the plain one's file.
    pub fn place(self, parts: [&str; 3]) -> String {
        let sources = [
            ["plugins/conformance-async/src/lib.rs", "plugins/conformance/src/cases.rs"],
            ["conformance/python/conformance_async.py", "conformance/python/conformance.py"],
            ["conformance/js/conformance-async.ts", "conformance/js/conformance.ts"],
        ][self.language as usize];
        let find = |source: &&str| {
            let code = fs::read_to_string(format!("{}/../../tests/{source}", env!("CARGO_MANIFEST_DIR")));
            let line =
                1 + code.unwrap().lines().position(|line| line.contains(parts[self.language as usize]))?;
            Some(format!("{}:{line}", source.rsplit('/').next()?))
        };
        sources[usize::from(!self.is_async)..].iter().find_map(find).unwrap()
    }

    /// The cases that post, and leave a failure to the SDK or throw on it.
    pub fn senders(self) -> &'static [&'static str] {
        let all = &["post", "client-or-throw", "requests-or-throw"];
        if self.language == Language::Python { all } else { &all[..2] }
    }

    pub fn standard_clients(self) -> &'static [&'static str] {
        if self.language == Language::Python {
            &["standard-client", "requests"]
        } else {
            &["standard-client"]
        }
    }
}

fn with_default_memory(options: PluginOptions) -> PluginOptions {
    PluginOptions { memory_bytes: 64 << 20, ..options }
}

pub fn header(name: &str, value: Option<&[u8]>) -> Header {
    Header { name: name.as_bytes().into(), value: value.map(Into::into) }
}

pub fn case<'a>(name: &str, payload: impl Into<Option<&'a str>>) -> Delivery {
    let payload = payload.into().map(|text| text.as_bytes().into());
    delivery_of(Record { payload, headers: vec![header("do", Some(name.as_bytes()))], ..Record::default() })
}

/// A fault is a retry, as in the host.
pub async fn run(handler: &Handler, delivery: Delivery) -> Outcome {
    match handler.call(&[delivery], None).await {
        Ok(mut handled) => handled.outcomes.remove(0),
        Err(fault) => Outcome::Retry { reason: fault.reason(), after: None },
    }
}

#[track_caller]
pub fn answer(outcome: &Outcome) -> Value {
    let Outcome::Done(records) = outcome else { panic!("{outcome:?}") };
    serde_json::from_slice(records[0].payload.as_deref().unwrap()).unwrap()
}
