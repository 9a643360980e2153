//! A look through a message's bytes before a tree is built of them. It bounds that tree, also within an `Any`,
//! and names the field at fault, which the library does not.

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use crate::{
    limits::{self, MAX_DEPTH, MAX_VALUES},
    misfit::Misfit,
};

type Result<T = ()> = std::result::Result<T, Misfit>;

const ANY: &str = "google.protobuf.Any";
const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const SIZED: u64 = 2;
const GROUP: u64 = 3;
const END_OF_GROUP: u64 = 4;
const FIXED_32: u64 = 5;

pub fn check(kind: &MessageDescriptor, mut bytes: &[u8]) -> Result<Walk> {
    let mut walk = Walk { values: 0, is_merging: false, has_non_finite: false };
    walk.message(Some(kind), &mut bytes, 1).map(|()| walk)
}

pub struct Walk {
    values: usize,
    /// Within a field that came before, whose parts a reader merges.
    is_merging: bool,
    /// Some float or double that is not in a list is NaN or infinite.
    pub has_non_finite: bool,
}

impl Walk {
    /// To the end of the bytes or of its group. A group that the schema lacks has no `kind`.
    fn message(&mut self, kind: Option<&MessageDescriptor>, bytes: &mut &[u8], depth: usize) -> Result {
        if depth > MAX_DEPTH {
            return Err(limits::too_deep());
        }
        let (mut first_two, mut seen, was_merging) = ([&[][..]; 2], Vec::new(), self.is_merging);
        while !bytes.is_empty() {
            let tag = varint(bytes)?;
            if tag & 7 == END_OF_GROUP {
                break;
            }
            let field = kind.and_then(|kind| kind.get_field((tag >> 3).try_into().ok()?));
            let named =
                |misfit: Misfit| field.iter().fold(misfit, |misfit, field| misfit.in_field(field.name()));
            if field.as_ref().is_some_and(is_single_message) {
                if seen.contains(&tag) { self.is_merging = true } else { seen.push(tag) }
            }
            let content = self.field(field.as_ref(), tag & 7, bytes, depth).map_err(named)?;
            self.is_merging = was_merging;
            if let number @ (1 | 2) = tag >> 3 {
                first_two[number as usize - 1] = content;
            }
        }
        let [type_url, mut value] = first_two;
        let Some(any) = kind.filter(|kind| kind.full_name() == ANY) else { return Ok(()) };
        // It would take over the earlier part's value, which was checked as another type.
        if value.is_empty() && self.is_merging {
            return Err(Misfit::new("an Any comes in several parts"));
        }
        let type_url = String::from_utf8_lossy(type_url);
        let inner = any.parent_pool().get_message_by_name(type_url.rsplit('/').next().unwrap_or_default());
        let unknown =
            || Misfit::new("an Any holds a type that the schema does not import").quoting(&type_url);
        self.message(Some(&inner.ok_or_else(unknown)?), &mut value, depth + 1)
    }

    /// Gives its content, unless that is a varint or a group.
    fn field<'a>(
        &mut self,
        field: Option<&FieldDescriptor>,
        wire: u64,
        bytes: &mut &'a [u8],
        depth: usize,
    ) -> Result<&'a [u8]> {
        let kind = field.map(FieldDescriptor::kind);
        let expected = field.zip(kind.as_ref()).map_or(wire, |(field, kind)| wire_type(field, kind));
        let is_packed = wire == SIZED
            && !matches!(expected, SIZED | GROUP)
            && field.is_some_and(FieldDescriptor::is_list);
        if wire != expected && !is_packed {
            return Err(Misfit::new("it has a value of another type"));
        }
        let mut content = &[][..];
        match wire {
            VARINT => drop(varint(bytes)?),
            FIXED_64 => content = take(bytes, 8)?,
            FIXED_32 => content = take(bytes, 4)?,
            GROUP => self.message(kind.as_ref().and_then(Kind::as_message), bytes, depth + 1)?,
            SIZED => content = varint(bytes).and_then(|length| take(bytes, length))?,
            _ => return Err(Misfit::new("a tag is malformed")),
        }
        self.values += match expected {
            VARINT if is_packed => content.iter().filter(|byte| **byte < 0x80).count(),
            _ if is_packed => content.len() / 4,
            _ => 1,
        };
        if self.values > MAX_VALUES {
            return Err(limits::too_many_values());
        }
        match kind {
            Some(Kind::Double) => {
                self.has_non_finite |= content.try_into().is_ok_and(|it| !f64::from_le_bytes(it).is_finite())
            }
            Some(Kind::Float) => {
                self.has_non_finite |= content.try_into().is_ok_and(|it| !f32::from_le_bytes(it).is_finite())
            }
            Some(Kind::String) if str::from_utf8(content).is_err() => {
                return Err(Misfit::new("a string is not UTF-8"));
            }
            Some(Kind::Message(inner)) if wire == SIZED => {
                self.message(Some(&inner), &mut &*content, depth + 1)?
            }
            _ => {}
        }
        Ok(content)
    }
}

fn is_single_message(field: &FieldDescriptor) -> bool {
    !field.is_list() && !field.is_map() && matches!(field.kind(), Kind::Message(_))
}

fn wire_type(field: &FieldDescriptor, kind: &Kind) -> u64 {
    match kind {
        _ if field.is_group() => GROUP,
        Kind::String | Kind::Bytes | Kind::Message(_) => SIZED,
        Kind::Double | Kind::Fixed64 | Kind::Sfixed64 => FIXED_64,
        Kind::Float | Kind::Fixed32 | Kind::Sfixed32 => FIXED_32,
        _ => VARINT,
    }
}

fn varint(bytes: &mut &[u8]) -> Result<u64> {
    leb128::read::unsigned(bytes).map_err(|_| Misfit::new("a number is cut short, or has more than 64 bits"))
}

fn take<'a>(bytes: &mut &'a [u8], length: u64) -> Result<&'a [u8]> {
    let taken = length.try_into().ok().and_then(|length: usize| bytes.split_off(..length));
    taken.ok_or_else(|| Misfit::new("the bytes end too soon"))
}
