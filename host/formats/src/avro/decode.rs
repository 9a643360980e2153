//! From Avro's binary form to JSON, in one pass.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Serialize;
use uuid::Uuid;

use super::{Avro, DURATION_PARTS, Field, Meaning, Type, decimal, text};
use crate::{
    limits::{self, MAX_DEPTH},
    misfit::Misfit,
};

type Result<T = ()> = std::result::Result<T, Misfit>;

impl Avro {
    pub fn decode(&self, body: &[u8], json: &mut Vec<u8>) -> Result {
        // Confluent's serializers write a schema that is only `bytes` without its length.
        if let Type::Bytes(None, Meaning::Plain) = self.root {
            return bytes_as_json(body, Meaning::Plain, json);
        }
        let mut decoder =
            Decoder { schema: self, input: Input(body), json, most_bytes: limits::most_bytes(body) };
        decoder.value(&self.root, 0)?;
        if decoder.input.0.is_empty() { Ok(()) } else { Err(Misfit::new("bytes are left over at its end")) }
    }
}

struct Decoder<'a> {
    schema: &'a Avro,
    input: Input<'a>,
    json: &'a mut Vec<u8>,
    most_bytes: usize,
}

impl Decoder<'_> {
    /// The commonest kinds cost no call.
    #[inline(always)]
    fn value(&mut self, kind: &Type, depth: usize) -> Result {
        match kind {
            Type::Long => integer(self.input.long()?, self.json),
            Type::String => utf8_string(self.input.bytes()?, self.json)?,
            _ => self.any_value(kind, depth)?,
        }
        // Every value writes something, so this also bounds the time.
        if self.json.len() > self.most_bytes { Err(limits::too_large()) } else { Ok(()) }
    }

    fn any_value(&mut self, kind: &Type, depth: usize) -> Result {
        let Self { schema, input, json, .. } = self;
        match schema.resolve(kind) {
            Type::Null | Type::Named(_) => json.extend_from_slice(b"null"),
            Type::Boolean => json.extend_from_slice(match input.array()? {
                [0] => b"false",
                [1] => b"true",
                _ => return Err(Misfit::new("a boolean is neither 0 nor 1")),
            }),
            Type::Int => integer(input.int()?, json),
            Type::Long => integer(input.long()?, json),
            Type::Float => float(f32::from_le_bytes(input.array()?), json),
            Type::Double => float(f64::from_le_bytes(input.array()?), json),
            Type::String => utf8_string(input.bytes()?, json)?,
            Type::Bytes(Some(size), meaning) => bytes_as_json(input.take(*size)?, *meaning, json)?,
            Type::Bytes(None, meaning) => bytes_as_json(input.bytes()?, *meaning, json)?,
            Type::Time(time) => {
                let units = if time.is_int() { input.int() } else { input.long() }?;
                if !time.print(units, json) {
                    integer(units, json);
                }
            }
            Type::Enum(symbols) => {
                json.extend_from_slice(&input.choice(symbols, "the enum has no such symbol")?.json)
            }
            Type::Union(branches) => {
                let branch = input.choice(branches, "the union has no such branch")?;
                self.value(branch, depth)?;
            }
            _ if depth == MAX_DEPTH => return Err(limits::too_deep()),
            Type::Record(fields) => self.record(fields, depth + 1)?,
            Type::Array(items) => self.blocks(*b"[]", |decoder, index| {
                decoder.value(items, depth + 1).map_err(|misfit| misfit.in_item(index))
            })?,
            Type::Map(values) => self.blocks(*b"{}", |decoder, _| {
                let key = utf8(decoder.input.bytes()?)?;
                string(key, decoder.json);
                decoder.json.push(b':');
                decoder.value(values, depth + 1).map_err(|misfit| misfit.in_item(key))
            })?,
        }
        Ok(())
    }

    fn record(&mut self, fields: &[Field], depth: usize) -> Result {
        if fields.is_empty() {
            self.json.push(b'{');
        }
        for Field { name, opening, kind, .. } in fields {
            text::append(opening, self.json);
            self.value(kind, depth).map_err(|misfit| misfit.in_field(name))?;
        }
        self.json.push(b'}');
        Ok(())
    }

    fn blocks(&mut self, [open, close]: [u8; 2], mut item: impl FnMut(&mut Self, u64) -> Result) -> Result {
        self.json.push(open);
        let mut index = 0;
        while let Some(count) = Some(self.input.long()?).filter(|count| *count != 0) {
            // A negative count is followed by the block's size.
            if count < 0 {
                self.input.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                if index > 0 {
                    self.json.push(b',');
                }
                item(self, index)?;
                index += 1;
            }
        }
        self.json.push(close);
        Ok(())
    }
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(cut_short)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| cut_short())
    }

    #[inline(always)]
    fn long(&mut self) -> Result<i64> {
        let mut zigzag = 0_u64;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 && (shift < 63 || byte < 2) {
                return Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
            }
        }
        Err(Misfit::new("a number has more than 64 bits"))
    }

    #[inline]
    fn int(&mut self) -> Result<i64> {
        let number = self.long()?;
        i32::try_from(number).map(|_| number).map_err(|_| Misfit::new("an int has more than 32 bits"))
    }

    #[inline(always)]
    fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.long()?.try_into().map_err(|_| Misfit::new("a length is negative"))?;
        self.take(length)
    }

    #[inline]
    fn choice<'b, T>(&mut self, choices: &'b [T], otherwise: &'static str) -> Result<&'b T> {
        let index = usize::try_from(self.long()?).ok();
        index.and_then(|index| choices.get(index)).ok_or_else(|| Misfit::new(otherwise))
    }
}

