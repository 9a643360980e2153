//! The instances of one plugin in one pipeline. Each has its own `Store` and is leased to one user at a time:
//! a call, or the task that steps an async handler.
//!
//! The user hands its instance back only after a whole answer, so one that traps, times out
//! or is dropped takes its instance with it.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::{Semaphore, SemaphorePermit};
use wasmtime::{
    Store,
    component::{ComponentExportIndex, ComponentNamedList, InstancePre, Lift, Lower, TypedFunc},
};

use crate::{
    Budget, Compiled, Fault, Grants, InitError, LoadError, PluginOptions, Sandbox,
    bindings::{stepped, weir::worker::types::Outcome},
    budget::{Account, Charge, Running},
    capabilities::log::Log,
    error::one_line,
    gauge,
    gauge::Gauge,
    idle::{IdleInstances, Vacancy},
    limiter::Limiter,
    limits,
    linker::World,
    locator, packed,
    printable::printable,
    sandbox::engine_error,
    state::State,
    trap::explain,
    turns::{Meter, Turns, Usage},
    wire,
};

pub(crate) type HandlerPool = Pool<HandlerParams, (Vec<Outcome>,)>;
pub(crate) type HandlerLease<'a> = Lease<'a, HandlerParams, (Vec<Outcome>,)>;
type HandlerParams = (&'static [wire::Message<'static>],);
pub(crate) type Step<'a> = TypedFunc<(&'a stepped::Input,), (stepped::Output,)>;

pub(crate) struct Pool<Params, Results> {
    world: World,
    linked: InstancePre<State>,
    has_locator: bool,
    is_async: bool,
    pub options: PluginOptions,
    settings: String,
    grants: Arc<Grants>,
    /// Notes what `init` asks, until it is taken.
    pub init_tape: Arc<crate::Tape>,
    log: Arc<Log>,
    pub metrics: Arc<crate::PluginMetrics>,
    turns: Arc<Turns>,
    permits: Semaphore,
    idle: Arc<IdleInstances<Instance<Params, Results>>>,
}

pub(crate) struct Instance<Params, Results> {
    pub store: Store<State>,
    pub entries: Entries<Params, Results>,
    pub meter: Meter,
    /// After `store`, so that the memory is charged until it is unmapped.
    pub gauge: Gauge,
    pub last_used: Instant,
}

pub(crate) struct Entries<Params, Results> {
    pub plain: TypedFunc<Params, Results>,
    pub packed: Option<TypedFunc<(&'static [u8],), Results>>,
    /// Of an async handler.
    pub step: Option<Step<'static>>,
}

pub(crate) struct Lease<'a, Params, Results> {
    pub instance: Instance<Params, Results>,
    /// How long the budget kept this call waiting.
    pub queued: Duration,
    pool: &'a Pool<Params, Results>,
    _running: Running<'a>,
    _permit: SemaphorePermit<'a>,
}

