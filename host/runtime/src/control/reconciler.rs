//! Carries out [`reconcile`]'s plan for one pipeline: loads plugins, joins the group and steers the driver.
//!
//! Loads run beside the loop, so one that is slow holds up no later command.

use std::{sync::Arc, time::Duration};

use futures_util::{
    FutureExt, StreamExt,
    future::{AbortHandle, Abortable, BoxFuture},
    stream::FuturesUnordered,
};
use jiff::Timestamp;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use tracing::{info, warn};
use weir_config::Settings;
use weir_engine::{
    Steering,
    control::{Choice, Loaded, Plan, Role, reconcile},
};

use super::{
    book::Known,
    budget::{self, Ceiling},
    managed::{InForce, ManagedPipeline},
};
use crate::{
    pipeline::{self, PluginSet, Topics},
    plugins::{Plugin, loggable, signature::PublicKeys},
    services::Services,
};

const RETRY: Duration = Duration::from_secs(5);
const RENEWAL_RETRY: Duration = Duration::from_secs(30);

/// Something that a plan needs, and that takes time.
#[derive(Clone, PartialEq)]
enum Need {
    Plugin(Role, Choice),
    DeferredTopics,
}

enum Gain {
    Plugin(Plugin),
    Topics(Box<Topics>),
}

type Try = Abortable<BoxFuture<'static, (Need, Result<Gain, String>)>>;

struct Job {
    need: Need,
    /// `None` until the first try has ended.
    result: Option<Result<Gain, String>>,
    running: AbortHandle,
}

pub struct Reconciler {
    services: Arc<Services>,
    known: watch::Receiver<Known>,
    pipeline: Arc<ManagedPipeline>,
    topics: Topics,
    /// For the heartbeat.
    has_news: Arc<Notify>,
    jobs: Vec<Job>,
    tries: FuturesUnordered<Try>,
    ceiling: Ceiling,
    next_expiry: Option<Timestamp>,
    /// Those with which its plugins are loaded.
    settings: Settings,
    keys: PublicKeys,
}

impl Reconciler {
    pub fn new(
        services: Arc<Services>,
        known: watch::Receiver<Known>,
        pipeline: Arc<ManagedPipeline>,
        topics: Topics,
        has_news: Arc<Notify>,
    ) -> Self {
        let (jobs, tries, ceiling) = Default::default();
        let (settings, keys) = (pipeline.config.settings.clone(), pipeline.loader.keys());
        Self {
            services,
            known,
            pipeline,
            topics,
            has_news,
            jobs,
            tries,
            ceiling,
            next_expiry: None,
            settings,
            keys,
        }
    }

    /// Returns once the pipeline runs what its orders say, or it is known why it cannot.
    pub async fn settle(&mut self) -> anyhow::Result<()> {
        while !self.step().await? {
            self.await_news().await;
        }
        Ok(())
    }

    /// Ends only if the pipeline cannot join its group.
    pub async fn run(mut self) -> anyhow::Result<()> {
        loop {
            self.await_news().await;
            self.step().await?;
        }
    }

    /// Says whether the plan is settled.
    async fn step(&mut self) -> anyhow::Result<bool> {
        let (pipeline, config) = (self.pipeline.clone(), self.pipeline.configured());
        let Known { orders, revision } = self.known.borrow_and_update().clone();
        let (before, now) = (pipeline.in_force.borrow().clone(), Timestamp::now());
        let keys = pipeline.loader.keys();
        // Each plugin is admitted anew, and stops if the key that signed it has gone.
        if std::mem::replace(&mut self.keys, keys.clone()) != keys {
            self.jobs.drain(..).for_each(|job| job.running.abort());
        }
        let desired = orders.desired(&config);
        let plan = reconcile(&config, desired.as_ref(), &self.loaded(), &before.plan, now);
        self.next_expiry = desired.as_ref().ok().and_then(|desired| desired.next_expiry(now));
        let plugins = self.plugins_of(&plan, &before.plugins);
        self.start_jobs(&plan);
        self.follow_secrets();

        let affordable_calls = budget::affordable_calls(&pipeline.loader.budget, &plugins);
        let concurrency = plan.steering.concurrency.min(affordable_calls).min(pipeline.most_calls);
        let steering =
            Steering { concurrency, capacity: pipeline.adviser.capacity(), ..plan.steering.clone() };
        let had_joined = pipeline.driver().is_some();
        match pipeline.driver() {
            Some(driver) => driver.steer(plugins.clone(), steering).await,
            None if plan.may_join() => self.join(plugins.clone(), steering)?,
            None => {}
        }

        let (desired, is_settled) = (desired.unwrap_or_default(), plan.is_settled);
        let swaps =
            |plan: &Plan| Vec::from_iter(plan.roles.values().filter_map(|it| Some(it.swap.as_ref()?.id)));
        let now_in_force = InForce {
            settled_version: if is_settled { desired.version } else { before.settled_version },
            settled_revision: if is_settled { revision } else { before.settled_revision },
            swaps_made: before.swaps_made + u64::from(had_joined && swaps(&plan) != swaps(&before.plan)),
            only_here: orders.has_pending(),
            runs_without_store: orders.runs_without_store(),
            desired,
            plan,
            plugins,
            affordable_calls,
        };
        log_change(pipeline.name(), &before, &now_in_force);
        pipeline.in_force.send_replace(now_in_force);
        self.has_news.notify_one();
        self.ceiling.log(&pipeline);
        Ok(is_settled)
    }

