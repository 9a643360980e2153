//! What `weir dlq` does, within bounds that suit a running host.
//!
//! The read-only token sees classes and counts, and never a whole reason, a key, a header or a payload.

use std::{num::NonZeroU32, time::Duration};

use axum::{Extension, Json, extract::State, http::StatusCode};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use utoipa::{IntoParams, ToSchema};
use weir_api::{Access, Caller, ControlError};
use weir_brokers::BrokerError;
use weir_core::Offset;

use super::{
    Api, Shared,
    auth::may_see_contents,
    error::{Answer, ApiError},
    input::{JsonBody, MAX_TEXT_BYTES, Order, Path, Query, within},
};
use crate::{
    control::{Control, commands},
    dead_letters,
    dead_letters::{
        Filter,
        newest::Newest,
        replay::{Options, Replay, Tally, TooOld},
    },
};

const READ_TIMEOUT: Duration = Duration::from_secs(30);
const REPLAY_TIME: Duration = Duration::from_mins(1);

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

/// A letter must meet every condition that is given.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DeadLetterReplay {
    /// With this text anywhere in the reason.
    reason: Option<String>,
    /// With exactly this class of reason.
    class: Option<String>,
    key: Option<String>,
    id: Option<String>,
    /// Dead-lettered at or after this.
    #[schema(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
    /// Dead-lettered before this.
    #[schema(value_type = Option<String>, format = DateTime)]
    until: Option<Timestamp>,
    /// At most this many a second.
    #[schema(value_type = Option<u32>, minimum = 1)]
    rate: Option<NonZeroU32>,
    /// Count, and change nothing.
    #[serde(default)]
    dry_run: bool,
    /// Also replay letters that are older than the pipeline's ids.
    #[serde(default)]
    force: bool,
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
    Extension(access): Extension<Access>,
    Path(pipeline): Path<String>,
    Query(Search { reason, class, key }): Query<Search>,
) -> Answer<Newest> {
    within("`reason`", reason.as_deref().unwrap_or_default(), MAX_TEXT_BYTES)?;
    if key.is_some() {
        may_see_contents(access)?;
    }
    let letters = letters_of(&*api.control()?, &pipeline)?;
    let filter = Filter { reason, class, key, ..Filter::default() };
    read(&api, dead_letters::newest::list(&letters, &filter, access == Access::Change)).await.map(Json)
}

/// One dead letter in full, by its place in the dead-letter topic; not for the read-only token
#[utoipa::path(
    get, path = "/v1/pipelines/{pipeline}/dead-letters/{partition}/{offset}",
    params(("pipeline" = String, Path), ("partition" = i32, Path), ("offset" = i64, Path)),
    responses((status = OK, body = Object))
)]
pub async fn show_dead_letter(
    State(api): Shared,
    Extension(access): Extension<Access>,
    Path((pipeline, partition, offset)): Path<(String, i32, i64)>,
) -> Answer<Value> {
    may_see_contents(access)?;
    let letters = letters_of(&*api.control()?, &pipeline)?;
    let letter = read(&api, dead_letters::newest::one(&letters, partition, Offset(offset))).await?;
    let gone = || ApiError::new(StatusCode::NOT_FOUND, "the dead-letter topic has no record at that place");
    letter.map(Json).ok_or_else(gone)
}

/// Send waiting dead letters back to the pipeline, for a minute at most
#[utoipa::path(
    post, path = "/v1/pipelines/{pipeline}/dead-letters/replay", params(("pipeline" = String, Path), Caller),
    request_body = DeadLetterReplay, responses((status = OK, body = ReplayedDeadLetters))
)]
pub async fn replay_dead_letters(
    State(api): Shared,
    order: Order,
    JsonBody(body): JsonBody<DeadLetterReplay>,
) -> Answer<ReplayedDeadLetters> {
    let DeadLetterReplay { reason, class, key, id, since, until, rate, dry_run, force } = body;
    within("the body's `reason`", reason.as_deref().unwrap_or_default(), MAX_TEXT_BYTES)?;
    let id = id.as_deref().map(dead_letters::parse_id).transpose().map_err(ApiError::bad)?;
    let (filter, options) =
        (Filter { since, until, reason, class, key, id }, Options { dry_run, rate, force });
    let turn = api.reading()?;
    let replayed = api.change(|control| async move {
        let _turn = turn;
        replay(&control, order, &filter, options).await
    });
    replayed.await.map(Json)
}

fn letters_of(control: &Control, pipeline: &str) -> Result<dead_letters::DeadLetters, ControlError> {
    Ok(dead_letters::DeadLetters::of(
        &control.pipelines.get(pipeline)?.config,
        control.services.broker.clone(),
        control.services.registry.clone(),
    ))
}

async fn replay(
    control: &Control,
    Order { pipeline, intent }: Order,
    filter: &Filter,
    options: Options,
) -> Result<ReplayedDeadLetters, ControlError> {
    let letters = letters_of(control, &pipeline)?;
    let entry = match options.dry_run {
        true => None,
        false => Some(commands::note(control, &pipeline, "replay", describe(filter), intent).await?),
    };
    let stop = CancellationToken::new();
    let alarm = stop.clone();
    let _timer = AbortOnDropHandle::new(tokio::spawn(async move {
        sleep(REPLAY_TIME).await;
        alarm.cancel();
    }));
    let (result, Tally { replayed, skipped }) = match Replay::begin(&letters, options).await {
        Ok(mut replay) => (replay.run(filter, &stop, |_, _| ()).await, replay.tally),
        Err(error) => (Err(error), Tally::default()),
    };
    let is_refused = result.as_ref().is_err_and(|error| error.is::<TooOld>());
    let unfinished = result.err().map(|error| match stop.is_cancelled() {
        true => "a host replays for a minute at most; run it again, or use `weir dlq replay`".to_owned(),
        false => format!("{error:#}"),
    });
    if let Some(entry) = entry {
        let mut followed = format!("replayed {replayed} and skipped {skipped}");
        followed.extend(unfinished.iter().map(|why| format!(", then stopped: {why}")));
        control.fleet().follow_up(entry, &followed).await.ok();
    }
    match unfinished {
        Some(why) if replayed == 0 && is_refused => Err(ControlError::Refused(why)),
        Some(why) if replayed == 0 => Err(ControlError::Unavailable(why)),
        unfinished => Ok(ReplayedDeadLetters { replayed, skipped, unfinished }),
    }
}

/// The key and the reason stay out, since the read-only token reads the journal.
fn describe(Filter { since, until, reason, class, key, id }: &Filter) -> String {
    let conditions = [
        Some("dead letters".to_owned()),
        id.map(|id| format!("of message {id}")),
        key.as_ref().map(|_| "of one key".to_owned()),
        reason.as_ref().or(class.as_ref()).map(|_| "chosen by their reason".to_owned()),
        since.map(|time| format!("since {time:.0}")),
        until.map(|time| format!("until {time:.0}")),
    ];
    Vec::from_iter(conditions.into_iter().flatten()).join(" ")
}

async fn read<T>(api: &Api, reading: impl Future<Output = Result<T, BrokerError>>) -> Result<T, ApiError> {
    let _turn = api.reading()?;
    let unavailable = |why: String| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, why);
    let too_slow = format!("the broker took over {READ_TIMEOUT:?}; try again, or use `weir dlq`");
    let read = timeout(READ_TIMEOUT, reading).await.map_err(|_| unavailable(too_slow))?;
    read.map_err(|error| unavailable(error.to_string()))
}
