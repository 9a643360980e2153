//! The route that an autoscaler follows.
//!
//! Where the fleet cannot be seen it refuses, since an autoscaler keeps what it has when it gets no
//! number, and would act on a guess.

use std::{collections::BTreeMap, num::NonZeroU16};

use axum::{Json, extract::State, http::StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use weir_insight::{Advice, playbook};

use super::{
    Shared,
    error::{Answer, ApiError},
    input::{MAX_NAME_BYTES, Query, within},
};
use crate::insight::doctor;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Question {
    /// Without it, the pipeline in most need decides.
    pipeline: Option<String>,
    /// The fleet's size in calm times. Without it, a calm fleet is told to stay as it is.
    #[param(value_type = Option<u16>, minimum = 1)]
    minimum: Option<NonZeroU16>,
}

#[derive(Serialize, ToSchema)]
pub struct Replicas {
    /// How many hosts to run. At least 1.
    replicas: usize,
    /// How many run now.
    hosts: usize,
}

/// How many hosts to run, for an autoscaler such as KEDA's metrics-api scaler
#[utoipa::path(get, path = "/v1/replicas", params(Question), responses((status = OK, body = Replicas)))]
pub async fn replicas(State(api): Shared, Query(question): Query<Question>) -> Answer<Replicas> {
    let only = question.pipeline.as_deref();
    within("`pipeline`", only.unwrap_or_default(), MAX_NAME_BYTES)?;
    let no_advice =
        |why| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, format!("there is no advice: {why}"));
    let control = api.control()?;
    let status = doctor::annotate(&control, control.status.fleet().await);
    if let Some(problem) = &status.store_problem {
        return Err(no_advice(format!("the other hosts cannot be seen without the store: {problem}")));
    }

    // Each host checks at its own moment. Heeding them all gives one answer, whichever is asked.
    let mut pipelines = BTreeMap::<&str, Vec<&Advice>>::new();
    for pipeline in status.hosts.iter().filter(|host| host.live).flat_map(|host| &host.pipelines) {
        if only.is_none_or(|name| name == pipeline.name) {
            pipelines.entry(&pipeline.name).or_default().push(&pipeline.advice);
        }
    }
    let Some(hosts) = pipelines.values().map(Vec::len).max() else {
        return Err(match only {
            Some(name) => {
                ApiError::new(StatusCode::NOT_FOUND, format!("no live host has a pipeline {name:?}"))
            }
            None => no_advice("no live host runs a pipeline".to_owned()),
        });
    };
    if let Some((name, _)) = pipelines.iter().find(|(_, all)| all.iter().all(|advice| advice.replicas == 0)) {
        return Err(no_advice(format!(
            "pipeline {name:?} has not had its first check; try again in a moment"
        )));
    }
    let minimum = question.minimum.map(|minimum| minimum.get().into());
    Ok(Json(Replicas {
        replicas: playbook::replicas(pipelines.into_values().flatten(), hosts, minimum),
        hosts,
    }))
}
