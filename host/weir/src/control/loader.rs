//! Loads a pipeline's plugins. Every one gets the grants of the file, so a swap cannot widen them.

use std::{
    collections::HashMap,
    io::Read,
    path::Path,
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use serde_json::{Map, Value};
use url::Url;
use weir_sandbox::{
    Compiled, Database, Digest, Grants, Handler, Http, LoadError, MAX_PLUGIN_BYTES, PluginOptions, Policy,
    Sandbox,
};
use weir_store::{Fleet, Store};

use super::{
    Role,
    levers::{Choice, Files},
};
use crate::{
    config::{self, ConfigError, MAX_CONCURRENCY},
    pipeline::{Lineup, Loaded},
};

/// Messages wait for the policy, so it gets little time.
const POLICY_TIMEOUT: Duration = Duration::from_secs(1);
/// A transaction may be silent for a whole call, and then while what it publishes is acknowledged.
const TRANSACTION_MARGIN: Duration = Duration::from_secs(30);
const DEEPEST_SETTING: usize = 16;

/// What is loaded now, by digest and settings. A swap that was tried out is not loaded a second time.
type Shelf<Plugin> = Mutex<HashMap<(String, String), Weak<Loaded<Plugin>>>>;

pub struct Loader {
    sandbox: Sandbox,
    fleet: Fleet,
    options: PluginOptions,
    pub files: Files,
    /// The files as they were at the start, by digest.
    file_bytes: HashMap<String, Arc<[u8]>>,
    handlers: Shelf<Handler>,
    policies: Shelf<Policy>,
}

impl Loader {
    pub fn new(
        sandbox: &Sandbox,
        store: &Store,
        fleet: &Fleet,
        config: &config::Pipeline,
    ) -> Result<Self, ConfigError> {
        let (mut files, mut file_bytes) = (Files::new(), HashMap::new());
        let paths = [Some(&config.handler), config.degraded_handler.as_ref(), config.policy.as_ref()];
        for (role, path) in Role::ALL.into_iter().zip(paths).filter_map(|(role, path)| Some((role, path?))) {
            let unreadable =
                |error| ConfigError::at(config.key(role.key()), format!("{}: {error}", path.display()));
            let bytes = read_plugin(path).map_err(unreadable)?;
            let digest = Digest::of(&bytes).to_string();
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            files.insert(role, Choice { name, digest: digest.clone(), settings: Default::default() });
            file_bytes.insert(digest, bytes);
        }
        let options = PluginOptions {
            pipeline: config.name.as_str().into(),
            settings: config.settings.clone(),
            timeout: config.timeout,
            memory_bytes: config.memory,
            // The engine bounds the calls, and an operator may raise that bound.
            max_instances: 2 * MAX_CONCURRENCY,
            grants: grants(store, config)?,
        };
        let (sandbox, fleet) = (sandbox.clone(), fleet.clone());
        Ok(Self {
            sandbox,
            fleet,
            options,
            files,
            file_bytes,
            handlers: Shelf::default(),
            policies: Shelf::default(),
        })
    }

    pub fn database(&self) -> Option<Arc<Database>> {
        self.options.grants.sql.clone()
    }

    /// Warnings about settings that look like addresses which the plugin could not reach.
    pub fn ungranted_addresses(&self, choice: &Choice) -> Vec<String> {
        let Ok(Value::Object(settings)) = overlay(&self.options.settings, choice) else { return Vec::new() };
        let is_granted = |url: &Url| self.options.grants.http.as_ref().is_some_and(|http| http.covers(url));
        let is_out_of_reach = |value: &Value| {
            let url = value.as_str().and_then(|text| Url::parse(text).ok());
            url.is_some_and(|url| matches!(url.scheme(), "http" | "https") && !is_granted(&url))
        };
        let keys = settings.iter().filter(|(_, value)| is_out_of_reach(value)).map(|(key, _)| key);
        keys.map(|key| format!("setting {key:?} is an address that allow.http does not cover")).collect()
    }

    /// Warnings about keys that the file does not have. Only the plugin knows its keys, and most ignore the rest.
    pub fn unknown_settings<'a>(&self, keys: impl Iterator<Item = &'a String>) -> Vec<String> {
        let warning = |key: &String| {
            let mut table = &self.options.settings;
            let is_known = key.split('.').all(|part| table.get(part).map(|inner| table = inner).is_some());
            let known: Vec<_> =
                table.as_object().into_iter().flat_map(Map::keys).map(String::as_str).collect();
            let others =
                if known.is_empty() { String::new() } else { format!(" (it has {})", known.join(", ")) };
            (!is_known).then(|| {
                format!(
                    "setting {key:?} is not in the file{others}; if it is mistyped, the plugin may ignore it"
                )
            })
        };
        keys.filter_map(warning).collect()
    }

    /// The plugins of the file. They must be sound even while swaps stand in for them.
    pub async fn configured(&self, config: &config::Pipeline) -> Result<Lineup, ConfigError> {
        let refusal = |role: Role| {
            move |error: anyhow::Error| {
                ConfigError::at(config.key(role.key()), format!("{}: {error:#}", self.files[&role].name))
            }
        };
        let handler =
            self.handler(&self.files[&Role::Handler], None).await.map_err(refusal(Role::Handler))?;
        let mut lineup = Lineup { handler, degraded: None, canary: None, policy: None };
        for role in [Role::DegradedHandler, Role::Policy] {
            self.cast(&mut lineup, role, self.files.get(&role), None).await.map_err(refusal(role))?;
        }
        Ok(lineup)
    }

    /// Gives a role to a plugin, or to none. On failure the lineup is as it was.
    pub async fn cast(
        &self,
        lineup: &mut Lineup,
        role: Role,
        choice: Option<&Choice>,
        bytes: Option<Arc<[u8]>>,
    ) -> anyhow::Result<()> {
        match (role, choice) {
            (Role::Handler, Some(choice)) => lineup.handler = self.handler(choice, bytes).await?,
            (Role::DegradedHandler, Some(choice)) => {
                lineup.degraded = Some(self.handler(choice, bytes).await?)
            }
            (Role::Policy, Some(choice)) => lineup.policy = Some(self.policy(choice, bytes).await?),
            (Role::Handler, None) => anyhow::bail!("a pipeline needs a handler"),
            (Role::DegradedHandler, None) => lineup.degraded = None,
            (Role::Policy, None) => lineup.policy = None,
        }
        Ok(())
    }

    pub async fn handler(
        &self,
        choice: &Choice,
        bytes: Option<Arc<[u8]>>,
    ) -> anyhow::Result<Arc<Loaded<Handler>>> {
        let load = |compiled: Compiled, options| async move {
            Handler::load(&self.sandbox, &compiled, options).await
        };
        self.load(&self.handlers, choice, bytes, load).await
    }

    async fn policy(&self, choice: &Choice, bytes: Option<Arc<[u8]>>) -> anyhow::Result<Arc<Loaded<Policy>>> {
        let load = |compiled: Compiled, options| async move {
            Policy::load(&self.sandbox, &compiled, PluginOptions { timeout: POLICY_TIMEOUT, ..options }).await
        };
        self.load(&self.policies, choice, bytes, load).await
    }

    async fn load<Plugin: Send + Sync, Loading: Future<Output = Result<Plugin, LoadError>>>(
        &self,
        shelf: &Shelf<Plugin>,
        choice: &Choice,
        bytes: Option<Arc<[u8]>>,
        load: impl FnOnce(Compiled, PluginOptions) -> Loading,
    ) -> anyhow::Result<Arc<Loaded<Plugin>>> {
        let settings = overlay(&self.options.settings, choice)?;
        let key = (choice.digest.clone(), settings.to_string());
        if let Some(loaded) = shelf.lock().get(&key).and_then(Weak::upgrade) {
            return Ok(loaded);
        }
        let bytes = match bytes {
            Some(bytes) => bytes,
            None => self.bytes(&choice.digest).await?,
        };
        let compiled = self.sandbox.compile(bytes).await?;
        ensure!(compiled.digest().to_string() == choice.digest, "the stored bytes do not match their digest");
        let loaded = Loaded::new(load(compiled, PluginOptions { settings, ..self.options.clone() }).await?);
        let mut shelf = shelf.lock();
        shelf.retain(|_, other| other.strong_count() > 0);
        shelf.insert(key, Arc::downgrade(&loaded));
        Ok(loaded)
    }

    async fn bytes(&self, digest: &str) -> anyhow::Result<Arc<[u8]>> {
        match self.file_bytes.get(digest) {
            Some(bytes) => Ok(bytes.clone()),
            None => self.fleet.plugin(digest).await?.context("the store does not have this plugin"),
        }
    }
}