impl<Params, Results> Pool<Params, Results>
where
    Params: ComponentNamedList + Lower,
    Results: ComponentNamedList + Lift,
{
    pub async fn load(
        sandbox: &Sandbox,
        compiled: &Compiled,
        world: World,
        options: PluginOptions,
    ) -> Result<Self, LoadError>
    where
        Params: 'static,
        Results: 'static,
    {
        let component = &compiled.component;
        if !world.is_exported_by(component) {
            let cause = match World::of(component) {
                Some(other) => format!("it is a {}", other.name()),
                None => format!("it does not export `init` and `{}`", world.entry()),
            };
            return Err(LoadError::WrongWorld { wanted: world.name(), cause });
        }
        let mut linker = world.linker(component.engine()).map_err(engine_error)?;
        // Otherwise the plugin could import it, and name a false address.
        if compiled.has_locator {
            locator::add_to_linker(&mut linker).map_err(engine_error)?;
        }
        let linked = linker
            .instantiate_pre(component)
            .map_err(|error| LoadError::Import { world: world.name(), cause: one_line(&error) })?;
        let mut pool = Self {
            world,
            linked,
            has_locator: compiled.has_locator,
            is_async: false,
            settings: init_argument(&options.settings, compiled.overlay.as_deref()),
            init_tape: crate::Tape::recording(),
            grants: Arc::new(options.grants.clone()),
            log: Arc::new(Log::new(options.pipeline.clone())),
            metrics: sandbox.meters.of(&options.pipeline),
            turns: Arc::new(Turns::new(sandbox.ticker.clone())),
            permits: Semaphore::new(options.max_instances.clamp(1, Semaphore::MAX_PERMITS)),
            idle: IdleInstances::new(sandbox.budget.clone()),
            options,
        };
        let warm = pool.start(pool.idle.account.charge()).await?;
        pool.is_async = warm.entries.step.is_some();
        warm.gauge.rest();
        pool.idle.put(warm, Instant::now());
        Ok(pool)
    }

    pub fn is_async(&self) -> bool {
        self.is_async
    }

    pub fn has_waited(&self) -> bool {
        self.turns.has_waited()
    }

    pub fn instance_bytes(&self) -> usize {
        self.idle.account.expected_bytes()
    }

    pub fn budget(&self) -> &Arc<Budget> {
        &self.idle.account.budget
    }

    pub fn account(&self) -> &Account {
        &self.idle.account
    }

    /// For a lease that lasts, since otherwise only the end of one does this.
    pub fn end_stale_instance(&self, now: Instant) {
        self.idle.end_stale(now);
    }

    pub async fn lease(&self) -> Result<Lease<'_, Params, Results>, Fault> {
        let permit = self.permits.acquire().await.map_err(|closed| Fault::Start(closed.to_string()))?;
        let (running, instance, queued) = match self.idle.try_take() {
            Some((running, instance)) => (running, instance, Duration::ZERO),
            // Boxed, so that the rare path does not enlarge every call's future.
            None => Box::pin(self.await_instance()).await?,
        };
        Ok(Lease { instance, queued, pool: self, _running: running, _permit: permit })
    }

    /// The call's timeout has not begun.
    async fn await_instance(&self) -> Result<(Running<'_>, Instance<Params, Results>, Duration), Fault> {
        let began = Instant::now();
        let (running, vacancy) = self.idle.vacancy().await;
        let queued = began.elapsed();
        let instance = match vacancy {
            Vacancy::Idle(instance) => Ok(instance),
            Vacancy::RoomForNew(charge, first) => {
                // Or the whole line would be admitted, and stand at the gate, before any call showed its cost.
                let _one_at_a_time = self.turns.is_crowded().then_some(first);
                self.start(charge).await
            }
        };
        match instance {
            Ok(instance) => Ok((running, instance, queued)),
            Err(LoadError::Init(InitError { cause: Fault::Evicted, .. })) => Err(Fault::Evicted),
            Err(error) => Err(Fault::Start(error.to_string())),
        }
    }

    /// Drives guest code until it ends, runs out of time or is evicted.
    async fn run<T>(
        &self,
        gauge: &Gauge,
        deadline: Instant,
        guest: impl Future<Output = T>,
    ) -> Result<(T, Usage), Fault> {
        let answer = tokio::time::timeout_at(deadline.into(), gauge.run(guest)).await;
        let answer = answer.map_err(|_| Fault::Timeout(self.options.timeout))?;
        answer.inspect_err(|_evicted| self.idle.account.throttle.note_eviction())
    }

    async fn start(&self, charge: Charge) -> Result<Instance<Params, Results>, LoadError> {
        let deadline = Instant::now() + self.options.timeout;
        let meter = Meter::new(self.turns.clone());
        let gauge = Gauge::new(charge, meter.clone());
        let limiter = Limiter::new(self.options.memory_bytes, gauge.clone());
        let (grants, log, metrics) = (self.grants.clone(), self.log.clone(), self.metrics.clone());
        let mut state = State::new(&self.options, grants, log, metrics, limiter, deadline);
        state.call.tape = self.grants.tape.is_none().then(|| self.init_tape.clone());
        let mut store = Store::new(self.linked.engine(), state);
        store.limiter_async(|state| &mut state.limiter);
        // Lists may overlap in the guest, so its memory alone does not bound what the host copies out.
        store.set_hostcall_fuel(self.options.memory_bytes);
        store.set_max_component_handles(limits::HANDLES);
        let ticked = meter.clone();
        store.epoch_deadline_callback(move |_| Ok(ticked.on_tick()));
        store.set_epoch_deadline(1);

        let ended = {
            let mut init = pin!(self.init(&mut store));
            let init = poll_fn(|context| {
                // Its pages may not be countable yet, so it must not be charged for earlier faults.
                gauge::charge_page_faults();
                init.as_mut().poll(context)
            });
            self.run(&gauge, deadline, init).await
        };
        let entries = ended.map_err(|fault| LoadError::Init(init_error(fault, store.data_mut())))?.0?;
        // What `init` met says nothing of any message.
        store.data_mut().call.end();
        Ok(Instance { store, entries, meter, gauge, last_used: Instant::now() })
    }

    async fn init(&self, store: &mut Store<State>) -> Result<Entries<Params, Results>, LoadError> {
        let mistyped = |error| LoadError::WrongWorld { wanted: self.world.name(), cause: one_line(&error) };
        let failed = |error, state: &mut State| LoadError::Init(init_error(explain(&error, state), state));
        let instance = self.linked.instantiate_async(&mut *store).await;
        let instance = instance.map_err(|error| failed(error, store.data_mut()))?;
        if self.has_locator {
            locator::locate(&instance, store).await.map_err(|error| failed(error, store.data_mut()))?;
        }
        let plain = instance.get_typed_func(&mut *store, self.world.entry()).map_err(mistyped)?;
        let packed = packed::export(self.linked.component()).filter(|_| self.world == World::Handler);
        let packed = packed
            .map(|export| instance.get_typed_func(&mut *store, export))
            .transpose()
            .map_err(mistyped)?;
        let init: TypedFunc<(&str,), (Result<(), String>,)> =
            instance.get_typed_func(&mut *store, "init").map_err(mistyped)?;
        match init.call_async(&mut *store, (self.settings.as_str(),)).await {
            Ok((Ok(()),)) => {
                let mut step = None;
                if let Some((is_async, entry)) = self.stepped_exports() {
                    let is_async: TypedFunc<(), (bool,)> =
                        instance.get_typed_func(&mut *store, is_async).map_err(mistyped)?;
                    let answer = is_async.call_async(&mut *store, ()).await;
                    if answer.map_err(|error| failed(error, store.data_mut()))?.0 {
                        step = Some(instance.get_typed_func(&mut *store, entry).map_err(mistyped)?);
                    }
                }
                store.data_mut().is_stepped = step.is_some();
                store.data_mut().limiter.mark_warm();
                store.data().instance_log.release([]);
                Ok(Entries { plain, packed, step })
            }
            Ok((Err(refusal),)) => {
                store.data().instance_log.release([refusal.as_str()]);
                Err(LoadError::Refused(init_error(printable(&refusal), store.data_mut())))
            }
            Err(error) => Err(failed(error, store.data_mut())),
        }
    }

    /// `is-async` and `step`.
    fn stepped_exports(&self) -> Option<(ComponentExportIndex, ComponentExportIndex)> {
        let component = Some(self.linked.component()).filter(|_| self.world == World::Handler)?;
        let interface = component.get_export_index(None, "weir:worker/stepped@1.0.0")?;
        let export = |name| component.get_export_index(Some(&interface), name);
        export("is-async").zip(export("step"))
    }
}

