//! The Kafka back end, on the broker of `cargo xtask up kafka`.

mod embedded;
mod groups;
mod logs;
mod member;
mod prefetch;
mod reading;
mod replays;
mod security;
mod settings;
mod side_group;
mod stage;
mod writing;
