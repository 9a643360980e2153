//! Records in Confluent's frame, to plain JSON and back, by the schemas of a registry.
//!
//! Both directions are bounded in depth and in size, whatever the bytes or the schema say. Only `registry` does I/O.

mod avro;
mod decoder;
mod encoder;
mod json_schema;
mod limits;
mod misfit;
mod protobuf;
mod registry;
mod schema;
mod texts;

pub use self::{
    decoder::Decoder,
    encoder::encode,
    registry::{Registry, RegistrySettings},
};
