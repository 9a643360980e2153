//! Who holds a request's token, and what its role allows.

use std::sync::Arc;

use axum::http::StatusCode;
use weir_api::{Access, FleetStatus};
use weir_config::TokenRole;

use super::error::ApiError;

#[derive(Clone)]
pub struct Holder {
    /// `None` for `admin.token` and `admin.read_token`.
    pub name: Option<Arc<str>>,
    pub role: TokenRole,
    /// `None` for all. For the others it is a viewer.
    pub pipelines: Option<Arc<[String]>>,
}

impl Holder {
    /// Without a pipeline, for any of its own.
    pub fn access(&self, pipeline: Option<&str>) -> Access {
        if self.require(TokenRole::Operator, pipeline, "").is_ok() { Access::Change } else { Access::Read }
    }

    /// `deed` completes "may not".
    pub fn require(&self, needed: TokenRole, pipeline: Option<&str>, deed: &str) -> Result<(), ApiError> {
        let word = |role: TokenRole| format!("{role:?}").to_lowercase();
        let problem = match (&self.name, pipeline.zip(self.pipelines.as_deref())) {
            (None, _) if self.role < needed => {
                format!("this token is read-only, and may not {deed}; use admin.token")
            }
            (Some(name), _) if self.role < needed => {
                format!(
                    "the token {name} has the role {}, and may not {deed}; that takes the role {}",
                    word(self.role),
                    word(needed)
                )
            }
            (Some(name), Some((pipeline, own))) if !own.iter().any(|it| it == pipeline) => {
                format!(
                    "the token {name} may not {deed} in {pipeline:?}; its pipelines are [{}]",
                    own.join(", ")
                )
            }
            _ => return Ok(()),
        };
        Err(ApiError::new(StatusCode::FORBIDDEN, problem))
    }

    pub fn may_change(&self, pipeline: Option<&str>) -> Result<(), ApiError> {
        self.require(TokenRole::Operator, pipeline, "change anything")
    }

    pub fn may_see_contents(&self, pipeline: Option<&str>) -> Result<(), ApiError> {
        self.require(TokenRole::Operator, pipeline, "see a key or a payload")
    }

    pub fn may_upload(&self, pipeline: &str) -> Result<(), ApiError> {
        self.require(TokenRole::Deployer, Some(pipeline), "upload code")
    }

    /// Whoever sends a request chooses `by`, but not this.
    pub fn sign(&self, by: String) -> String {
        self.name.as_ref().map_or_else(|| by.clone(), |name| format!("{by} (token {name})"))
    }

    /// Takes out the whole reasons and the tenants of the pipelines that are not its own.
    pub fn censor(&self, mut status: FleetStatus) -> FleetStatus {
        let all = status.hosts.iter_mut().flat_map(|host| &mut host.pipelines);
        for pipeline in all.filter(|pipeline| self.access(Some(&pipeline.name)) == Access::Read) {
            pipeline.busiest_tenants.clear();
            pipeline.stuck.iter_mut().chain(&mut pipeline.failing).for_each(|message| message.detail = None);
        }
        status
    }
}
