//! What `weir dlq` does, within bounds that suit a running host.
//!
//! The read-only token sees classes and counts, and never a whole reason, a key, a header or a payload.

use std::time::Duration;

use axum::{Extension, Json, extract::State, http::StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::timeout;
use utoipa::{IntoParams, ToSchema};
use weir_api::{Access, Caller, ControlError};
use weir_brokers::BrokerError;
use weir_core::Offset;

use super::{
    Api, Shared,
    error::{Answer, ApiError},
    holder::Holder,
    input::{JsonBody, MAX_TEXT_BYTES, Order, Path, Query, within},
    jobs::{self, DeadLetterReplay},
};
use crate::{
    dead_letters,
    dead_letters::{DeadLetters, Filter, newest::Newest},
};

const READ_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Search {
    /// With this text anywhere in the reason.
    reason: Option<String>,
    /// With exactly this class of reason.
    class: Option<String>,
    /// With exactly this key.
    key: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct ReplayedDeadLetters {
    replayed: u64,
    skipped: u64,
    /// Why it ended early, if it did. Another replay goes on from there.
    unfinished: Option<String>,
}

/// The newest dead letters, and their reasons
#[utoipa::path(
    get, path = "/v1/pipelines/{pipeline}/dead-letters", params(("pipeline" = String, Path), Search),
    responses((status = OK, body = Newest))
)]
pub async fn list_dead_letters(
    State(api): Shared,
    Extension(holder): Extension<Holder>,
    Path(pipeline): Path<String>,
    Query(Search { reason, class, key }): Query<Search>,
) -> Answer<Newest> {
    within("`reason`", reason.as_deref().unwrap_or_default(), MAX_TEXT_BYTES)?;
    if key.is_some() {
        holder.may_see_contents(Some(&pipeline))?;
    }
    let letters = DeadLetters::on(&*api.control()?, &pipeline)?;
    let filter = Filter { reason, class, key, ..Filter::default() };
    read(
        &api,
        dead_letters::newest::list(&letters, &filter, holder.access(Some(&pipeline)) == Access::Change),
    )
    .await
    .map(Json)
}

/// One dead letter in full, by its place in the dead-letter topic; not for the read-only token
#[utoipa::path(
    get, path = "/v1/pipelines/{pipeline}/dead-letters/{partition}/{offset}",
    params(("pipeline" = String, Path), ("partition" = i32, Path), ("offset" = i64, Path)),
    responses((status = OK, body = Object))
)]
pub async fn show_dead_letter(
    State(api): Shared,
    Extension(holder): Extension<Holder>,
    Path((pipeline, partition, offset)): Path<(String, i32, i64)>,
) -> Answer<Value> {
    holder.may_see_contents(Some(&pipeline))?;
    let letters = DeadLetters::on(&*api.control()?, &pipeline)?;
    let letter = read(&api, dead_letters::newest::one(&letters, partition, Offset(offset))).await?;
    let gone = || ApiError::new(StatusCode::NOT_FOUND, "the dead-letter topic has no record at that place");
    letter.map(Json).ok_or_else(gone)
}

/// Send waiting dead letters back to the pipeline, and answer when that has ended
#[utoipa::path(
    post, path = "/v1/pipelines/{pipeline}/dead-letters/replay", params(("pipeline" = String, Path), Caller),
    request_body = DeadLetterReplay, responses((status = OK, body = ReplayedDeadLetters))
)]
pub async fn replay_dead_letters(
    State(api): Shared,
    order: Order,
    JsonBody(body): JsonBody<DeadLetterReplay>,
) -> Answer<ReplayedDeadLetters> {
    let (_, ending) = jobs::replay_dead_letters(&api, order, body)?;
    let end = ending.await.unwrap_or_default();
    let [replayed, skipped] = ["replayed", "skipped"].map(|name| end.result[name].as_u64().unwrap_or(0));
    match end.problem {
        Some(why) if replayed == 0 && end.needs_force => {
            Err(ControlError::Refused(format!("{why}; set `force` to replay them")).into())
        }
        Some(why) if replayed == 0 => Err(ControlError::Unavailable(why).into()),
        unfinished => Ok(Json(ReplayedDeadLetters { replayed, skipped, unfinished })),
    }
}

async fn read<T>(api: &Api, reading: impl Future<Output = Result<T, BrokerError>>) -> Result<T, ApiError> {
    let _turn = api.reading()?;
    let unavailable = |why: String| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, why);
    let too_slow = format!("the broker took over {READ_TIMEOUT:?}; try again, or use `weir dlq`");
    let read = timeout(READ_TIMEOUT, reading).await.map_err(|_| unavailable(too_slow))?;
    read.map_err(|error| unavailable(error.to_string()))
}
