//! The plugins that the configuration names, held and compiled once for all pipelines.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use weir_sandbox::{Compiled, Sandbox};

use crate::compiler::{self, Interpreters};

#[derive(Clone)]
pub struct Library {
    pub sandbox: Sandbox,
    pub interpreters: Option<Interpreters>,
    is_gentle: bool,
    by_digest: Arc<Mutex<HashMap<String, Weak<Code>>>>,
}

pub struct Code {
    pub bytes: Arc<[u8]>,
    compiled: OnceCell<Compiled>,
}

impl Library {
    pub fn new(sandbox: Sandbox, interpreters: Option<Interpreters>) -> Self {
        Self { sandbox, interpreters, is_gentle: false, by_digest: Arc::default() }
    }

    /// The same library, whose compiler leaves the cores to the pipelines.
    pub fn gently(&self) -> Self {
        Self { is_gentle: true, ..self.clone() }
    }

    /// `digest` must be that of `bytes`.
    pub fn share(&self, digest: &str, bytes: Arc<[u8]>) -> Arc<Code> {
        let mut by_digest = self.by_digest.lock();
        if let Some(code) = by_digest.get(digest).and_then(Weak::upgrade) {
            return code;
        }
        let code = Arc::new(Code { bytes, compiled: OnceCell::new() });
        by_digest.retain(|_, other| other.strong_count() > 0);
        by_digest.insert(digest.to_owned(), Arc::downgrade(&code));
        code
    }

    pub fn find(&self, digest: &str) -> Option<Arc<Code>> {
        self.by_digest.lock().get(digest)?.upgrade()
    }

    pub async fn compile(&self, code: &Code) -> anyhow::Result<Compiled> {
        code.compiled.get_or_try_init(|| self.compile_once(code.bytes.clone())).await.cloned()
    }

    /// For a plugin that no configuration names.
    pub async fn compile_once(&self, bytes: Arc<[u8]>) -> anyhow::Result<Compiled> {
        compiler::compile(&self.sandbox, self.interpreters.as_ref(), bytes, self.is_gentle).await
    }
}
