//! What the doctor answers.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_engine::monitor::HostFigures;
use weir_insight::{Advice, doctor::Diagnosis};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Examination {
    pub pipeline: String,
    #[serde(flatten)]
    #[schema(value_type = Object)]
    pub diagnosis: Diagnosis,
    /// The playbook's, where a host runs it.
    #[schema(value_type = Option<Object>)]
    pub advice: Option<Advice>,
    /// The answering host lists all its partitions, and the others those that lag most.
    pub hosts: Vec<ExaminedHost>,
    /// What the doctor could not see.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ExaminedHost {
    pub host: String,
    pub live: bool,
    #[schema(value_type = Object)]
    pub figures: HostFigures,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Examinations {
    pub pipelines: Vec<Examination>,
}
