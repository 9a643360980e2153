//! One schema of the registry, ready for use.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use weir_core::{FormatError, Reason};

use crate::{avro::Avro, json_schema::JsonSchema, limits, protobuf::Protobuf, texts::Texts};

#[derive(Clone, Copy)]
pub enum Part {
    Key,
    Payload,
}

impl Part {
    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Payload => "payload",
        }
    }

    pub fn subject(self, topic: &str) -> String {
        match self {
            Self::Key => format!("{topic}-key"),
            Self::Payload => format!("{topic}-value"),
        }
    }
}

pub struct Schema {
    pub id: u32,
    /// The length of its texts, by which the cache is bounded.
    pub weight: usize,
    digest: u64,
    format: Format,
}

enum Format {
    Avro(Avro),
    Protobuf(Protobuf),
    Json(Box<JsonSchema>),
}

fn digest(text: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(text)
}

impl Schema {
    /// A registry leaves the type out for Avro.
    pub fn compile(id: u32, kind: Option<&str>, texts: &Texts) -> Result<Self, FormatError> {
        let format = match kind.unwrap_or("AVRO") {
            "AVRO" => Avro::parse(texts).map(Format::Avro),
            "PROTOBUF" => Protobuf::compile(texts).map(Format::Protobuf),
            "JSON" => JsonSchema::compile(texts).map(|schema| Format::Json(schema.into())),
            other => Err(format!("its type is {other:?}, and Weir reads Avro, Protobuf and JSON Schema")),
        };
        let unusable =
            |why| FormatError::Unavailable(Reason::plain(format!("schema {id} cannot be used: {why}")));
        let weight = texts.main.len() + texts.references.iter().map(|(_, text)| text.len()).sum::<usize>();
        Ok(Self { id, weight, digest: digest(&texts.main), format: format.map_err(unusable)? })
    }

    pub fn has_text(&self, text: &str) -> bool {
        self.digest == digest(text)
    }

    /// Takes what follows the frame, and appends its JSON.
    pub fn decode(&self, part: Part, body: &[u8], json: &mut Vec<u8>) -> Result<(), FormatError> {
        let decoded = limits::check_size(body).and_then(|()| match &self.format {
            Format::Avro(avro) => avro.decode(body, json),
            Format::Protobuf(protobuf) => protobuf.decode(body, json),
            Format::Json(schema) => schema.check(body).map(|()| json.extend_from_slice(body)),
        });
        decoded.map_err(|misfit| FormatError::Misfit(misfit.reason(&self.opening(part))))
    }

    /// With the frame. `message` chooses among those of a Protobuf file.
    pub fn encode(&self, part: Part, json: &[u8], message: Option<&str>) -> Result<Vec<u8>, FormatError> {
        let mut framed = vec![0];
        framed.extend(self.id.to_be_bytes());
        let encoded = limits::check_size(json).and_then(|()| match &self.format {
            Format::Avro(avro) => avro.encode(json, &mut framed),
            Format::Protobuf(protobuf) => protobuf.encode(json, message, &mut framed),
            Format::Json(schema) => schema.check(json).map(|()| framed.extend_from_slice(json)),
        });
        encoded.map(|()| framed).map_err(|misfit| FormatError::Misfit(misfit.reason(&self.opening(part))))
    }

    fn opening(&self, part: Part) -> String {
        let name = match &self.format {
            Format::Avro(avro) => avro.name(),
            Format::Protobuf(protobuf) => protobuf.name(),
            Format::Json(schema) => schema.name(),
        };
        let name = name.map(|name| format!(" ({name})")).unwrap_or_default();
        format!("the {} does not fit schema {}{name}", part.name(), self.id)
    }
}
