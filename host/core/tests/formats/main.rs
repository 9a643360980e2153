//! What Weir leaves in brokers and logs.

mod arbitrary;
mod ids;
mod metadata;
