//! Which tenant a record belongs to, and what each tenant may have.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Field;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FairRule {
    /// Records that lack it are one tenant, whose name is empty.
    pub by: Field,
    /// Turns in a round. A tenant that is not named has one.
    #[serde(default)]
    pub weights: BTreeMap<String, u32>,
    /// Messages a second for each tenant that `rates` does not name, over the whole group.
    #[serde(default)]
    pub rate: Option<f64>,
    #[serde(default)]
    pub rates: BTreeMap<String, f64>,
}
