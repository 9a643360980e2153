//! The configuration: a TOML file, then `WEIR_*` variables.
//!
//! A [`Config`] is resolved and valid: defaults are filled in, paths are absolute and secrets are read.
//! Loading touches no network. A refusal names the place and the fix, and never quotes a secret.
//!
//! Each key is declared once, in the `table!` of the module that is named after its table. `reader`
//! explains the form, and `retry` is a short example. After a change, rewrite `config/weir.schema.json` and
//! the tables in `docs/configuration.md` with `UPDATE_GENERATED=1 cargo test -p weir-config generated`.

mod admin;
mod alerts;
mod allow;
mod backlog;
mod broker;
mod config;
mod degradation;
mod document;
pub mod durations;
mod environment;
mod error;
mod fair;
mod flow;
mod idempotency;
mod log;
mod node;
mod pipeline;
mod pipelines;
mod playbook;
pub mod plugin;
mod prometheus;
mod reader;
mod registry;
mod retry;
mod schema;
mod secret;
mod selection;
mod settings;
mod shape;
mod source;
#[cfg(test)]
mod tests;
mod topics;
mod units;
mod values;

pub use self::{
    admin::{Admin, AdminTls, NamedToken, TokenRole},
    alerts::Alerts,
    allow::Allow,
    config::Config,
    degradation::Deferred,
    error::ConfigError,
    flow::Flow,
    idempotency::Idempotency,
    log::{Log, LogFormat},
    pipeline::{Batch, Pipeline},
    playbook::Playbook,
    prometheus::BrokerQueries,
    schema::schema_text,
    secret::{Secret, UNREAD_HOST},
    selection::TopicPattern,
    settings::Settings,
};
