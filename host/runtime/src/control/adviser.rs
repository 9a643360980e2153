//! One pipeline's playbook on this host, and its traffic history in the store.

use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use weir_engine::Guidance;
use weir_insight::{
    Advice,
    playbook::{Outlook, Period, Playbook, Reading, Recorder, Training},
};
use weir_store::{Fleet, StoreError, Traffic};

/// What one pipeline's playbook knows on this host.
pub struct Adviser(Mutex<State>);

struct State {
    began: Instant,
    /// `None` until the group has figures.
    playbook: Option<Playbook>,
    recorder: Recorder,
    unwritten: Option<Period>,
    outlook: Outlook,
    outlook_for: Option<u64>,
    training: Training,
    /// What the engine was last told.
    guidance: Guidance,
    /// The advice as it was last given, without what the diagnosis spoke against.
    given: Advice,
    /// The advice on partitions that this host last acted on.
    partitions_tried: Option<usize>,
}

impl Adviser {
    /// Knows the historic capacity from the start, since an automatic rate begins with it.
    pub async fn start(fleet: &Fleet, pipeline: &str) -> Self {
        let history = history(fleet, pipeline).await.unwrap_or_default();
        let capacity_per_second = Outlook::capacity(&history, Period::number_at(unix_time()));
        Self(Mutex::new(State {
            began: Instant::now(),
            playbook: None,
            recorder: Recorder::default(),
            unwritten: None,
            outlook: Outlook { capacity_per_second, ..Outlook::default() },
            outlook_for: None,
            training: Training::default(),
            guidance: Guidance::default(),
            given: Advice::default(),
            partitions_tried: None,
        }))
    }

    pub fn advice(&self) -> Advice {
        self.0.lock().playbook.as_ref().map(|playbook| playbook.advice().clone()).unwrap_or_default()
    }

    pub fn capacity(&self) -> Option<f64> {
        self.0.lock().outlook.capacity_per_second
    }

    /// `elder` is the advice of a host that already has some.
    pub fn observe(
        &self,
        config: &weir_config::Playbook,
        reading: Reading,
        elder: Option<&Advice>,
    ) -> Guidance {
        let state = &mut *self.0.lock();
        let (now, reading) = (state.began.elapsed(), Reading { outlook: state.outlook, ..reading });
        state.unwritten = state.recorder.record(&reading, unix_time()).or(state.unwritten);
        let start = || Playbook::resume(config.rules.clone(), elder.cloned().unwrap_or_default(), now);
        state.playbook.get_or_insert_with(start).observe(&reading, now)
    }

    /// Whether the engine has yet to hear this.
    pub fn is_new_guidance(&self, guidance: Guidance) -> bool {
        std::mem::replace(&mut self.0.lock().guidance, guidance) != guidance
    }

    /// Returns the advice that was given before.
    pub fn give(&self, advice: Advice) -> Advice {
        std::mem::replace(&mut self.0.lock().given, advice)
    }

    /// The advised number of partitions, once for each number.
    pub fn take_partitions_advice(&self) -> Option<usize> {
        let mut state = self.0.lock();
        let advised = state.given.partitions?;
        (state.partitions_tried.replace(advised) != Some(advised)).then_some(advised)
    }

    /// Stores a period that has ended, and forecasts the next on a blocking thread. Says whether the capacity changed.
    pub async fn keep_history(&self, fleet: &Fleet, name: &str) -> anyhow::Result<bool> {
        let (state, present) = (&self.0, Period::number_at(unix_time()));
        let unwritten = state.lock().unwritten;
        if let Some(Period { number, produced, succeeded, mean_lag }) = unwritten {
            fleet.record_traffic(name, Traffic { period: number, produced, succeeded, mean_lag }).await?;
            state.lock().unwritten = None;
        } else if state.lock().outlook_for == Some(present) {
            return Ok(false);
        }
        let history = history(fleet, name).await?;
        let mut training = std::mem::take(&mut state.lock().training);
        let look_ahead = move || (Outlook::new(&history, present, &mut training), training);
        let (outlook, training) = tokio::task::spawn_blocking(look_ahead).await?;
        let mut state = state.lock();
        let has_changed = state.outlook.capacity_per_second != outlook.capacity_per_second;
        (state.outlook, state.outlook_for, state.training) = (outlook, Some(present), training);
        Ok(has_changed)
    }
}

async fn history(fleet: &Fleet, pipeline: &str) -> Result<Vec<Period>, StoreError> {
    let period = |Traffic { period, produced, succeeded, mean_lag }| Period {
        number: period,
        produced,
        succeeded,
        mean_lag,
    };
    Ok(fleet.traffic(pipeline).await?.into_iter().map(period).collect())
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
