//! The doctor's route, which either token may ask.

use axum::{Json, extract::State};
use serde::Deserialize;
use utoipa::IntoParams;
use weir_api::Examinations;

use super::{
    Shared,
    error::Answer,
    input::{MAX_NAME_BYTES, Query, within},
};
use crate::insight::doctor;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Patient {
    /// Without it, every pipeline.
    pipeline: Option<String>,
}

/// Why each pipeline lags, and what to do
#[utoipa::path(get, path = "/v1/doctor", params(Patient), responses((status = OK, body = Examinations)))]
pub async fn doctor(State(api): Shared, Query(Patient { pipeline }): Query<Patient>) -> Answer<Examinations> {
    within("`pipeline`", pipeline.as_deref().unwrap_or_default(), MAX_NAME_BYTES)?;
    Ok(Json(doctor::examine(&*api.control()?, pipeline.as_deref()).await?))
}
