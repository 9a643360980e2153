//! The checks that are too slow for CI. Run them with `cargo xtask compat`.

mod alerts;
mod search_index;
