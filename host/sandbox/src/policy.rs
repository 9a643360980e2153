//! Calls a policy. It gets no outward grant, so it keeps answering while the downstream is dead.

use wasmtime::component::Resource;
use weir_core::{Decision, Delivery, Pressure, Reason};

use crate::{
    Compiled, Digest, Fault, Grants, LoadError, PluginOptions, Sandbox,
    bindings::policy::weir::worker::pressure as wit, linker::World, pool::Pool, wire,
};

type Params = (Resource<Pressure>, &'static [wire::Message<'static>]);

pub struct Policy {
    pool: Pool<Params, (Vec<wit::Decision>,)>,
    digest: Digest,
    identity: Option<std::sync::Arc<crate::Identity>>,
}

impl Policy {
    /// Links the component, checks its world, and runs `init` on a first instance. Grants are ignored.
    pub async fn load(
        sandbox: &Sandbox,
        compiled: &Compiled,
        options: PluginOptions,
    ) -> Result<Self, LoadError> {
        let options = PluginOptions { grants: Grants::default(), ..options };
        let pool = Pool::load(sandbox, compiled, World::Policy, options).await?;
        Ok(Self { pool, digest: compiled.digest(), identity: compiled.identity.clone() })
    }

    pub fn identity(&self) -> Option<&crate::Identity> {
        self.identity.as_deref()
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// What one of its instances costs, on average.
    pub fn instance_bytes(&self) -> usize {
        self.pool.instance_bytes()
    }

    /// One decision for each message, in order. Dropping the future discards its instance.
    pub async fn decide(&self, pressure: Pressure, batch: &[Delivery]) -> Result<Vec<Decision>, Fault> {
        let no_handle = |error| {
            Fault::Trap(Reason::new(
                "the plugin holds too many handles",
                format!("it holds too many handles: {error}"),
            ))
        };
        let mut lease = self.pool.lease().await?;
        let owned = lease.instance.store.data_mut().table.push(pressure).map_err(no_handle)?;
        let names = wire::header_names(batch);
        let headers = wire::headers(batch, &names);
        let messages = wire::messages(batch, &headers);
        let params = (Resource::new_borrow(owned.rep()), messages.as_slice());
        let ((answers,), busy) = lease.call(lease.instance.entries.plain, params).await?;
        self.pool.metrics.note_policy_call(busy);
        lease.instance.store.data_mut().table.delete(owned).map_err(no_handle)?;
        lease.instance.store.data().instance_log.release([]);
        lease.finish(batch.len(), answers.len())?;
        Ok(answers.into_iter().map(decision).collect())
    }
}

fn decision(answer: wit::Decision) -> Decision {
    match answer {
        wit::Decision::Run => Decision::Run,
        wit::Decision::RunDegraded => Decision::RunDegraded,
        wit::Decision::Rewrite(payload) => Decision::Rewrite(payload.into()),
        wit::Decision::Defer(payload) => Decision::Defer(payload.map(Into::into)),
        wit::Decision::Drop(reason) => {
            Decision::Drop { reason: Reason::new("dropped by the policy", &reason) }
        }
    }
}
