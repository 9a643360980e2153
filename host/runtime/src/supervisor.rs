//! Ends the host when one of its parts cannot go on. A host that limps on would hide that from whatever restarts it.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
};

use anyhow::anyhow;
use futures_util::FutureExt;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

#[derive(Clone, Default)]
pub struct Supervisor {
    pub failed: CancellationToken,
    cause: Arc<OnceLock<String>>,
}

impl Supervisor {
    /// An error or a panic of `task` fails the host. Dropping the handle does not.
    pub fn spawn(
        &self,
        name: String,
        task: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) -> AbortOnDropHandle<()> {
        let Self { failed, cause } = self.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            let result = AssertUnwindSafe(task).catch_unwind().await;
            if let Err(error) = result.unwrap_or_else(|_| Err(anyhow!("it crashed"))) {
                cause.get_or_init(|| format!("{name} stopped: {error:#}"));
                failed.cancel();
            }
        }))
    }

    pub fn result(&self) -> anyhow::Result<()> {
        self.cause.get().map_or(Ok(()), |cause| Err(anyhow!("{cause}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_fails_the_host_and_an_abort_does_not() {
        let supervisor = Supervisor::default();
        let aborted = supervisor.spawn("one".to_owned(), std::future::pending());
        aborted.abort();
        assert!(aborted.await.is_err() && !supervisor.failed.is_cancelled());

        supervisor.spawn("another".to_owned(), async { panic!("a bug") }).await.unwrap();
        assert!(supervisor.failed.is_cancelled());
        assert_eq!(supervisor.result().unwrap_err().to_string(), "another stopped: it crashed");
    }
}
