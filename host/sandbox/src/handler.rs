//! Calls a handler: a plain one on an instance of the call's own, an async one on an instance that calls share.

use std::sync::Arc;

use weir_core::{Contacts, Delivery};
use weir_sql::Transaction;

use crate::{
    CallContext, Compiled, Digest, Exchange, Fault, Handled, Identity, LoadError, PluginOptions, Sandbox,
    handled::Ending,
    linker,
    linker::World,
    packed,
    pool::{HandlerPool, Pool},
    stepped::Stepper,
    wire,
};

pub struct Handler {
    pool: Arc<HandlerPool>,
    stepper: Option<Arc<Stepper>>,
    digest: Digest,
    identity: Option<Arc<Identity>>,
    reaches_out: bool,
    init_exchanges: Vec<Exchange>,
}

impl Handler {
    /// Links the component, checks its world, and runs `init` on a first instance.
    pub async fn load(
        sandbox: &Sandbox,
        compiled: &Compiled,
        options: PluginOptions,
    ) -> Result<Self, LoadError> {
        let reaches_out = linker::reaches_out(&compiled.component, &options.grants);
        let pool = Arc::new(Pool::load(sandbox, compiled, World::Handler, options).await?);
        let stepper = pool.is_async().then(|| Stepper::new(pool.clone()));
        let (identity, init_exchanges) =
            (compiled.identity.clone(), pool.init_tape.take().unwrap_or_default());
        Ok(Self { pool, stepper, digest: compiled.digest(), identity, reaches_out, init_exchanges })
    }

    pub fn identity(&self) -> Option<&Identity> {
        self.identity.as_deref()
    }

    /// What its first instance asked as it started, and was answered.
    pub fn init_exchanges(&self) -> &[Exchange] {
        &self.init_exchanges
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// Whether one instance can hold many of its calls.
    pub fn is_async(&self) -> bool {
        self.stepper.is_some()
    }

    /// What one running call costs, on average: an instance, or its share of one.
    pub fn instance_bytes(&self) -> usize {
        let calls = self.stepper.as_ref().map_or(1, |stepper| stepper.calls_per_instance());
        self.pool.instance_bytes().div_ceil(calls)
    }

    /// Whether calls spend time waiting: on an outward grant, or, once that was seen, on a clock.
    pub fn waits(&self) -> bool {
        self.is_async() || self.reaches_out || self.pool.has_waited()
    }

    /// Dropping the future cancels this call, and no other.
    pub async fn call(
        &self,
        batch: &[Delivery],
        transaction: Option<&Transaction>,
    ) -> Result<Handled, Fault> {
        self.call_noting(batch, CallContext { transaction, tape: None }, &mut Contacts::default()).await
    }

    /// The same, and tells which downstreams the call turned to, even if it ends in a fault.
    pub async fn call_noting(
        &self,
        batch: &[Delivery],
        context: CallContext<'_>,
        contacts: &mut Contacts,
    ) -> Result<Handled, Fault> {
        match &self.stepper {
            Some(stepper) => {
                let (result, reached) = stepper.call(batch, context).await;
                *contacts = reached;
                result
            }
            // Boxed, so that the many futures of an async handler's calls stay small.
            None => Box::pin(self.call_plain(batch, context, contacts)).await,
        }
    }

    async fn call_plain(
        &self,
        batch: &[Delivery],
        context: CallContext<'_>,
        contacts: &mut Contacts,
    ) -> Result<Handled, Fault> {
        let mut lease = self.pool.lease().await?;
        let call = &mut lease.instance.store.data_mut().call;
        call.messages = batch.len();
        (call.transaction, call.tape) = (context.transaction.cloned(), context.tape.cloned());
        let packed = lease.instance.entries.packed.and_then(|entry| Some((entry, packed::pack(batch)?)));
        let answered = match packed {
            Some((entry, bytes)) => lease.call(entry, (bytes.as_slice(),)).await,
            None => {
                let names = wire::header_names(batch);
                let headers = wire::headers(batch, &names);
                let messages = wire::messages(batch, &headers);
                lease.call(lease.instance.entries.plain, (messages.as_slice(),)).await
            }
        };
        let (messages, queued) = (batch.len(), lease.queued);
        let state = lease.instance.store.data_mut();
        let mut effects = state.call.end();
        *contacts = effects.record.contacts;
        let answered = answered.and_then(|answered| effects.overspent.take().map_or(Ok(answered), Err));
        let ending = Ending { state, budget: self.pool.budget(), messages, effects, queued };
        match answered {
            Ok(((outcomes,), busy)) => {
                let answers = outcomes.len();
                let handled = ending.answered(&mut outcomes.into_iter(), busy);
                lease.finish(messages, answers).map(|()| handled)
            }
            Err(fault) => ending.faulted(fault),
        }
    }
}
