//! From JSON to Avro's binary form. Numbers are read from their text, so none passes through a float.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use uuid::Uuid;

use super::{Avro, DURATION_PARTS, Field, Meaning, Type, decimal};
use crate::{
    limits::{self, MAX_DEPTH},
    misfit::Misfit,
};

type Result<T = ()> = std::result::Result<T, Misfit>;
type Members<'a> = BTreeMap<String, &'a RawValue>;

/// How freely a value is read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    /// Only as decoding would have written it. A union first looks for a branch that takes its value like this.
    Exact,
    /// Also a number in quotes, a time as its number, a record without its optional fields.
    Lenient,
    /// A schema's default, which has bytes as one character each.
    Default,
}

impl Avro {
    pub fn encode(&self, json: &[u8], output: &mut Vec<u8>) -> Result {
        limits::check_json(json)?;
        let value: &RawValue = serde_json::from_slice(json).map_err(limits::not_json)?;
        // Confluent's deserializers read a schema that is only `bytes` without its length.
        if let Type::Bytes(None, Meaning::Plain) = self.root {
            output.extend(bytes_of(value, None, Meaning::Plain, Reading::Lenient)?);
            return Ok(());
        }
        let most_bytes = limits::most_bytes(json);
        let work_left = most_bytes.max(json.len() * 4 * MAX_DEPTH);
        Encoder { schema: self, output, most_bytes, work_left }.value(&self.root, value, Reading::Lenient, 0)
    }
}

struct Encoder<'a> {
    schema: &'a Avro,
    output: &'a mut Vec<u8>,
    most_bytes: usize,
    /// In bytes of JSON read. Unions within unions could otherwise try without end.
    work_left: usize,
}

