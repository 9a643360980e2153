//! Turns bytes into machine code, once for each content, and never on an async worker.

use std::{
    env,
    fmt::Display,
    fs::Permissions,
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::Arc,
};

use tempfile::TempDir;
use wasmparser::{Parser, Payload};
use wasmtime::{Cache, CacheConfig, Config, Engine, component::Component};

use crate::{
    Budget, Digest, FunctionCache, Identity, LoadError, MAX_PLUGIN_BYTES, Marks, error::one_line, limits,
    locator, ticker::Ticker,
};

/// From this size on, instances share a component's initial memory rather than copy it. Sharing
/// suits an interpreter's heap, but takes more of the 65,530 mappings that Linux allows a process.
const SHARED_IMAGE_BYTES: usize = 2 << 20;

/// One for each process. Its clones share the engines.
#[derive(Clone)]
pub struct Sandbox {
    copying: Engine,
    sharing: Engine,
    cache: Cache,
    _scratch: Option<Arc<TempDir>>,
    pub(crate) ticker: Arc<Ticker>,
    pub(crate) meters: Arc<crate::Meters>,
    pub(crate) budget: Arc<Budget>,
}

/// A component that is ready to be loaded by the sandbox that compiled it.
#[derive(Clone)]
pub struct Compiled {
    pub(crate) component: Component,
    pub(crate) has_locator: bool,
    pub(crate) identity: Option<Arc<Identity>>,
    pub(crate) overlay: Option<Arc<str>>,
    digest: Digest,
}

impl Compiled {
    pub fn digest(&self) -> Digest {
        self.digest
    }
}

impl Sandbox {
    /// The cache holds machine code, so only the host's user should be able to write there. Without
    /// a directory, it lasts as long as the sandbox.
    pub fn new(cache_dir: Option<&Path>) -> Result<Self, LoadError> {
        Self::reusing(cache_dir, None)
    }

    /// With these functions at hand for what the cache does not have as a whole.
    pub fn reusing(
        cache_dir: Option<&Path>,
        functions: Option<Arc<FunctionCache>>,
    ) -> Result<Self, LoadError> {
        let (cache, _scratch) = match cache_dir {
            Some(path) => (open_cache(path)?, None),
            None => {
                let scratch = scratch_dir()?;
                (open_cache(scratch.path())?, Some(Arc::new(scratch)))
            }
        };
        let mut config = Config::new();
        config
            .epoch_interruption(true)
            .max_wasm_stack(limits::WASM_STACK_BYTES)
            .async_stack_size(limits::FIBER_STACK_BYTES)
            .wasm_backtrace_max_frames(limits::TRAP_FRAMES.try_into().ok())
            .cache(Some(cache.clone()));
        if let Some(functions) = functions {
            config.enable_incremental_compilation(functions).map_err(engine_error)?;
        }
        let copying = Engine::new(config.memory_init_cow(false)).map_err(engine_error)?;
        let sharing = Engine::new(config.memory_init_cow(true)).map_err(engine_error)?;
        crate::capabilities::clock::start().map_err(engine_error)?;
        let ticker = Ticker::start(vec![copying.clone(), sharing.clone()]).map_err(engine_error)?;
        let budget = Budget::new(usize::MAX);
        Ok(Self {
            copying,
            sharing,
            cache,
            _scratch,
            ticker: Arc::new(ticker),
            meters: Arc::default(),
            budget,
        })
    }

    /// Without this, the samples of plugins are checked and go nowhere.
    pub fn with_meters(self, meters: Arc<crate::Meters>) -> Self {
        Self { meters, ..self }
    }

    /// The same sandbox, in which all plugins that are loaded share this budget.
    pub fn within(&self, budget: Arc<Budget>) -> Self {
        Self { budget, ..self.clone() }
    }

    pub fn cache_dir(&self) -> &Path {
        self.cache.directory()
    }

    /// The same for all plugins on one interpreter, on machines that can share its code. `None` for a small plugin.
    pub fn interpreter_of(&self, component: &[u8]) -> Option<Digest> {
        let code =
            Parser::new(0).parse_all(component).map_while(Result::ok).filter_map(|payload| match payload {
                Payload::CodeSectionStart { range, .. } => component.get(range),
                _ => None,
            });
        let largest = code.max_by_key(|code| code.len()).filter(|code| code.len() >= SHARED_IMAGE_BYTES)?;
        let mut machine = DefaultHasher::new();
        self.sharing.precompile_compatibility_hash().hash(&mut machine);
        Some(Digest::of(format!("{} {}", Digest::of(largest), machine.finish()).as_bytes()))
    }

    /// Refuses what is plainly no plugin.
    pub fn check_header(bytes: &[u8]) -> Result<(), LoadError> {
        match *bytes {
            _ if bytes.len() > MAX_PLUGIN_BYTES => Err(LoadError::TooLarge(bytes.len())),
            [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => Err(LoadError::CoreModule),
            [0, b'a', b's', b'm', ..] => Ok(()),
            _ => Err(LoadError::NotWasm),
        }
    }

    /// This has no limit on time or memory, and cannot be stopped. A host has another process do it
    /// first, with the same cache.
    pub async fn compile(&self, bytes: Arc<[u8]>) -> Result<Compiled, LoadError> {
        Self::check_header(&bytes)?;
        let engine = if bytes.len() < SHARED_IMAGE_BYTES { &self.copying } else { &self.sharing }.clone();
        let compile = move || {
            let marks = Marks::of(&bytes);
            let extended = locator::append_to(marks.code);
            let component = Component::from_binary(&engine, extended.as_deref().unwrap_or(marks.code))
                .map_err(|error| LoadError::Invalid(one_line(&error)))?;
            let (identity, overlay) = (marks.identity().map(Arc::new), marks.overlay().map(Arc::from));
            Ok(Compiled {
                component,
                has_locator: extended.is_some(),
                identity,
                overlay,
                digest: Digest::of(&bytes),
            })
        };
        tokio::task::spawn_blocking(compile).await.map_err(|error| LoadError::Invalid(error.to_string()))?
    }
}

fn scratch_dir() -> Result<TempDir, LoadError> {
    let private = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir();
    private.map_err(|error| LoadError::Cache { path: env::temp_dir(), cause: error.to_string() })
}

fn open_cache(path: &Path) -> Result<Cache, LoadError> {
    let unusable = |cause| LoadError::Cache { path: path.to_owned(), cause };
    let mut config = CacheConfig::new();
    config.with_directory(std::path::absolute(path).map_err(|error| unusable(error.to_string()))?);
    Cache::new(config).map_err(|error| unusable(error.root_cause().to_string()))
}

pub(crate) fn engine_error(error: impl Display) -> LoadError {
    LoadError::Engine(format!("{error:#}"))
}