/// Reads no more than it takes for the sandbox to refuse a file that is too large.
fn read_plugin(path: &Path) -> std::io::Result<Arc<[u8]>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_PLUGIN_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

fn overlay(settings: &Value, choice: &Choice) -> anyhow::Result<Value> {
    let mut settings = settings.clone();
    for (key, value) in &choice.settings {
        ensure!(
            key.split('.').count() <= DEEPEST_SETTING,
            "a setting's key has over {DEEPEST_SETTING} parts"
        );
        let mut place = &mut settings;
        for part in key.split('.') {
            if place.is_null() {
                *place = Map::new().into();
            }
            let table = place
                .as_object_mut()
                .with_context(|| format!("setting {key:?} steps into a value that is no table"))?;
            place = table.entry(part).or_insert(Value::Null);
        }
        *place = value.clone();
    }
    Ok(settings)
}

fn grants(store: &Store, config: &config::Pipeline) -> Result<Grants, ConfigError> {
    let allow = &config.allow;
    let refusal = |key| move |error| ConfigError::at(config.key(key), error);
    let http = (!allow.http.is_empty()).then(|| Http::new(allow.http.clone(), allow.max_response));
    let sql = allow.sql.clone().map(Database::new).transpose().map_err(refusal("allow.sql"))?;
    Ok(Grants {
        http: http.transpose().map_err(refusal("allow.http"))?.map(Arc::new),
        sql: sql.map(|sql| Arc::new(sql.with_idle_limit(config.timeout + TRANSACTION_MARGIN))),
        kv: allow.kv.then(|| store.kv(&config.name)),
        publish: allow.publish.clone(),
    })
}
