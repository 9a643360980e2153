//! Loads a pipeline's plugins. Every handler gets the grants of the file, so a swap cannot widen them.

use std::{
    collections::{BTreeMap, HashMap},
    error::Error,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use tracing::info;
use weir_config::{
    ConfigError,
    plugin::{Builtin, Source},
};
use weir_engine::control::{Choice, MAX_CONCURRENCY, Plugins, Role};
use weir_sandbox::{
    Budget, Compiled, Grants, Handler, Http, LoadError, Marks, PluginOptions, Policy, Sandbox, Tape,
};
use weir_sql::Database;
use weir_store::{Fleet, Store};

use super::{
    builtin, choice,
    fetch::Package,
    fetched::Fetched,
    settings::{self, overlay},
    signature::{PublicKeys, Signature},
};
use crate::{
    library::{Code, Library},
    pipeline::{Loaded, PluginSet},
};

/// Messages wait for the policy, so it gets little time.
const POLICY_TIMEOUT: Duration = Duration::from_secs(1);
/// A shadow waits for no service, and one that spins must not keep a core from the pipeline.
const SHADOW_TIMEOUT: Duration = Duration::from_secs(3);
/// A transaction may be silent for a whole call, and then while what it publishes is acknowledged.
const TRANSACTION_MARGIN: Duration = Duration::from_secs(30);

/// What is loaded now, by digest and settings. A swap that was tried out is not loaded a second time.
type Cache<Kind> = Mutex<HashMap<(String, String), Weak<Loaded<Kind>>>>;

pub struct Loader {
    library: Library,
    sandbox: Sandbox,
    fleet: Fleet,
    pipeline: String,
    /// Their settings change when a secret in them does.
    options: Mutex<PluginOptions>,
    keys: Mutex<PublicKeys>,
    has_batches: bool,
    pub budget: Arc<Budget>,
    data_dir: PathBuf,
    configured: Mutex<BTreeMap<Role, Configured>>,
    handlers: Cache<Handler>,
    policies: Cache<Policy>,
}

pub enum Plugin {
    Handler(Arc<Loaded<Handler>>),
    Policy(Arc<Loaded<Policy>>),
}

impl Plugin {
    pub fn handler(&self) -> Option<Arc<Loaded<Handler>>> {
        if let Self::Handler(handler) = self { Some(handler.clone()) } else { None }
    }

    pub fn policy(&self) -> Option<Arc<Loaded<Policy>>> {
        if let Self::Policy(policy) = self { Some(policy.clone()) } else { None }
    }
}

/// A plugin that the file names, as it was last read.
struct Configured {
    choice: Choice,
    code: Arc<Code>,
}

impl Configured {
    fn new(library: &Library, source: &Source, package: Package, keys: &PublicKeys) -> anyhow::Result<Self> {
        let Package { bytes, signatures } = package;
        source.check(&bytes)?;
        let choice = choice::admit(source.place.name(), &bytes, &signatures, keys);
        let choice = choice.with_context(|| format!("{} is refused", source.place))?;
        let choice = Choice { source: Some(Marks::of(&bytes).source().to_string()), ..choice };
        Ok(Self { code: library.share(&choice.digest, bytes), choice })
    }
}

impl Loader {
    pub async fn new(
        library: &Library,
        store: &Store,
        fleet: &Fleet,
        data_dir: &Path,
        config: &weir_config::Pipeline,
    ) -> anyhow::Result<Self> {
        let (mut configured, keys) = (BTreeMap::new(), public_keys(config)?);
        for (role, source) in sources(config) {
            let key = config.key(role.key());
            let refusal = |error: anyhow::Error| ConfigError::at(&key, format!("{error:#}"));
            let package = match Fetched::of(source, data_dir, &config.name, role) {
                // A server that is down is no fault of the configuration.
                Some(fetched) => fetched.read(source, &keys).await.context(key.clone())?,
                None => super::fetch::read(source, keys.are_set()).await.map_err(refusal)?,
            };
            configured.insert(role, Configured::new(library, source, package, &keys).map_err(refusal)?);
        }
        let options = PluginOptions {
            pipeline: config.name.as_str().into(),
            settings: config.settings.0.clone(),
            timeout: config.timeout,
            memory_bytes: config.memory,
            // The engine bounds the calls, and an operator may raise that bound.
            max_instances: 2 * MAX_CONCURRENCY,
            grants: grants(store, config)?,
        };
        let budget = Budget::new(config.memory_budget);
        Ok(Self {
            library: library.clone(),
            sandbox: library.sandbox.within(budget.clone()),
            fleet: fleet.clone(),
            pipeline: config.name.clone(),
            options: Mutex::new(options),
            keys: Mutex::new(keys),
            has_batches: config.batch.is_some(),
            budget,
            data_dir: data_dir.to_owned(),
            configured: Mutex::new(configured),
            handlers: Cache::default(),
            policies: Cache::default(),
        })
    }

    /// Whatever a handler asks outside a call with a tape of its own passes this one.
    pub fn with_tape(self, tape: Arc<Tape>) -> Self {
        self.options.lock().grants.tape = Some(tape);
        self
    }

    pub fn keys(&self) -> PublicKeys {
        self.keys.lock().clone()
    }

    pub fn needs_signatures(&self) -> bool {
        self.keys.lock().are_set()
    }

    /// Refuses a plugin that the pipeline's key did not sign.
    pub fn admit(&self, name: String, bytes: &[u8], signature: Option<&str>) -> anyhow::Result<Choice> {
        let keys = self.keys.lock().clone();
        let signatures = signature.filter(|_| keys.are_set()).map(Signature::parse).transpose()?;
        choice::admit(name, bytes, &signatures.unwrap_or_default(), &keys)
    }

    pub fn files(&self) -> Plugins {
        self.configured.lock().iter().map(|(role, plugin)| (*role, plugin.choice.clone())).collect()
    }

    pub fn ungranted_addresses(&self, choice: &Choice) -> Vec<String> {
        settings::ungranted_addresses(&self.options.lock(), choice)
    }

    pub fn unknown_settings<'a>(&self, keys: impl Iterator<Item = &'a String>) -> Vec<String> {
        settings::unknown_settings(&self.options.lock(), keys)
    }

    pub fn database(&self) -> Option<Arc<Database>> {
        self.options.lock().grants.sql.clone()
    }

    /// Whether the file's handler is known to take the messages of a batch one by one.
    pub fn handles_one_at_a_time(&self) -> bool {
        let configured = self.configured.lock();
        configured.get(&Role::Handler).is_some_and(|it| Marks::of(&it.code.bytes).handles_one_at_a_time())
    }

    /// Takes the secrets of `config`. Grants follow at once, and plugins that are loaded from now on get its settings.
    pub fn renew(&self, config: &weir_config::Pipeline) -> Result<(), ConfigError> {
        let grants = self.options.lock().grants.clone();
        if let Some((database, sql)) = grants.sql.zip(config.allow.sql.as_ref()) {
            database.renew(&sql.url).map_err(|error| ConfigError::at(config.key("allow.sql"), error))?;
        }
        if let Some(http) = grants.http {
            http.renew(config.allow.http.clone())
                .map_err(|error| ConfigError::at(config.key("allow.http"), error))?;
        }
        let keys = public_keys(config)?;
        if std::mem::replace(&mut *self.keys.lock(), keys.clone()) != keys {
            self.handlers.lock().clear();
            self.policies.lock().clear();
        }
        self.options.lock().settings = config.settings.0.clone();
        Ok(())
    }

    /// Runs none of them.
    pub async fn compile_configured(&self, config: &weir_config::Pipeline) -> anyhow::Result<()> {
        for (role, choice) in self.files() {
            let compiled = self.compile(&self.library, &choice, None).await;
            compiled.with_context(|| ConfigError::at(config.key(role.key()), &choice.name))?;
        }
        Ok(())
    }

    /// The plugins of the file. They must be sound even while swaps stand in for them.
    pub async fn configured(&self, config: &weir_config::Pipeline) -> anyhow::Result<PluginSet> {
        let files = &self.files();
        let refusal = |role: Role| {
            move |error: anyhow::Error| {
                error.context(ConfigError::at(config.key(role.key()), &files[&role].name))
            }
        };
        let handler = self.handler(&files[&Role::Handler], None).await.map_err(refusal(Role::Handler))?;
        let mut plugins = PluginSet { handler, degraded: None, canary: None, policy: None };
        if let Some(choice) = files.get(&Role::DegradedHandler) {
            plugins.degraded =
                Some(self.handler(choice, None).await.map_err(refusal(Role::DegradedHandler))?);
        }
        if let Some(choice) = files.get(&Role::Policy) {
            plugins.policy = Some(self.policy(choice, None).await.map_err(refusal(Role::Policy))?);
        }
        for (role, source) in sources(config) {
            if let Some(fetched) = Fetched::of(source, &self.data_dir, &config.name, role) {
                let bytes = self.configured.lock()[&role].code.bytes.clone();
                fetched.keep(&bytes, files[&role].signature.as_deref());
            }
        }
        Ok(plugins)
    }

    /// Reads a role's plugin again. If it has changed and loads, it is the configured one from here on.
    pub async fn reconfigure(&self, role: Role, source: &Source) -> anyhow::Result<Option<(Choice, Plugin)>> {
        let keys = self.keys.lock().clone();
        let plugin =
            Configured::new(&self.library, source, super::fetch::read(source, keys.are_set()).await?, &keys)?;
        let choice = plugin.choice.clone();
        if self.files().get(&role).is_some_and(|old| old.digest == choice.digest) {
            return Ok(None);
        }
        info!(pipeline = self.pipeline, file = %source.place, "loading a file that has changed");
        let loaded = self.load(role, &choice, Some(plugin.code.bytes.clone())).await?;
        self.configured.lock().insert(role, plugin);
        Ok(Some((choice, loaded)))
    }

    /// Without `bytes`, they come from the file or the store.
    pub async fn load(
        &self,
        role: Role,
        choice: &Choice,
        bytes: Option<Arc<[u8]>>,
    ) -> anyhow::Result<Plugin> {
        match role {
            Role::Handler | Role::DegradedHandler => self.handler(choice, bytes).await.map(Plugin::Handler),
            Role::Policy => self.policy(choice, bytes).await.map(Plugin::Policy),
        }
    }

    pub async fn handler(
        &self,
        choice: &Choice,
        bytes: Option<Arc<[u8]>>,
    ) -> anyhow::Result<Arc<Loaded<Handler>>> {
        let load = |compiled: Compiled, options| async move {
            Handler::load(&self.sandbox, &compiled, options).await
        };
        self.find_or_load(&self.handlers, choice, bytes, load).await
    }

    /// With memory of its own, and no metrics. `tape` must answer all that it is asked, so that nothing goes out.
    pub async fn shadow(
        &self,
        choice: &Choice,
        bytes: Option<Arc<[u8]>>,
        tape: Arc<Tape>,
    ) -> anyhow::Result<Handler> {
        let options = self.options_for(choice)?;
        let budget = Budget::new(2 * options.memory_bytes);
        let options = PluginOptions {
            pipeline: format!("{} (shadow)", self.pipeline).into(),
            timeout: options.timeout.min(SHADOW_TIMEOUT),
            grants: Grants { tape: Some(tape), ..options.grants },
            ..options
        };
        let sandbox = self.sandbox.within(budget).with_meters(Arc::default());
        Ok(Handler::load(&sandbox, &self.compile(&self.library.gently(), choice, bytes).await?, options)
            .await?)
    }

    pub async fn policy(
        &self,
        choice: &Choice,
        bytes: Option<Arc<[u8]>>,
    ) -> anyhow::Result<Arc<Loaded<Policy>>> {
        let load = |compiled: Compiled, options| async move {
            Policy::load(&self.sandbox, &compiled, PluginOptions { timeout: POLICY_TIMEOUT, ..options }).await
        };
        self.find_or_load(&self.policies, choice, bytes, load).await
    }

    async fn find_or_load<Kind: Send + Sync, Loading: Future<Output = Result<Kind, LoadError>>>(
        &self,
        cache: &Cache<Kind>,
        choice: &Choice,
        bytes: Option<Arc<[u8]>>,
        load: impl FnOnce(Compiled, PluginOptions) -> Loading,
    ) -> anyhow::Result<Arc<Loaded<Kind>>> {
        let options = self.options_for(choice)?;
        let key = (choice.digest.clone(), options.settings.to_string());
        if let Some(loaded) = cache.lock().get(&key).and_then(Weak::upgrade) {
            return Ok(loaded);
        }
        let loaded = Loaded::new(load(self.compile(&self.library, choice, bytes).await?, options).await?);
        let mut cache = cache.lock();
        cache.retain(|_, other| other.strong_count() > 0);
        cache.insert(key, Arc::downgrade(&loaded));
        Ok(loaded)
    }

    fn options_for(&self, choice: &Choice) -> anyhow::Result<PluginOptions> {
        let mut options = self.options.lock().clone();
        // A plugin cannot tell a batch of one from a single call.
        if let Some(settings) =
            options.settings.as_object_mut().filter(|_| Builtin::named(&choice.name) == Ok(Builtin::Push))
        {
            settings.entry("batch").or_insert(self.has_batches.into());
        }
        Ok(PluginOptions { settings: overlay(&options.settings, choice)?, ..options })
    }

    /// Given `bytes` have been admitted. Those from the store are admitted here, whoever put them there.
    async fn compile(
        &self,
        library: &Library,
        choice: &Choice,
        bytes: Option<Arc<[u8]>>,
    ) -> anyhow::Result<Compiled> {
        let digest = &choice.digest;
        // An order must not reach a plugin that only another pipeline's configuration names.
        let own = self
            .configured
            .lock()
            .values()
            .map(|it| (it.choice.clone(), it.code.clone()))
            .find(|it| it.0.digest == *digest);
        let is_own = own.is_some();
        // The keys may have changed since it was read.
        if let Some((file, code)) = own.filter(|_| bytes.is_none() && self.needs_signatures()) {
            self.admit(
                String::new(),
                &code.bytes,
                choice.signature.as_deref().or(file.signature.as_deref()),
            )?;
        }
        let bytes = match (self.library.find(digest), bytes, Builtin::named(&choice.name)) {
            (Some(code), bytes, _) if is_own || bytes.is_some() => return library.compile(&code).await,
            (_, Some(bytes), _) => bytes,
            // Nobody has signed the one that an earlier release stored.
            (.., Ok(carried)) if self.needs_signatures() => builtin::bytes(carried).into(),
            _ => {
                let bytes =
                    self.fleet.plugin(digest).await?.context("the store does not have this plugin")?;
                let stored = self.admit(String::new(), &bytes, choice.signature.as_deref())?;
                ensure!(stored.digest == *digest, "the stored bytes do not match their digest");
                bytes
            }
        };
        library.compile_once(bytes).await
    }
}

