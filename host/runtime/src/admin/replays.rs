//! How far back a replay may reach, and the journal's record of it. The command copies the messages itself.

use axum::{Json, extract::State, http::StatusCode};
use uuid::Uuid;
use weir_api::{Caller, KeptIds, ReplayEnd, ReplayKey, ReplayStart, ReplayedDrops};

use super::{
    Shared,
    error::{Answer, ApiError},
    input::{JsonBody, MAX_TEXT_BYTES, Order, Path, within},
};
use crate::{control::commands, hosts};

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
    let noted = api
        .change(|control| async move { commands::note(&control, &pipeline, "replay", detail, intent).await });
    Ok(Json(ReplayKey { key: noted.await? }))
}

/// Journal what came of a replay
#[utoipa::path(
    put, path = "/v1/replays/{key}", params(("key" = String, Path)), request_body = ReplayEnd,
    responses((status = NO_CONTENT))
)]
pub async fn end_replay(
    State(api): Shared,
    Path(key): Path<Uuid>,
    JsonBody(ReplayEnd { followed }): JsonBody<ReplayEnd>,
) -> Result<StatusCode, ApiError> {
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
    Path(id): Path<u64>,
    JsonBody(ReplayedDrops { messages }): JsonBody<ReplayedDrops>,
) -> Result<StatusCode, ApiError> {
    api.change(|control| async move { Ok(control.fleet().mark_replayed(id, messages).await) }).await??;
    Ok(StatusCode::NO_CONTENT)
}
