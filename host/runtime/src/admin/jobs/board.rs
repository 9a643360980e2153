//! The jobs that this host runs or has lately run. They live in its memory.

use std::{collections::VecDeque, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{admin::error::ApiError, progress::Progress, replay::PastHorizon};

/// Each has a reader of its own, with what that prefetches.
const RUNNING_AT_ONCE: usize = 4;
const ENDED_KEPT: usize = 16;

#[derive(Default)]
pub struct JobBoard {
    /// Oldest first.
    jobs: Arc<Mutex<VecDeque<(Job, Progress)>>>,
    draining: CancellationToken,
}

#[derive(Clone, Default, Serialize, ToSchema)]
pub struct Job {
    #[schema(value_type = String)]
    pub id: Uuid,
    pub pipeline: String,
    pub by: String,
    /// What it works on, in words that hold no key.
    pub what: String,
    /// It is no search and no dry run.
    pub changes: bool,
    #[schema(value_type = String, format = DateTime)]
    pub started: Timestamp,
    /// Records, and of about how many.
    pub done: u64,
    pub total: u64,
    /// Absent while it runs.
    pub end: Option<End>,
}

#[derive(Clone, Default, Serialize, ToSchema)]
pub struct End {
    /// What it did, which holds even if it ended early.
    pub summary: Option<String>,
    /// Why it ended early.
    pub problem: Option<String>,
    /// With `force` it would go on.
    pub needs_force: bool,
    /// What the command of that name prints with `--json`.
    #[schema(value_type = Object)]
    pub result: Value,
}

impl End {
    pub fn of(summary: String, result: impl Serialize, ended: anyhow::Result<()>) -> Self {
        let early = ended.err().map(Self::from).unwrap_or_default();
        Self { summary: Some(summary), result: serde_json::to_value(result).unwrap_or_default(), ..early }
    }
}

impl From<anyhow::Error> for End {
    fn from(error: anyhow::Error) -> Self {
        let past = error.downcast_ref::<PastHorizon>();
        let problem = past.map_or_else(|| format!("{error:#}"), |past| past.cause.clone());
        Self { problem: Some(problem), needs_force: past.is_some(), ..Self::default() }
    }
}

impl JobBoard {
    /// It runs to its end whether or not anybody waits.
    pub fn start<F>(
        &self,
        job: Job,
        work: impl FnOnce(Progress) -> F,
    ) -> Result<(Job, JoinHandle<End>), ApiError>
    where
        F: Future<Output = anyhow::Result<End>> + Send + 'static,
    {
        let mut jobs = self.jobs.lock();
        let running = || jobs.iter().map(|(job, _)| job).filter(|job| job.end.is_none());
        if running().count() >= RUNNING_AT_ONCE {
            return Err(ApiError::busy(RUNNING_AT_ONCE, "replays and searches"));
        }
        if job.changes
            && running().any(|it| it.changes && (&it.pipeline, &it.what) == (&job.pipeline, &job.what))
        {
            return Err(ApiError::conflict("this replay is running already; wait for it, or stop it"));
        }
        let job = Job { id: Uuid::new_v4(), started: Timestamp::now(), ..job };
        let progress = Progress::new(self.draining.child_token());
        jobs.push_back((job.clone(), progress.clone()));
        let (id, board, work) = (job.id, self.jobs.clone(), tokio::spawn(work(progress)));
        let ending = tokio::spawn(async move {
            let end = work.await.unwrap_or_else(|crash| Err(crash.into())).unwrap_or_else(End::from);
            let mut jobs = board.lock();
            jobs.iter_mut().filter(|(job, _)| job.id == id).for_each(|(job, _)| job.end = Some(end.clone()));
            let mut surplus =
                jobs.iter().filter(|(job, _)| job.end.is_some()).count().saturating_sub(ENDED_KEPT);
            jobs.retain(|(job, _)| {
                let goes = surplus > 0 && job.end.is_some() && job.id != id;
                surplus -= usize::from(goes);
                !goes
            });
            end
        });
        Ok((job, ending))
    }

    /// Oldest first.
    pub fn list(&self, is_wanted: impl Fn(&Job) -> bool) -> Vec<Job> {
        let with_counts = |(job, progress): &(Job, Progress)| {
            let (done, total) = progress.counts();
            Job { done, total, ..job.clone() }
        };
        self.jobs.lock().iter().filter(|(job, _)| is_wanted(job)).map(with_counts).collect()
    }

    pub fn stop(&self, id: Uuid) {
        self.jobs
            .lock()
            .iter()
            .filter(|(job, _)| job.id == id)
            .for_each(|(_, progress)| progress.stop.cancel());
    }

    /// So that the journal learns how far each got.
    pub fn stop_all(&self) {
        self.draining.cancel();
    }
}