/// An error of loading, fit for the log and the status. A plugin's own words may quote a secret setting,
/// so they are only for the operator whose command failed.
pub fn loggable(error: &anyhow::Error) -> String {
    let without_words = |cause: &(dyn Error + 'static)| match cause.downcast_ref::<LoadError>() {
        Some(refusal @ (LoadError::Refused(_) | LoadError::Init(_))) => {
            format!("{}; `weir check` or `weir swap --dry-run` shows its own words", refusal.class())
        }
        _ => cause.to_string(),
    };
    error.chain().map(without_words).collect::<Vec<_>>().join(": ")
}

pub fn sources(config: &weir_config::Pipeline) -> Vec<(Role, &Source)> {
    let sources = [Some(&config.handler), config.degraded_handler.as_ref(), config.policy.as_ref()];
    Role::ALL.into_iter().zip(sources).filter_map(|(role, source)| Some((role, source?))).collect()
}

fn grants(store: &Store, config: &weir_config::Pipeline) -> Result<Grants, ConfigError> {
    let allow = &config.allow;
    let http = (!allow.http.is_empty()).then(|| Http::new(allow.http.clone(), allow.max_response));
    let sql = allow.sql.clone().map(Database::new).transpose();
    let sql = sql.map_err(|error| ConfigError::at(config.key("allow.sql"), error))?;
    Ok(Grants {
        http: http
            .transpose()
            .map_err(|error| ConfigError::at(config.key("allow.http"), error))?
            .map(Arc::new),
        sql: sql.map(|sql| Arc::new(sql.with_idle_limit(config.timeout + TRANSACTION_MARGIN))),
        kv: allow.kv.then(|| store.kv(&config.name)),
        publish: allow.publish.clone(),
        tape: None,
    })
}

fn public_keys(config: &weir_config::Pipeline) -> Result<PublicKeys, ConfigError> {
    let keyed = || {
        sources(config).into_iter().filter_map(|(role, source)| Some((role, source.public_key.as_deref()?)))
    };
    PublicKeys::from_pem(keyed().map(|(_, pem)| pem)).map_err(|error| {
        let unsound = keyed().find(|(_, pem)| PublicKeys::from_pem([*pem]).is_err());
        ConfigError::at(
            format!("{}.public_key", config.key(unsound.map_or(Role::Handler, |it| it.0).key())),
            error,
        )
    })
}
