//! Every command but the swap. Each answers once the hosts have followed, or have had their time.

use axum::{Json, extract::State};
use weir_api::{
    AcceptBody, Caller, Change, ModeBody, PauseBody, ResumeBody, RollbackBody, SetBody, SkipBody,
};
use weir_engine::control::Command;

use super::{
    Api, Shared,
    error::{Answer, ApiError},
    input::{JsonBody, MAX_NAME_BYTES, Order, within},
};
use crate::control::commands;

/// Undo the latest swap
#[utoipa::path(
    post, path = "/v1/pipelines/{pipeline}/rollback", params(("pipeline" = String, Path), Caller),
    request_body = RollbackBody, responses((status = OK, body = Change))
)]
pub async fn rollback(
    State(api): Shared,
    order: Order,
    JsonBody(body): JsonBody<RollbackBody>,
) -> Answer<Change> {
    give(&api, order, Command::Rollback { role: body.role, expected: body.swap }).await
}

/// Start no more messages, and stay in the group
#[utoipa::path(
    post, path = "/v1/pipelines/{pipeline}/pause", params(("pipeline" = String, Path), Caller),
    request_body = PauseBody, responses((status = OK, body = Change))
)]
pub async fn pause(State(api): Shared, order: Order, _: JsonBody<PauseBody>) -> Answer<Change> {
    give(&api, order, Command::Pause).await
}

/// End a pause, or let deferred messages come back
#[utoipa::path(
    post, path = "/v1/pipelines/{pipeline}/resume", params(("pipeline" = String, Path), Caller),
    request_body = ResumeBody, responses((status = OK, body = Change))
)]
pub async fn resume(
    State(api): Shared,
    order: Order,
    JsonBody(body): JsonBody<ResumeBody>,
) -> Answer<Change> {
    match (body.deferred, body.without_store) {
        (false, false) => give(&api, order, Command::Resume).await,
        (true, false) => give(&api, order, Command::ReleaseDeferred).await,
        (true, true) => Err(ApiError::bad("give either `deferred` or `without_store`")),
        (false, true) => {
            let Order { pipeline, intent } = order;
            let change = api.change(|control| async move {
                commands::run_without_store(&control, &pipeline, intent).await
            });
            change.await.map(Json)
        }
    }
}

/// Choose between the handler and the degraded handler
#[utoipa::path(
    post, path = "/v1/pipelines/{pipeline}/mode", params(("pipeline" = String, Path), Caller),
    request_body = ModeBody, responses((status = OK, body = Change))
)]
pub async fn mode(State(api): Shared, order: Order, JsonBody(body): JsonBody<ModeBody>) -> Answer<Change> {
    give(&api, order, Command::Mode(body.mode)).await
}

/// Override values of the file, or go back to them
#[utoipa::path(
    post, path = "/v1/pipelines/{pipeline}/set", params(("pipeline" = String, Path), Caller),
    request_body = SetBody, responses((status = OK, body = Change))
)]
pub async fn set(State(api): Shared, order: Order, JsonBody(body): JsonBody<SetBody>) -> Answer<Change> {
    give(&api, order, Command::Set { values: body.values, reset: body.reset }).await
}

/// Give up on one stuck message; needs a reason
#[utoipa::path(
    post, path = "/v1/pipelines/{pipeline}/skip", params(("pipeline" = String, Path), Caller),
    request_body = SkipBody, responses((status = OK, body = Change))
)]
pub async fn skip(State(api): Shared, order: Order, JsonBody(target): JsonBody<SkipBody>) -> Answer<Change> {
    match (&target.id, &target.position) {
        (Some(id), None) => within("`id`", id, MAX_NAME_BYTES)?,
        (None, Some(position)) => {
            within("`topic`", position.topic.as_deref().unwrap_or_default(), MAX_NAME_BYTES)?
        }
        _ => return Err(ApiError::bad("give either `id` or `position`")),
    }
    let Order { pipeline, intent } = order;
    api.change(|control| async move { commands::skip(&control, &pipeline, target, intent).await })
        .await
        .map(Json)
}

/// Let messages that all fail become dead letters; needs a reason
#[utoipa::path(
    post, path = "/v1/pipelines/{pipeline}/accept", params(("pipeline" = String, Path), Caller),
    request_body = AcceptBody, responses((status = OK, body = Change))
)]
pub async fn accept(State(api): Shared, order: Order, _: JsonBody<AcceptBody>) -> Answer<Change> {
    give(&api, order, Command::Accept).await
}

pub(super) async fn give(api: &Api, Order { pipeline, intent }: Order, command: Command) -> Answer<Change> {
    api.change(|control| async move { commands::give(&control, &pipeline, command, intent).await })
        .await
        .map(Json)
}
