//! The instances of one plugin in one pipeline. Each has its own `Store` and serves one call at a time.
//!
//! A call owns its instance and hands it back only after a whole answer, so one that traps, times out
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
    component::{ComponentNamedList, InstancePre, Lift, Lower, TypedFunc},
};

use crate::{
    Compiled, Fault, Grants, HeldResults, LoadError, PluginOptions, Sandbox,
    budget::{Charge, Running},
    capabilities::log::{Log, printable},
    error::one_line,
    footprint::{self, Sounding},
    gauge::Gauge,
    limits::{self, Limiter},
    linker::World,
    packed,
    sandbox::engine_error,
    state::State,
    stock::{Stock, Vacancy},
    trap::explain,
    turns::{Meter, Turns, Usage},
};

pub(crate) struct Pool<Params, Results> {
    world: World,
    linked: InstancePre<State>,
    options: PluginOptions,
    settings: String,
    grants: Arc<Grants>,
    log: Arc<Log>,
    pub metrics: Arc<crate::PluginMetrics>,
    turns: Arc<Turns>,
    slots: Semaphore,
    stock: Arc<Stock<Instance<Params, Results>>>,
}

pub(crate) struct Instance<Params, Results> {
    pub store: Store<State>,
    pub entries: Entries<Params, Results>,
    meter: Meter,
    /// After `store`, so that the memory is charged until it is unmapped.
    gauge: Gauge,
    last_used: Instant,
}

