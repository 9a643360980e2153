//! How far back a replay may reach, and the journal's record of it. The command copies the messages itself.

use std::collections::VecDeque;

use axum::{Extension, Json, extract::State, http::StatusCode};
use parking_lot::Mutex;
use uuid::Uuid;
use weir_api::{Caller, KeptIds, ReplayEnd, ReplayKey, ReplayStart, ReplayedDrops};

use super::{
    Shared,
    error::{Answer, ApiError},
    holder::Holder,
    input::{JsonBody, MAX_TEXT_BYTES, Order, Path, within},
};
use crate::{control::commands, hosts};

const STARTS_KEPT: usize = 256;

/// The latest replays' keys with their pipelines, so that a token writes only into the entries of its own.
#[derive(Default)]
pub struct Started(Mutex<VecDeque<(Uuid, String)>>);

/// How far back the pipeline knows which messages were done
#[utoipa::path(
    get, path = "/v1/pipelines/{pipeline}/ids", params(("pipeline" = String, Path)),
    responses((status = OK, body = KeptIds))
)]
pub async fn kept_ids(State(api): Shared, Path(pipeline): Path<String>) -> Answer<KeptIds> {
    Ok(Json(KeptIds { kept_since: hosts::ids_kept_since(&*api.control()?, &pipeline).await? }))
}

/// Journal that a replay begins
#[utoipa::path(
    post, path = "/v1/pipelines/{pipeline}/replays", params(("pipeline" = String, Path), Caller),
    request_body = ReplayStart, responses((status = OK, body = ReplayKey))
)]
pub async fn start_replay(
    State(api): Shared,
    Order { pipeline, intent }: Order,
    JsonBody(ReplayStart { detail }): JsonBody<ReplayStart>,
) -> Answer<ReplayKey> {
    within("`detail`", &detail, MAX_TEXT_BYTES)?;
    let name = pipeline.clone();
    let noted = api
        .change(|control| async move { commands::note(&control, &pipeline, "replay", detail, intent).await });
    let key = noted.await?;
    let mut started = api.replays.0.lock();
    started.push_front((key, name));
    started.truncate(STARTS_KEPT);
    Ok(Json(ReplayKey { key }))
}

/// Journal what came of a replay
#[utoipa::path(
    put, path = "/v1/replays/{key}", params(("key" = String, Path)), request_body = ReplayEnd,
    responses((status = NO_CONTENT))
)]
pub async fn end_replay(
    State(api): Shared,
    Extension(holder): Extension<Holder>,
    Path(key): Path<Uuid>,
    JsonBody(ReplayEnd { followed }): JsonBody<ReplayEnd>,
) -> Result<StatusCode, ApiError> {
    let pipeline = api.replays.0.lock().iter().find(|(other, _)| *other == key).map(|(_, name)| name.clone());
    holder.may_change(Some(pipeline.as_deref().unwrap_or("a replay that this host did not begin")))?;
    within("`followed`", &followed, MAX_TEXT_BYTES)?;
    api.change(|control| async move { Ok(control.fleet().follow_up(key, &followed).await) }).await??;
    Ok(StatusCode::NO_CONTENT)
}

/// Note how many of an entry's dropped messages have been replayed, from its first on
#[utoipa::path(
    put, path = "/v1/journal/{id}/replayed", params(("id" = u64, Path)), request_body = ReplayedDrops,
    responses((status = NO_CONTENT))
)]
pub async fn mark_replayed(
    State(api): Shared,
    Extension(holder): Extension<Holder>,
    Path(id): Path<u64>,
    JsonBody(ReplayedDrops { messages }): JsonBody<ReplayedDrops>,
) -> Result<StatusCode, ApiError> {
    if let Some(entry) = api.control()?.fleet().entry(id).await? {
        holder.may_change(Some(&weir_api::JournalEntry::from(entry).pipeline))?;
    }
    api.change(|control| async move { Ok(control.fleet().mark_replayed(id, messages).await) }).await??;
    Ok(StatusCode::NO_CONTENT)
}
