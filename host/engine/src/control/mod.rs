//! What operators have ordered for a pipeline, and what a host must run because of it.
//!
//! The store keeps one [`Desired`] state for each pipeline. A [`Command`] changes it through [`apply`], and
//! [`reconcile`] says what a host runs under it. [`Orders`] is one host's knowledge of that state, with
//! the commands that the store has yet to take.

mod apply;
mod command;
mod configured;
mod desired;
mod document;
mod orders;
mod overrides;
mod plugin;
mod reconcile;

pub use self::{
    apply::apply,
    command::{Command, NewSwap, Order, Refusal, Withdrawal},
    configured::Configured,
    desired::{Desired, ModeChoice, Skip},
    document::{Document, join_overrides, split_overrides},
    orders::{Orders, Outcome, Unknown, Write},
    overrides::{MAX_CONCURRENCY, MAX_PRIORITY_VALUES, Overrides, RATES, WEIGHTS, fair_problem},
    plugin::{CanaryTerms, CanaryVerdict, Choice, Plugins, Role, Swap},
    reconcile::{Assignment, Loaded, Plan, reconcile},
};