impl Encoder<'_> {
    fn value(&mut self, kind: &Type, value: &RawValue, reading: Reading, depth: usize) -> Result {
        let too_hard =
            || Misfit::new("it takes too long to find the branches of its unions").ending_all_tries();
        self.work_left = self.work_left.checked_sub(value.get().len()).ok_or_else(too_hard)?;
        let output = &mut *self.output;
        match self.schema.resolve(kind) {
            Type::Null | Type::Named(_) => read::<()>(value, "null")?,
            Type::Boolean => output.push(read::<bool>(value, "true or false")?.into()),
            Type::Int => long(integer::<i32>(value, reading, "an int")?.into(), output),
            Type::Long => long(integer(value, reading, "a long")?, output),
            Type::Float => output.extend(narrow(value, reading)?.to_le_bytes()),
            Type::Double => output.extend(double(value, reading)?.to_le_bytes()),
            Type::String => sized(read::<String>(value, "a string")?.as_bytes(), output),
            Type::Bytes(size @ Some(_), meaning) => output.extend(bytes_of(value, *size, *meaning, reading)?),
            Type::Bytes(None, meaning) => sized(&bytes_of(value, None, *meaning, reading)?, output),
            Type::Time(time) => {
                let units = match read::<String>(value, "") {
                    Ok(text) => time.parse(&text),
                    Err(_) => value.get().parse().ok().filter(|_| reading != Reading::Exact),
                };
                let units = units.filter(|units| !time.is_int() || i32::try_from(*units).is_ok());
                long(units.ok_or_else(|| expected(time.example()))?, output);
            }
            Type::Enum(symbols) => {
                let name: String = read(value, "a symbol of the enum")?;
                let index = symbols.iter().position(|symbol| symbol.name == name);
                long(index.ok_or_else(|| expected("a symbol of the enum").quoting(name))? as i64, output);
            }
            Type::Union(branches) => self.union(branches, value, reading, depth)?,
            _ if depth == MAX_DEPTH => return Err(limits::too_deep()),
            Type::Record(fields) => self.record(fields, read(value, "an object")?, reading, depth + 1)?,
            Type::Array(kind) => {
                let items: Vec<&RawValue> = read(value, "an array")?;
                self.block(items.into_iter().enumerate(), |encoder, (index, item)| {
                    encoder.value(kind, item, reading, depth + 1).map_err(|misfit| misfit.in_item(index))
                })?;
            }
            Type::Map(kind) => {
                let members: Members = read(value, "an object")?;
                self.block(members.into_iter(), |encoder, (key, item)| {
                    sized(key.as_bytes(), encoder.output);
                    encoder.value(kind, item, reading, depth + 1).map_err(|misfit| misfit.in_item(key))
                })?;
            }
        }
        if self.output.len() > self.most_bytes { Err(limits::too_large()) } else { Ok(()) }
    }

    fn union(&mut self, branches: &[Type], value: &RawValue, reading: Reading, depth: usize) -> Result {
        let (start, is_null) = (self.output.len(), value.get() == "null");
        let candidates =
            || branches.iter().enumerate().filter(|(_, kind)| matches!(kind, Type::Null) == is_null);
        let tries_exact_first = reading == Reading::Lenient && candidates().count() > 1;
        let mut nearest: Option<Misfit> = None;
        for reading in tries_exact_first.then_some(Reading::Exact).into_iter().chain([reading]) {
            nearest = None;
            // A float would round what the double beside it keeps.
            let has_double = || branches.iter().any(|kind| matches!(kind, Type::Double));
            let rounds =
                |kind: &Type| reading == Reading::Lenient && matches!(kind, Type::Float) && has_double();
            for (index, branch) in candidates().filter(|(_, kind)| !rounds(kind)) {
                long(index as i64, self.output);
                match self.value(branch, value, reading, depth) {
                    Err(misfit) if !misfit.ends_all_tries() => {
                        self.output.truncate(start);
                        nearest = nearest.into_iter().chain([misfit]).max_by_key(Misfit::depth);
                    }
                    result => return result,
                }
            }
        }
        let nearest = nearest.filter(|misfit| misfit.depth() > 0 || candidates().count() == 1);
        Err(nearest.unwrap_or_else(|| Misfit::new("it fits no branch of the union")))
    }

    fn record(&mut self, fields: &[Field], mut members: Members, reading: Reading, depth: usize) -> Result {
        // To leave it out would lose it without a word. It is looked for first, since it tells a union's records apart.
        let known = fields.iter().filter(|field| members.contains_key(&field.name)).count();
        if known < members.len() {
            for field in fields {
                members.remove(&field.name);
            }
            return Err(members
                .keys()
                .take(1)
                .fold(Misfit::new("the schema has no such field"), Misfit::in_item));
        }
        for Field { name, kind, default, .. } in fields {
            let is_optional =
                matches!(kind, Type::Union(branches) if branches.iter().any(|it| matches!(it, Type::Null)));
            let written = match (members.remove(name), default) {
                (Some(value), _) => self.value(kind, value, reading, depth),
                (None, Some(default)) if reading != Reading::Exact => to_raw_value(default)
                    .map_err(limits::not_json)
                    .and_then(|default| self.value(kind, &default, Reading::Default, depth)),
                (None, None) if reading != Reading::Exact && is_optional => {
                    self.value(kind, RawValue::NULL, reading, depth)
                }
                (None, _) => Err(Misfit::new("it is missing, and has no default")),
            };
            written.map_err(|misfit| misfit.in_field(name))?;
        }
        Ok(())
    }

    fn block<T>(
        &mut self,
        items: impl ExactSizeIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> Result,
    ) -> Result {
        if items.len() > 0 {
            long(items.len() as i64, self.output);
        }
        for item in items {
            write(self, item)?;
        }
        long(0, self.output);
        Ok(())
    }
}

fn expected(what: &str) -> Misfit {
    Misfit::new(format!("expected {what}"))
}

