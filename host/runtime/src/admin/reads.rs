//! Status and journal. No answer to the read-only token holds a key, a payload or the value of a setting.

use axum::{Extension, Json, extract::State, http::StatusCode};
use weir_api::{Access, FleetStatus, JournalEntry, JournalFilter, PageQuery, RangePage};
use weir_store::JournalQuery;

use super::{
    Shared,
    error::{Answer, ApiError},
    holder::Holder,
    input::{MAX_NAME_BYTES, Path, Query, within},
};
use crate::{hosts::Hosts, insight::doctor};

const DEFAULT_ENTRIES: usize = 50;
const MAX_ENTRIES: usize = Hosts::MOST_ENTRIES;

/// What this token may do
#[utoipa::path(get, path = "/v1/access", responses((status = OK, body = Access)))]
pub async fn access(State(api): Shared, Extension(holder): Extension<Holder>) -> Answer<Access> {
    api.control().map(|_| Json(holder.access(None)))
}

/// Every host, and its pipelines
#[utoipa::path(get, path = "/v1/status", responses((status = OK, body = FleetStatus)))]
pub async fn status(State(api): Shared) -> Answer<FleetStatus> {
    let control = api.control()?;
    Ok(Json(doctor::annotate(&control, control.status.fleet().await)))
}

/// The same, with the whole reasons of this host's stuck messages; not for the read-only token
#[utoipa::path(get, path = "/v1/status/details", responses((status = OK, body = FleetStatus)))]
pub async fn status_details(State(api): Shared, Extension(holder): Extension<Holder>) -> Answer<FleetStatus> {
    holder.may_see_contents(None)?;
    let control = api.control()?;
    Ok(Json(doctor::annotate(&control, holder.censor(control.status.fleet_with_details().await))))
}

/// The newest entries of the journal, oldest first
#[utoipa::path(get, path = "/v1/journal", params(JournalFilter), responses((status = OK, body = [JournalEntry])))]
pub async fn journal(State(api): Shared, Query(filter): Query<JournalFilter>) -> Answer<Vec<JournalEntry>> {
    let JournalFilter { pipeline, since, limit } = filter;
    within("`pipeline`", pipeline.as_deref().unwrap_or_default(), MAX_NAME_BYTES)?;
    let limit = limit.unwrap_or(DEFAULT_ENTRIES);
    if !(1..=MAX_ENTRIES).contains(&limit) {
        return Err(ApiError::bad(format!("`limit` is {limit}; ask for 1 to {MAX_ENTRIES} entries")));
    }
    let entries = api.control()?.fleet().journal(&JournalQuery { pipeline, since, limit }).await?;
    Ok(Json(entries.into_iter().map(Into::into).collect()))
}

/// One entry of the journal
#[utoipa::path(
    get, path = "/v1/journal/{id}", params(("id" = u64, Path)), responses((status = OK, body = JournalEntry))
)]
pub async fn entry(State(api): Shared, Path(id): Path<u64>) -> Answer<JournalEntry> {
    let unknown = || ApiError::new(StatusCode::NOT_FOUND, format!("the journal has no entry {id}"));
    Ok(Json(api.control()?.fleet().entry(id).await?.ok_or_else(unknown)?.into()))
}

/// A page of the offsets that an entry's messages were dropped from
#[utoipa::path(
    get, path = "/v1/journal/{id}/ranges", params(("id" = u64, Path), PageQuery),
    responses((status = OK, body = RangePage))
)]
pub async fn ranges(
    State(api): Shared,
    Path(id): Path<u64>,
    Query(page): Query<PageQuery>,
) -> Answer<RangePage> {
    let (ranges, next) = api.control()?.fleet().dropped(id, page.after).await?;
    Ok(Json(RangePage { ranges: ranges.into_iter().map(Into::into).collect(), next }))
}
