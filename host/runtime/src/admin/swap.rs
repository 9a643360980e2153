//! The swap. The body is the plugin as it is, so that `curl --data-binary` can send it.
//!
//! All that can be refused without the plugin is refused before it is read.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{
    Extension, Json,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use serde_json::Value;
use utoipa::ToSchema;
use weir_api::{Change, SETTINGS_HEADER, SIGNATURE_HEADER, SwapQuery, SwapRequest, UploadTerms};
use weir_config::{durations, plugin::Builtin};
use weir_engine::control::{CanaryTerms, Choice, Role};
use weir_sandbox::MAX_PLUGIN_BYTES;

use super::{
    Shared,
    error::{Answer, ApiError},
    holder::Holder,
    input,
    input::{MAX_NAME_BYTES, Order, Path, Query, within},
};
use crate::{
    control::{shadow, swap},
    plugins::builtin,
};

/// Each holds a plugin in memory until it ends.
pub const SWAPS_AT_ONCE: usize = 4;
const UPLOAD_TIMEOUT: Duration = Duration::from_mins(2);
const MAX_SETTINGS_BYTES: usize = 16 << 10;
const DEFAULT_CANARY_OUTCOMES: u64 = 1000;

/// A WebAssembly component.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
struct Plugin(Arc<[u8]>);

/// Replace a plugin, or its settings, on every host
#[utoipa::path(
    post, path = "/v1/pipelines/{pipeline}/swap",
    params(
        ("pipeline" = String, Path),
        SwapQuery,
        ("weir-settings" = Option<String>, Header, description = "A JSON object, laid over the pipeline's settings"),
        ("weir-signature" = Option<String>, Header, description = "The bundle that `cosign sign-blob` made for the plugin"),
    ),
    request_body(content = Plugin, content_type = "application/wasm"),
    responses((status = OK, body = Change))
)]
pub async fn swap(
    State(api): Shared,
    Extension(holder): Extension<Holder>,
    Path(pipeline): Path<String>,
    Query(query): Query<SwapQuery>,
    headers: HeaderMap,
    body: Body,
) -> Answer<Change> {
    let request = request(&query, &headers)?;
    let Order { pipeline, intent } = Order::new(pipeline, &holder, query.by, query.reason)?;
    // No other bytes are admitted under the name of a built-in plugin.
    if !query.settings_only && !query.name.as_deref().is_some_and(|name| name.starts_with(Choice::BUILTIN)) {
        holder.may_upload(&pipeline)?;
    }
    api.control()?;
    // A shadow takes minutes, and must keep out no swap that ends an incident.
    let (turns, busy) = match request.shadow {
        Some(_) => (
            &api.shadows,
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "another shadow runs on this host; wait for it"),
        ),
        None => (&api.swaps, ApiError::busy(SWAPS_AT_ONCE, "swaps")),
    };
    let turn = turns.clone().try_acquire_owned().map_err(|_| busy)?;
    let plugin = plugin(body, query.name.as_deref(), query.settings_only).await?.map(|plugin| plugin.0);
    if request.shadow.is_some() {
        // It changes nothing, so it ends when its client goes away.
        return Ok(Json(swap::swap(&*api.control()?, &pipeline, request, plugin, intent).await?));
    }
    let swapped = api.change(|control| async move {
        let _turn = turn;
        swap::swap(&control, &pipeline, request, plugin, intent).await
    });
    swapped.await.map(Json)
}

/// Whether this token may upload code, and what must come with it
#[utoipa::path(
    get, path = "/v1/pipelines/{pipeline}/upload", params(("pipeline" = String, Path)),
    responses((status = OK, body = UploadTerms))
)]
pub async fn upload_terms(
    State(api): Shared,
    Extension(holder): Extension<Holder>,
    Path(pipeline): Path<String>,
) -> Answer<UploadTerms> {
    holder.may_upload(&pipeline)?;
    Ok(Json(UploadTerms {
        needs_signature: api.control()?.pipelines.get(&pipeline)?.loader.needs_signatures(),
    }))
}

fn shadow_time(query: &SwapQuery) -> Result<Option<Duration>, ApiError> {
    let Some(text) = &query.shadow else { return Ok(None) };
    if query.role != Role::Handler || query.canary.is_some() || query.lasts.is_some() || query.dry_run {
        return Err(ApiError::bad(
            "a shadow is only for the handler, and goes with no canary, `for` or dry run",
        ));
    }
    let lasts = durations::parse(text)
        .ok()
        .filter(|lasts| (Duration::from_secs(1)..=shadow::LONGEST).contains(lasts));
    let problem = format!("a shadow lasts from 1s to {}", humantime::format_duration(shadow::LONGEST));
    lasts.map(Some).ok_or_else(|| ApiError::bad(problem))
}

fn request(query: &SwapQuery, headers: &HeaderMap) -> Result<SwapRequest, ApiError> {
    within("`name`", query.name.as_deref().unwrap_or_default(), MAX_NAME_BYTES)?;
    let canary = match (query.canary, query.canary_outcomes) {
        (None, None) => None,
        (None, Some(_)) => return Err(ApiError::bad("`canary_outcomes` needs `canary`; add it")),
        (Some(percent), outcomes) => {
            Some(CanaryTerms { percent, outcomes: outcomes.unwrap_or(DEFAULT_CANARY_OUTCOMES) })
        }
    };
    let lasts = query.lasts.as_deref().map(durations::parse).transpose();
    let lasts =
        lasts.map_err(|error| ApiError::bad(format!("`for` is not a duration such as 30m: {error}")))?;
    Ok(SwapRequest {
        role: query.role,
        name: query.name.clone(),
        settings: settings(headers)?,
        canary,
        lasts,
        dry_run: query.dry_run,
        shadow: shadow_time(query)?,
        signature: headers
            .get(SIGNATURE_HEADER)
            .map(|text| String::from_utf8_lossy(text.as_bytes()).into_owned()),
    })
}

fn settings(headers: &HeaderMap) -> Result<BTreeMap<String, Value>, ApiError> {
    let Some(json) = headers.get(SETTINGS_HEADER) else { return Ok(BTreeMap::new()) };
    if json.len() > MAX_SETTINGS_BYTES {
        let problem = format!("the settings are over {MAX_SETTINGS_BYTES} bytes; put large ones in the file");
        return Err(ApiError::bad(problem));
    }
    // The parser's own message may quote a value.
    serde_json::from_slice(json.as_bytes()).map_err(|error| {
        ApiError::bad(format!(
            "the header {SETTINGS_HEADER} is not a JSON object; see column {}",
            error.column()
        ))
    })
}

/// An empty file must not pass for a change of settings.
async fn plugin(body: Body, name: Option<&str>, settings_only: bool) -> Result<Option<Plugin>, ApiError> {
    let bytes = input::body(body, "the plugin", MAX_PLUGIN_BYTES, UPLOAD_TIMEOUT).await?;
    match (bytes.is_empty(), settings_only) {
        (false, false) => Ok(Some(Plugin(bytes.into()))),
        (true, true) => Ok(None),
        (true, false) if let Some(name) = name.filter(|name| name.starts_with(Choice::BUILTIN)) => {
            Ok(Some(Plugin(builtin::bytes(Builtin::named(name).map_err(ApiError::bad)?).into())))
        }
        (true, false) => {
            Err(ApiError::bad("the plugin is empty; send a component, or add settings_only=true"))
        }
        (false, true) => Err(ApiError::bad("settings_only takes no plugin; leave out one of the two")),
    }
}
