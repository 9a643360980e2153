//! Reads an Avro schema. The registry has validated it, so this refuses only what it could not use.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::{Avro, Field, Label, Meaning, Type, time::Time};
use crate::texts::Texts;

type Attributes = Map<String, Value>;

#[derive(Default)]
struct Parser {
    named: Vec<(String, Type)>,
    by_name: HashMap<String, usize>,
}

impl Avro {
    pub fn parse(texts: &Texts) -> Result<Self, String> {
        let mut parser = Parser::default();
        let mut parse = |text: &str| {
            // The JSON parser bounds the depth.
            parser.parse(&serde_json::from_str(text).map_err(|error| error.to_string())?, "")
        };
        texts.references.iter().try_for_each(|(_, text)| parse(text).map(drop))?;
        Ok(Self { root: parse(&texts.main)?, named: parser.named })
    }
}

impl Parser {
    fn parse(&mut self, schema: &Value, namespace: &str) -> Result<Type, String> {
        match schema {
            Value::String(name) => self.by_name(name, &Attributes::new(), namespace),
            Value::Array(branches) => {
                let branches = branches.iter().map(|branch| match self.parse(branch, namespace)? {
                    Type::Union(_) => Err("a union holds another".to_owned()),
                    branch => Ok(branch),
                });
                branches.collect::<Result<_, _>>().map(Type::Union)
            }
            Value::Object(attributes) => match member(attributes, "type")? {
                Value::String(name) => self.by_name(name, attributes, namespace),
                inner => self.parse(inner, namespace),
            },
            other => Err(format!("{other} is no type")),
        }
    }

    fn by_name(&mut self, name: &str, attributes: &Attributes, namespace: &str) -> Result<Type, String> {
        if let Some(time) = Time::named(name, text(attributes, "logicalType")) {
            return Ok(Type::Time(time));
        }
        Ok(match name {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" => Type::Int,
            "long" => Type::Long,
            "float" => Type::Float,
            "double" => Type::Double,
            "string" => Type::String,
            "bytes" => Type::Bytes(None, meaning(attributes, None)),
            "array" => Type::Array(self.parse(member(attributes, "items")?, namespace)?.into()),
            "map" => Type::Map(self.parse(member(attributes, "values")?, namespace)?.into()),
            "record" | "error" | "enum" | "fixed" => self.define(name, attributes, namespace)?,
            name => {
                let found = self.by_name.get(&full_name(name, namespace)).or(self.by_name.get(name));
                Type::Named(*found.ok_or_else(|| format!("the type {name:?} is not defined"))?)
            }
        })
    }

    fn define(&mut self, kind: &str, attributes: &Attributes, namespace: &str) -> Result<Type, String> {
        let name = text(attributes, "name").ok_or_else(|| format!("a {kind} has no name"))?;
        let name = full_name(name, text(attributes, "namespace").unwrap_or(namespace));
        let index = self.named.len();
        self.by_name.insert(name.clone(), index);
        self.named.push((name.clone(), Type::Null));
        let list = |key| member(attributes, key)?.as_array().ok_or(format!("`{key}` of {name} is no list"));
        self.named[index].1 = match kind {
            "enum" => Type::Enum(list("symbols")?.iter().map(label).collect::<Result<_, _>>()?),
            "fixed" => {
                let size = number(attributes, "size").ok_or_else(|| format!("{name} has no size"))?;
                Type::Bytes(Some(size as usize), meaning(attributes, Some(size)))
            }
            _ => {
                let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
                let fields = list("fields")?.iter().enumerate().map(|(index, field)| {
                    let (Label { name, json }, kind) =
                        (label(&field["name"])?, self.parse(&field["type"], namespace)?);
                    let opening = [if index == 0 { b"{" } else { b"," }, &*json, b":"].concat().into();
                    Ok(Field { name, opening, kind, default: field.get("default").cloned() })
                });
                Type::Record(fields.collect::<Result<_, String>>()?)
            }
        };
        Ok(Type::Named(index))
    }
}

/// Avro says to pass over a logical type that is unknown or invalid.
fn meaning(attributes: &Attributes, size: Option<u32>) -> Meaning {
    let (precision, scale) = (number(attributes, "precision"), number(attributes, "scale").unwrap_or(0));
    match (text(attributes, "logicalType"), size, precision) {
        (Some("decimal"), _, Some(precision @ 1..)) if scale <= precision => {
            Meaning::Decimal { precision: precision.into(), scale: scale.into() }
        }
        (Some("big-decimal"), None, _) => Meaning::BigDecimal,
        (Some("uuid"), Some(16), _) => Meaning::Uuid,
        (Some("duration"), Some(12), _) => Meaning::Duration,
        _ => Meaning::Plain,
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}

fn label(name: &Value) -> Result<Label, String> {
    let text = name.as_str().ok_or_else(|| format!("{name} is no name"))?;
    Ok(Label { name: text.to_owned(), json: name.to_string().into_bytes().into() })
}

fn member<'a>(attributes: &'a Attributes, key: &str) -> Result<&'a Value, String> {
    attributes.get(key).ok_or_else(|| format!("a type lacks `{key}`"))
}

fn text<'a>(attributes: &'a Attributes, key: &str) -> Option<&'a str> {
    attributes.get(key)?.as_str()
}

fn number(attributes: &Attributes, key: &str) -> Option<u32> {
    attributes.get(key)?.as_u64()?.try_into().ok()
}