fn init_error<Cause>(cause: Cause, state: &mut State) -> InitError<Cause> {
    InitError { cause, met_downtime: state.call.end().record.met_downtime() }
}

impl<Params, Results> Lease<'_, Params, Results>
where
    Params: ComponentNamedList + Lower,
    Results: ComponentNamedList + Lift + 'static,
{
    /// Answers with the results and the time spent computing. `entry` is the instance's own, passed
    /// in so that the caller can shorten the lifetimes in its parameters to those of one batch.
    pub async fn call<Borrowed: ComponentNamedList + Lower>(
        &mut self,
        entry: TypedFunc<Borrowed, Results>,
        params: Borrowed,
    ) -> Result<(Results, Duration), Fault> {
        let Instance { store, meter, gauge, last_used, .. } = &mut self.instance;
        *last_used = Instant::now();
        let deadline = *last_used + self.pool.options.timeout;
        store.data_mut().call.deadline = deadline;
        store.data().instance_log.forget_last_words();
        store.set_epoch_deadline(1);

        let (results, usage) = self.pool.run(gauge, deadline, entry.call_async(&mut *store, params)).await?;
        meter.note(&usage);
        Ok((results.map_err(|error| explain(&error, store.data()))?, usage.busy))
    }

    /// Keeps the instance for another call, unless it answered for the wrong number of messages.
    pub fn finish(self, messages: usize, answers: usize) -> Result<(), Fault> {
        if answers != messages {
            return Err(Fault::WrongCount { messages, answers });
        }
        self.give_back();
        Ok(())
    }

    /// Whether it should take no more calls.
    pub fn must_retire(&mut self) -> bool {
        let state = self.instance.store.data_mut();
        // If it is evicted its answer stands, but other calls count on its memory.
        self.instance.gauge.is_evicted()
            || state.limiter.has_outgrown()
            || state.wasi_http.holds_unread_bodies()
            || state.table.iter_mut().count() > limits::HANDLES_KEPT
            || self.pool.idle.account.must_shrink()
    }

    pub fn give_back(mut self) {
        self.instance.store.data_mut().call.end();
        self.instance.gauge.end_call();
        let account = &self.pool.idle.account;
        account.throttle.note_answer();
        if self.must_retire() {
            drop(self.instance);
        } else {
            let last_used = self.instance.last_used;
            self.pool.idle.put(self.instance, last_used);
        }
        account.budget.enforce();
    }
}

/// The base of a quick build takes a list of two texts: the code to run, and the settings.
fn init_argument(settings: &serde_json::Value, overlay: Option<&str>) -> String {
    let settings = if settings.is_null() { "{}".to_owned() } else { settings.to_string() };
    match overlay {
        Some(overlay) => serde_json::json!([overlay, settings]).to_string(),
        None => settings,
    }
}
