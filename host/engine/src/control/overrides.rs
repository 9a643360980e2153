//! The values of `weir set`, which stand in for the file's.
//!
//! A new one needs a field, and a line in each of `check`, `describe` and `steer`. The rest goes by the
//! fields' names.

use std::{ops::RangeInclusive, sync::LazyLock};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;
use weir_core::{FairRule, PriorityRule};

use super::configured::Configured;
use crate::Steering;

pub const MAX_CONCURRENCY: usize = 10_000;
/// In messages a second.
pub const RATES: RangeInclusive<f64> = 0.001..=1e9;
pub const MAX_PRIORITY_VALUES: usize = 1000;
/// That a rule for fair shares may name.
const MAX_NAMED_TENANTS: usize = 1000;
pub const WEIGHTS: RangeInclusive<u32> = 1..=1000;
/// Each commit holds it while a tenant is parked.
const MAX_TENANT_FIELD_BYTES: usize = 200;

/// Values that stand in for the file's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Overrides {
    pub concurrency: Option<usize>,
    /// Messages a second, for the whole fleet.
    pub rate: Option<f64>,
    #[schema(value_type = Option<Object>)]
    pub priority: Option<PriorityRule>,
    pub reorder: Option<bool>,
    #[schema(value_type = Option<Object>)]
    pub fair: Option<FairRule>,
}

impl Overrides {
    pub fn check(&self, config: &Configured) -> Result<(), String> {
        Err(if self.concurrency.is_some_and(|calls| !(1..=MAX_CONCURRENCY).contains(&calls)) {
            format!("concurrency is a number from 1 to {MAX_CONCURRENCY}; to stop, pause")
        } else if self.rate.is_some_and(|rate| !RATES.contains(&rate)) {
            let (least, most) = RATES.into_inner();
            format!("rate is messages a second, from {least} to {most}; to lift it, reset it")
        } else if self.priority.as_ref().is_some_and(|rule| rule.map.len() > MAX_PRIORITY_VALUES) {
            format!("a priority map has at most {MAX_PRIORITY_VALUES} values")
        } else if let Some(problem) = self.fair.as_ref().and_then(fair_problem) {
            problem
        } else if self.reorder == Some(false) && config.has_retry_topics {
            "retry.topics reorders; remove it from the file and reload".to_owned()
        } else {
            return Ok(());
        })
    }

    /// Each key that is set, with its value in words.
    pub fn describe(&self) -> impl Iterator<Item = (&'static str, String)> {
        let rule = |rule: &PriorityRule| {
            let map: String = rule.map.iter().map(|(value, class)| format!(", {value}={class}")).collect();
            format!("from {}, default {}{map}", rule.from, rule.default)
        };
        let fair = |FairRule { by, weights, rate, rates }: &FairRule| {
            let each = rate.map(|rate| format!(", {rate}/s for each")).unwrap_or_default();
            let weights = weights.iter().map(|(tenant, weight)| format!(", {tenant:?} weighs {weight}"));
            let rates = rates.iter().map(|(tenant, rate)| format!(", {tenant:?} at {rate}/s"));
            format!("by {by}{each}{}", String::from_iter(weights.chain(rates)))
        };
        let values = [
            ("concurrency", self.concurrency.map(|calls| calls.to_string())),
            ("rate", self.rate.map(|rate| format!("{rate}/s"))),
            ("priority", self.priority.as_ref().map(rule)),
            ("reorder", self.reorder.map(|allowed| allowed.to_string())),
            ("fair", self.fair.as_ref().map(fair)),
        ];
        values.into_iter().filter_map(|(key, value)| Some((key, value?)))
    }

    pub fn steer(&self, configured: &Steering) -> Steering {
        Steering {
            concurrency: self.concurrency.unwrap_or(configured.concurrency),
            rate: self.rate.or(configured.rate),
            priority: self.priority.clone().or_else(|| configured.priority.clone()),
            reorder: self.reorder.unwrap_or(configured.reorder),
            fair: self.fair.clone().or_else(|| configured.fair.clone()),
            ..configured.clone()
        }
    }

    pub fn keys() -> impl Iterator<Item = &'static str> {
        static UNSET: LazyLock<Map<String, Value>> = LazyLock::new(|| Overrides::default().members());
        UNSET.keys().map(String::as_str)
    }

    /// Without the values of the keys that `goes` picks.
    pub(super) fn without(&self, goes: impl Fn(&str) -> bool) -> Self {
        Self::of(self.members().into_iter().filter(|(key, _)| !goes(key)))
    }

    pub(super) fn with(&self, values: &Self) -> Self {
        let set = values.members().into_iter().filter(|(_, value)| !value.is_null());
        Self::of(self.members().into_iter().chain(set))
    }

    fn members(&self) -> Map<String, Value> {
        serde_json::to_value(self).and_then(serde_json::from_value).unwrap_or_default()
    }

    fn of(members: impl Iterator<Item = (String, Value)>) -> Self {
        serde_json::from_value(members.collect()).unwrap_or_default()
    }
}

pub fn fair_problem(FairRule { by, weights, rate, rates }: &FairRule) -> Option<String> {
    Some(if by.to_string().len() > MAX_TENANT_FIELD_BYTES {
        format!("a tenant's field has at most {MAX_TENANT_FIELD_BYTES} bytes")
    } else if weights.len().max(rates.len()) > MAX_NAMED_TENANTS {
        format!("at most {MAX_NAMED_TENANTS} tenants have a weight, and as many a rate")
    } else if !weights.values().all(|weight| WEIGHTS.contains(weight)) {
        format!("a tenant's weight is a whole number from {} to {}", WEIGHTS.start(), WEIGHTS.end())
    } else if !rates.values().chain(rate).all(|rate| RATES.contains(rate)) {
        format!("a tenant's rate is messages a second, from {} to {}", RATES.start(), RATES.end())
    } else {
        return None;
    })
}
