//! Replays and searches, which may take long. Each is a job that outlives its request.

mod board;
mod work;

use axum::{Extension, Json, extract::State, http::StatusCode};
use serde::Deserialize;
use utoipa::ToSchema;
use uuid::Uuid;
use weir_api::Caller;

use self::work::{DropReplay, Search};
pub use self::{
    board::{Job, JobBoard},
    work::{DeadLetterReplay, replay_dead_letters},
};
use super::{
    Shared,
    error::{Answer, ApiError},
    holder::Holder,
    input::{JsonBody, Order, Path},
};

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobRequest {
    ReplayDeadLetters(DeadLetterReplay),
    ReplayDrops(DropReplay),
    Find(Search),
}

/// Start a replay or a search on this host
#[utoipa::path(
    post, path = "/v1/pipelines/{pipeline}/jobs", params(("pipeline" = String, Path), Caller),
    request_body = JobRequest, responses((status = OK, body = Job))
)]
pub async fn start_job(
    State(api): Shared,
    order: Order,
    JsonBody(request): JsonBody<JobRequest>,
) -> Answer<Job> {
    let (job, _) = match request {
        JobRequest::ReplayDeadLetters(request) => replay_dead_letters(&api, order, request),
        JobRequest::ReplayDrops(request) => work::replay_drops(&api, order, request),
        JobRequest::Find(request) => work::find(&api, order, request),
    }?;
    Ok(Json(job))
}

/// The replays that this host runs or has lately run
#[utoipa::path(
    get, path = "/v1/pipelines/{pipeline}/jobs", params(("pipeline" = String, Path)),
    responses((status = OK, body = [Job]))
)]
pub async fn list_jobs(State(api): Shared, Path(pipeline): Path<String>) -> Answer<Vec<Job>> {
    api.control()?;
    Ok(Json(api.jobs.list(|job| job.changes && job.pipeline == pipeline)))
}

/// One job, with its result once it has ended; not for the read-only token
#[utoipa::path(get, path = "/v1/jobs/{id}", params(("id" = String, Path)), responses((status = OK, body = Job)))]
pub async fn show_job(
    State(api): Shared,
    Extension(holder): Extension<Holder>,
    Path(id): Path<Uuid>,
) -> Answer<Job> {
    holder.may_see_contents(None)?;
    let unknown = "this host has no such job; it may have restarted, and the journal has what a replay did";
    let job = api
        .jobs
        .list(|job| job.id == id)
        .pop()
        .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, unknown))?;
    holder.may_see_contents(Some(&job.pipeline)).map(|()| Json(job))
}

/// Stop a job; what it has done stays done
#[utoipa::path(post, path = "/v1/jobs/{id}/stop", params(("id" = String, Path)), responses((status = OK, body = Job)))]
pub async fn stop_job(
    State(api): Shared,
    Extension(holder): Extension<Holder>,
    Path(id): Path<Uuid>,
) -> Answer<Job> {
    api.jobs.list(|job| job.id == id).iter().try_for_each(|job| holder.may_change(Some(&job.pipeline)))?;
    api.jobs.stop(id);
    show_job(State(api), Extension(holder), Path(id)).await
}