pub(crate) struct Entries<Params, Results> {
    pub plain: TypedFunc<Params, Results>,
    pub packed: Option<TypedFunc<(&'static [u8],), Results>>,
}

pub(crate) struct Lease<'a, Params, Results> {
    pub instance: Instance<Params, Results>,
    /// How long the budget kept this call waiting.
    pub queued: Duration,
    pool: &'a Pool<Params, Results>,
    _running: Running<'a>,
    _slot: SemaphorePermit<'a>,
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
        let linker = world.linker(component.engine()).map_err(engine_error)?;
        let linked = linker
            .instantiate_pre(component)
            .map_err(|error| LoadError::Import { world: world.name(), cause: one_line(&error) })?;
        let pool = Self {
            world,
            linked,
            settings: if options.settings.is_null() { "{}".into() } else { options.settings.to_string() },
            grants: Arc::new(options.grants.clone()),
            log: Arc::new(Log::new(options.pipeline.clone())),
            metrics: sandbox.meters.of(&options.pipeline),
            turns: Arc::new(Turns::new(sandbox.ticker.clone())),
            slots: Semaphore::new(options.max_instances.clamp(1, Semaphore::MAX_PERMITS)),
            stock: Stock::new(sandbox.budget.clone()),
            options,
        };
        let warm = pool.start(pool.stock.account.charge()).await?;
        warm.gauge.rest();
        pool.stock.put(warm, Instant::now());
        Ok(pool)
    }

    pub fn grants(&self) -> &Grants {
        &self.grants
    }

    pub fn has_waited(&self) -> bool {
        self.turns.has_waited()
    }

    pub fn instance_bytes(&self) -> usize {
        self.stock.account.expected_bytes()
    }

    pub fn hold_results(&self, bytes: usize) -> HeldResults {
        self.stock.account.budget.hold_results(bytes)
    }

    pub async fn lease(&self) -> Result<Lease<'_, Params, Results>, Fault> {
        let slot = self.slots.acquire().await.map_err(|closed| Fault::Start(closed.to_string()))?;
        let (running, instance, queued) = match self.stock.at_hand() {
            Some((running, instance)) => (running, instance, Duration::ZERO),
            // Boxed, so that the rare path does not enlarge every call's future.
            None => Box::pin(self.await_instance()).await?,
        };
        Ok(Lease { instance, queued, pool: self, _running: running, _slot: slot })
    }

    /// The call's timeout has not begun.
    async fn await_instance(&self) -> Result<(Running<'_>, Instance<Params, Results>, Duration), Fault> {
        let began = Instant::now();
        let (running, vacancy) = self.stock.vacancy().await;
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
            Err(LoadError::Init(Fault::Evicted)) => Err(Fault::Evicted),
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
        answer.inspect_err(|_evicted| self.stock.account.throttle.note_eviction())
    }

    async fn start(&self, charge: Charge) -> Result<Instance<Params, Results>, LoadError> {
        let deadline = Instant::now() + self.options.timeout;
        let meter = Meter::new(self.turns.clone());
        let gauge = Gauge::new(charge, meter.clone());
        let limiter = Limiter::new(self.options.memory_bytes, gauge.clone());
        let (grants, log, metrics) = (self.grants.clone(), self.log.clone(), self.metrics.clone());
        let state = State::new(&self.options, grants, log, metrics, limiter, deadline);
        let mut store = Store::new(self.linked.engine(), state);
        store.limiter_async(|state| &mut state.limiter);
        // Lists may overlap in the guest, so its memory alone does not bound what the host copies out.
        store.set_hostcall_fuel(self.options.memory_bytes);
        store.set_max_component_handles(limits::HANDLES);
        let ticked = meter.clone();
        store.epoch_deadline_callback(move |_| Ok(ticked.on_tick()));
        store.set_epoch_deadline(1);

        let entries = {
            let mut init = pin!(self.init(&mut store));
            let init = poll_fn(|context| {
                // Its pages cannot be counted yet, so it must not be charged for the host's faults.
                footprint::new_faults();
                init.as_mut().poll(context)
            });
            self.run(&gauge, deadline, init).await.map_err(LoadError::Init)?.0?
        };
        store.data_mut().wasi_http.end_call();
        Ok(Instance { store, entries, meter, gauge, last_used: Instant::now() })
    }

    async fn init(&self, store: &mut Store<State>) -> Result<Entries<Params, Results>, LoadError> {
        let mistyped = |error| LoadError::WrongWorld { wanted: self.world.name(), cause: one_line(&error) };
        let instance = self.linked.instantiate_async(&mut *store).await;
        let instance = instance.map_err(|error| LoadError::Init(explain(&error, store.data())))?;
        let plain = instance.get_typed_func(&mut *store, self.world.entry()).map_err(mistyped)?;
        let packed = packed::export(self.linked.component()).filter(|_| self.world == World::Handler);
        let packed = packed
            .map(|export| instance.get_typed_func(&mut *store, export))
            .transpose()
            .map_err(mistyped)?;
        let gauge = store.data().limiter.gauge();
        let settings = Sounding { text: &self.settings, report: &|place| gauge.locate(place) };
        let init: TypedFunc<(Sounding<'_>,), (Result<(), String>,)> =
            instance.get_typed_func(&mut *store, "init").map_err(mistyped)?;
        match init.call_async(&mut *store, (settings,)).await {
            Ok((Ok(()),)) => {
                store.data_mut().limiter.mark_warm();
                store.data().voice.release([]);
                Ok(Entries { plain, packed })
            }
            Ok((Err(refusal),)) => {
                store.data().voice.release([refusal.as_str()]);
                Err(LoadError::Refused(printable(&refusal)))
            }
            Err(error) => Err(LoadError::Init(explain(&error, store.data()))),
        }
    }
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
        store.data_mut().deadline = deadline;
        store.data().voice.forget_last_words();
        store.set_epoch_deadline(1);

        let (results, usage) = self.pool.run(gauge, deadline, entry.call_async(&mut *store, params)).await?;
        meter.note(&usage);
        Ok((results.map_err(|error| explain(&error, store.data()))?, usage.busy))
    }

    /// Keeps the instance for another call, unless it answered for the wrong number of messages.
    pub fn finish(mut self, messages: usize, answers: usize) -> Result<(), Fault> {
        if answers != messages {
            return Err(Fault::WrongCount { messages, answers });
        }
        let state = self.instance.store.data_mut();
        state.transaction = None;
        self.instance.gauge.end_call();
        let account = &self.pool.stock.account;
        account.throttle.note_answer();
        // Its answer stands, but other calls count on its memory.
        let is_worn = self.instance.gauge.is_evicted()
            || state.limiter.has_outgrown()
            || state.wasi_http.hoards_bodies()
            || state.table.iter_mut().count() > limits::HANDLES_KEPT;
        if is_worn || account.must_shrink() {
            drop(self.instance);
        } else {
            let last_used = self.instance.last_used;
            self.pool.stock.put(self.instance, last_used);
        }
        account.budget.enforce();
        Ok(())
    }
}