fn read<'a, T: Deserialize<'a>>(value: &'a RawValue, what: &str) -> Result<T> {
    serde_json::from_str(value.get()).map_err(|_| expected(what))
}

/// The text of a number, which may be in quotes unless the reading is exact.
fn digits(value: &RawValue, reading: Reading) -> &str {
    if reading == Reading::Exact { value.get() } else { value.get().trim_matches('"') }
}

fn integer<T: std::str::FromStr>(value: &RawValue, reading: Reading, what: &str) -> Result<T> {
    let text = digits(value, reading);
    text.strip_suffix(".0")
        .filter(|_| reading != Reading::Exact)
        .unwrap_or(text)
        .parse()
        .map_err(|_| expected(what))
}

fn double(value: &RawValue, reading: Reading) -> Result<f64> {
    match value.get() {
        r#""NaN""# => Ok(f64::NAN),
        r#""Infinity""# => Ok(f64::INFINITY),
        r#""-Infinity""# => Ok(f64::NEG_INFINITY),
        text if reading == Reading::Exact && !text.contains(['.', 'e', 'E']) => Err(expected("a fraction")),
        _ => digits(value, reading)
            .parse()
            .ok()
            .filter(|number: &f64| number.is_finite())
            .ok_or_else(|| expected("a number")),
    }
}

fn narrow(value: &RawValue, reading: Reading) -> Result<f32> {
    let wide = double(value, reading)?;
    // From the text, since rounding twice can give another float.
    let narrow: f32 = digits(value, Reading::Lenient).parse().map_err(|_| expected("a number"))?;
    let is_kept = if reading == Reading::Exact { f64::from(narrow) == wide } else { narrow.is_finite() };
    if is_kept || !wide.is_finite() { Ok(narrow) } else { Err(expected("a number that a float can hold")) }
}

fn bytes_of(value: &RawValue, size: Option<usize>, meaning: Meaning, reading: Reading) -> Result<Vec<u8>> {
    let number = || match value.get().starts_with('"') || reading != Reading::Exact {
        true => decimal::parse(value.get().trim_matches('"')),
        false => Err(expected("a decimal in quotes")),
    };
    let bytes = match meaning {
        _ if reading == Reading::Default => {
            let bytes = read::<String>(value, "bytes")?
                .chars()
                .map(u8::try_from)
                .collect::<std::result::Result<_, _>>();
            bytes.map_err(|_| expected("bytes"))?
        }
        Meaning::Plain => {
            STANDARD.decode(read::<String>(value, "base64")?).map_err(|_| expected("base64"))?
        }
        Meaning::Decimal { precision, scale } => decimal::unscaled(&number()?, precision, scale, size)?,
        Meaning::BigDecimal => {
            let ((unscaled, scale), mut bytes) = (number()?.into_bigint_and_scale(), Vec::new());
            sized(&unscaled.to_signed_bytes_be(), &mut bytes);
            long(scale, &mut bytes);
            bytes
        }
        Meaning::Uuid => read::<Uuid>(value, "a UUID")?.into(),
        Meaning::Duration => {
            const WANTED: &str = "an object with months, days and milliseconds";
            let mut parts: BTreeMap<String, u32> = read(value, WANTED)?;
            let bytes = DURATION_PARTS.map(|name| parts.remove(name).unwrap_or(0).to_le_bytes()).concat();
            if parts.is_empty() { bytes } else { return Err(expected(WANTED)) }
        }
    };
    match size {
        Some(size) if size != bytes.len() => Err(expected(&format!("{size} bytes"))),
        _ => Ok(bytes),
    }
}

fn long(number: i64, output: &mut Vec<u8>) {
    // Writing to memory cannot fail.
    leb128::write::unsigned(output, ((number << 1) ^ (number >> 63)).cast_unsigned()).ok();
}

fn sized(bytes: &[u8], output: &mut Vec<u8>) {
    long(bytes.len() as i64, output);
    output.extend_from_slice(bytes);
}