fn cut_short() -> Misfit {
    Misfit::new("the bytes end too soon")
}

fn bytes_as_json(bytes: &[u8], meaning: Meaning, json: &mut Vec<u8>) -> Result {
    match meaning {
        Meaning::Plain => string(&STANDARD.encode(bytes), json),
        Meaning::Decimal { scale, .. } => decimal::print(bytes, scale, json)?,
        Meaning::BigDecimal => {
            let mut inner = Input(bytes);
            decimal::print(inner.bytes()?, inner.long()?, json)?;
        }
        Meaning::Uuid => string(&Uuid::from_bytes(Input(bytes).array()?).to_string(), json),
        Meaning::Duration => {
            let mut inner = Input(bytes);
            for (opening, name) in [b'{', b',', b','].into_iter().zip(DURATION_PARTS) {
                json.push(opening);
                string(name, json);
                json.push(b':');
                integer(u32::from_le_bytes(inner.array()?).into(), json);
            }
            json.push(b'}');
        }
    }
    Ok(())
}

#[inline]
fn integer(number: i64, json: &mut Vec<u8>) {
    text::append(itoa::Buffer::new().format(number).as_bytes(), json);
}

/// JSON has no number for these three, so they are spelt as in Protobuf's mapping.
fn float<Number: Serialize + Into<f64> + Copy>(number: Number, json: &mut Vec<u8>) {
    match number.into() {
        f64::INFINITY => string("Infinity", json),
        f64::NEG_INFINITY => string("-Infinity", json),
        wide if wide.is_nan() => string("NaN", json),
        _ => drop(serde_json::to_writer(json, &number)),
    }
}

#[inline(always)]
fn utf8_string(bytes: &[u8], json: &mut Vec<u8>) -> Result {
    if text::is_plain(bytes) {
        json.push(b'"');
        text::append(bytes, json);
        json.push(b'"');
    } else {
        string(utf8(bytes)?, json);
    }
    Ok(())
}

#[inline]
fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| Misfit::new("a string is not UTF-8"))
}

#[inline]
fn string(text: &str, json: &mut Vec<u8>) {
    // Writing to memory cannot fail.
    serde_json::to_writer(json, text).ok();
}
