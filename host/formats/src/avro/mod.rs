//! Avro's binary form, straight to JSON and back.
//!
//! `apache-avro` builds a tree with no bound on its depth or size, and refuses a whole schema for a default that
//! Java accepts. So it serves only as the tests' second opinion.

mod decimal;
mod decode;
mod encode;
mod parse;
#[cfg(test)]
mod tests;
mod text;
mod time;

use self::time::Time;

pub struct Avro {
    root: Type,
    /// Records, enums and fixed types, which can be referred to, even from within themselves.
    named: Vec<(String, Type)>,
}

enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    /// With its size, if that is fixed.
    Bytes(Option<usize>, Meaning),
    Time(Time),
    Array(Box<Type>),
    Map(Box<Type>),
    Union(Vec<Type>),
    Record(Vec<Field>),
    Enum(Vec<Label>),
    Named(usize),
}

/// What bytes stand for.
#[derive(Clone, Copy)]
enum Meaning {
    Plain,
    Decimal { precision: u64, scale: i64 },
    BigDecimal,
    Uuid,
    Duration,
}

struct Field {
    name: String,
    /// The JSON before its value: a brace or a comma, the name in quotes, and a colon.
    opening: Box<[u8]>,
    kind: Type,
    default: Option<serde_json::Value>,
}

struct Label {
    name: String,
    /// In quotes.
    json: Box<[u8]>,
}

const DURATION_PARTS: [&str; 3] = ["months", "days", "milliseconds"];

impl Avro {
    pub fn name(&self) -> Option<&str> {
        if let Type::Named(index) = self.root { Some(&self.named[index].0) } else { None }
    }

    #[inline]
    fn resolve<'a>(&'a self, kind: &'a Type) -> &'a Type {
        if let Type::Named(index) = kind { &self.named[*index].1 } else { kind }
    }
}
