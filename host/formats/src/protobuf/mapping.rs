//! Writes a message as JSON, within a bound.

use std::io;

use prost_reflect::{DynamicMessage, SerializeOptions};
use serde::{Serialize, Serializer};
use serde_value::Value;

use crate::{limits, misfit::Misfit};

/// A field at its default is written too, so that a rule finds a zero or an enum's first value.
const OPTIONS: SerializeOptions =
    SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);

pub fn write(
    message: &DynamicMessage,
    has_non_finite: bool,
    most_bytes: usize,
    json: &mut Vec<u8>,
) -> Result<(), Misfit> {
    let start = json.len();
    write_bounded(&Mapped(message), most_bytes, json)?;
    // The library makes null of these in a `DoubleValue` or `FloatValue`. By now the tree is known to be small enough.
    if has_non_finite {
        let mut tree = serde_value::to_value(Mapped(message)).map_err(no_form)?;
        spell_non_finite(&mut tree);
        json.truncate(start);
        write_bounded(&tree, most_bytes, json)?;
    }
    Ok(())
}

fn write_bounded(value: &impl Serialize, most_bytes: usize, json: &mut Vec<u8>) -> Result<(), Misfit> {
    let written = serde_json::to_writer(Bounded { json, most_bytes }, value);
    written.map_err(|error| if error.is_io() { limits::too_large() } else { no_form(error) })
}

fn no_form(error: impl std::fmt::Display) -> Misfit {
    Misfit::new("a value has no form in JSON").quoting(error)
}

fn spell_non_finite(value: &mut Value) {
    let number = match value {
        Value::Seq(items) => return items.iter_mut().for_each(spell_non_finite),
        Value::Map(members) => return members.values_mut().for_each(spell_non_finite),
        Value::F32(number) => f64::from(*number),
        Value::F64(number) => *number,
        _ => return,
    };
    if !number.is_finite() {
        *value = Value::String(number.to_string().replace("inf", "Infinity"));
    }
}

struct Mapped<'a>(&'a DynamicMessage);

impl Serialize for Mapped<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize_with_options(serializer, &OPTIONS)
    }
}

struct Bounded<'a> {
    json: &'a mut Vec<u8>,
    most_bytes: usize,
}

impl io::Write for Bounded<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.json.len() + bytes.len() > self.most_bytes {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.json.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
