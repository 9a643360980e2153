//! The ways out of a backlog.

use axum::{Json, extract::State};
use weir_api::{BacklogBody, Caller, Change, DropRequest};

use super::{
    Shared,
    commands::give,
    error::Answer,
    input::{JsonBody, Order},
};
use crate::control::purge;

/// Serve new messages first, or lift order, until the backlog is gone
#[utoipa::path(
    post, path = "/v1/pipelines/{pipeline}/backlog", params(("pipeline" = String, Path), Caller),
    request_body = BacklogBody, responses((status = OK, body = Change))
)]
pub async fn backlog(
    State(api): Shared,
    order: Order,
    JsonBody(body): JsonBody<BacklogBody>,
) -> Answer<Change> {
    give(&api, order, body.into()).await
}

/// Drop the backlog's old messages of some classes, or count them
#[utoipa::path(
    post, path = "/v1/pipelines/{pipeline}/drop", params(("pipeline" = String, Path), Caller),
    request_body = DropRequest, responses((status = OK, body = Change))
)]
pub async fn drop_backlog(
    State(api): Shared,
    Order { pipeline, intent }: Order,
    JsonBody(request): JsonBody<DropRequest>,
) -> Answer<Change> {
    // Counts must not take all the turns of the commands.
    let turn = request.dry_run.then(|| api.reading()).transpose()?;
    let dropped = api.change(|control| async move {
        let _turn = turn;
        purge::drop_backlog(&control, &pipeline, request, intent).await
    });
    dropped.await.map(Json)
}
