//! Weir as its users meet it: the binary, real plugins, real brokers and real databases.
//!
//! Run with `cargo xtask test`, which builds the binary and the plugins and starts the brokers.
//! Nothing here measures speed.

mod admin_api;
mod alerts;
mod async_handlers;
mod backlog;
mod bad_input;
mod bad_swaps;
mod broker_down;
mod brokers;
mod bulk;
mod commands;
mod dashboard;
mod dead_letters;
mod doctor;
mod downstreams;
mod fleet;
mod flow;
mod frozen;
mod groups;
mod idempotency;
mod kubernetes;
mod languages;
mod large_records;
mod logs;
mod memory_budget;
mod metrics;
mod missing_secrets;
mod msk;
mod new_user;
mod nothing_lost;
mod operator;
mod orders;
mod outages;
mod payloads;
mod payments;
mod pipelines;
mod playbook;
mod plugin_commands;
mod plugin_sources;
mod privacy;
mod process;
mod rebalances;
mod replay;
mod replicas;
mod retries;
mod scene;
mod shedding;
mod sql;
mod store;
mod swaps;
mod systemd;
mod topics;
mod traces;
mod upkeep;