    async fn await_news(&mut self) {
        let time_left =
            |at: Timestamp| Duration::try_from(at.duration_since(Timestamp::now())).unwrap_or_default();
        tokio::select! {
            Ok(()) = self.known.changed() => {}
            () = self.pipeline.news.notified() => {}
            () = sleep(self.next_expiry.map_or(Duration::MAX, time_left)) => {}
            Some(ended) = self.tries.next() => {
                // One that was aborted is no longer needed.
                if let Ok((need, result)) = ended {
                    self.finish_try(need, result);
                }
            }
        }
    }

    fn join(&self, plugins: PluginSet, steering: Steering) -> anyhow::Result<()> {
        let ManagedPipeline { config, loader, driver, .. } = &*self.pipeline;
        let started = pipeline::start(
            &self.services,
            config.clone(),
            plugins,
            steering,
            loader.database(),
            &self.topics,
        )?;
        driver.get_or_init(|| started);
        Ok(())
    }

    fn loaded(&self) -> Loaded {
        let mut loaded =
            Loaded { deferred_topics: self.topics.has_deferred().then_some(Ok(())), ..Loaded::default() };
        for Job { need, result, .. } in &self.jobs {
            let Some(result) = result.as_ref().map(|it| it.as_ref().map(drop).map_err(String::clone)) else {
                continue;
            };
            match need {
                Need::Plugin(role, plugin) => loaded.plugins.push((*role, plugin.clone(), result)),
                Need::DeferredTopics => loaded.deferred_topics = Some(result),
            }
        }
        loaded
    }

    fn plugins_of(&self, plan: &Plan, before: &PluginSet) -> PluginSet {
        let find = |role, plugin: &Choice| {
            let job = self.jobs.iter().find(|job| job.need == Need::Plugin(role, plugin.clone()))?;
            if let Some(Ok(Gain::Plugin(plugin))) = &job.result { Some(plugin) } else { None }
        };
        let in_role = |role| find(role, &plan.roles.get(&role)?.plugin);
        PluginSet {
            handler: in_role(Role::Handler)
                .and_then(Plugin::handler)
                .unwrap_or_else(|| before.handler.clone()),
            degraded: in_role(Role::DegradedHandler).and_then(Plugin::handler),
            canary: plan.canary.as_ref().and_then(|swap| find(swap.role, &swap.plugin)?.handler()),
            policy: in_role(Role::Policy).and_then(Plugin::policy),
        }
    }

    fn start_jobs(&mut self, plan: &Plan) {
        let plugins = plan.plugins_needed.iter().map(|(role, plugin)| Need::Plugin(*role, plugin.clone()));
        let lacks_topics = plan.needs_deferred_topics && !self.topics.has_deferred();
        let needs = Vec::from_iter(plugins.chain(lacks_topics.then_some(Need::DeferredTopics)));
        self.jobs.extract_if(.., |job| !needs.contains(&job.need)).for_each(|job| job.running.abort());
        for need in needs {
            if self.jobs.iter().all(|job| job.need != need) {
                let running = self.try_after(Duration::ZERO, need.clone());
                self.jobs.push(Job { need, result: None, running });
            }
        }
    }

    /// Loads each plugin again, beside the one that runs, once a secret in the settings has changed.
    fn follow_secrets(&mut self) {
        let renewed = self.pipeline.renewed.lock().clone();
        if renewed.settings == self.settings {
            return;
        }
        self.settings = renewed.settings.clone();
        for index in 0..self.jobs.len() {
            if let need @ Need::Plugin(..) = self.jobs[index].need.clone() {
                self.jobs[index].running.abort();
                self.jobs[index].running = self.try_after(Duration::ZERO, need);
            }
        }
    }

    fn try_after(&mut self, pause: Duration, need: Need) -> AbortHandle {
        let (services, pipeline) = (self.services.clone(), self.pipeline.clone());
        let attempt = async move {
            if !pause.is_zero() {
                sleep(pause).await;
            }
            let gain = match &need {
                Need::Plugin(role, plugin) => {
                    pipeline.loader.load(*role, plugin, None).await.map(Gain::Plugin)
                }
                Need::DeferredTopics => {
                    let topics = Topics::prepare(&*services.broker, &pipeline.config, true).await;
                    topics.map(|topics| Gain::Topics(topics.into()))
                }
            };
            (need, gain.map_err(|error| loggable(&error)))
        };
        let (handle, registration) = AbortHandle::new_pair();
        self.tries.push(Abortable::new(attempt.boxed(), registration));
        handle
    }

    fn finish_try(&mut self, need: Need, result: Result<Gain, String>) {
        let Some(index) = self.jobs.iter().position(|job| job.need == need) else { return };
        match &result {
            Err(cause) if matches!(self.jobs[index].result, Some(Ok(_))) => {
                warn!(
                    pipeline = self.pipeline.name(),
                    cause, "a plugin refuses a changed secret, and keeps the old one"
                );
                return self.jobs[index].running = self.try_after(RENEWAL_RETRY, need);
            }
            Err(_) => self.jobs[index].running = self.try_after(RETRY, need),
            Ok(Gain::Topics(topics)) => {
                self.topics.redeliveries.extend(topics.redeliveries.clone());
                if let Some(driver) = self.pipeline.driver() {
                    driver.read_side_topics(topics.redeliveries.clone());
                }
            }
            Ok(Gain::Plugin(_)) => {}
        }
        self.jobs[index].result = Some(result);
    }
}

fn log_change(pipeline: &str, before: &InForce, now: &InForce) {
    let (version, handler) = (now.desired.version, now.plugins.handler.digest());
    let is_new =
        now.settled_version != before.settled_version || now.only_here && now.desired != before.desired;
    match &now.plan.problem {
        Some(problem) if now.plan.problem != before.plan.problem => {
            warn!(pipeline, version, problem, "not following the orders");
        }
        None if is_new || now.plan.is_settled && before.plan.problem.is_some() => {
            info!(pipeline, version, %handler, "following the orders")
        }
        _ => {}
    }
}
