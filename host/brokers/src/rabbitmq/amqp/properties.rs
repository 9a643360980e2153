//! A message's properties.

use super::wire::{Cursor, put_long, put_short};

/// In the order of the wire.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Property {
    ContentType,
    ContentEncoding,
    Headers,
    DeliveryMode,
    Priority,
    CorrelationId,
    ReplyTo,
    Expiration,
    MessageId,
    Timestamp,
    Type,
    UserId,
    AppId,
}

const COUNT: usize = Property::AppId as usize + 1;
const HEADERS: usize = Property::Headers as usize;

/// Each as its bytes, without their length.
#[derive(Clone, Copy, Default)]
pub struct Properties<'a>([Option<&'a [u8]>; COUNT]);

fn width(index: usize) -> Option<usize> {
    let numbers = [(Property::DeliveryMode, 1), (Property::Priority, 1), (Property::Timestamp, 8)];
    numbers.iter().find(|(number, _)| *number as usize == index).map(|(_, width)| *width)
}

fn flag(index: usize) -> u16 {
    0x8000 >> index
}

impl<'a> Properties<'a> {
    pub fn read(bytes: &'a [u8]) -> Self {
        let (mut rest, mut properties) = (Cursor(bytes), Self::default());
        let flags = rest.u16().unwrap_or(0);
        for index in (0..COUNT).filter(|index| flags & flag(*index) != 0) {
            properties.0[index] = match width(index) {
                Some(width) => rest.take(width),
                None if index == HEADERS => rest.long(),
                None => rest.short(),
            };
        }
        properties
    }

    pub fn get(&self, property: Property) -> Option<&'a [u8]> {
        self.0[property as usize]
    }

    pub fn number(&self, property: Property) -> Option<u64> {
        Some(self.get(property)?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    pub fn set(&mut self, property: Property, bytes: &'a [u8]) {
        self.0[property as usize] = Some(bytes);
    }

    pub fn write(&self) -> Vec<u8> {
        let present = || (0..COUNT).filter_map(|index| Some((index, self.0[index]?)));
        let mut out = Vec::from(present().map(|(index, _)| flag(index)).sum::<u16>().to_be_bytes());
        for (index, bytes) in present() {
            match width(index) {
                Some(_) => out.extend(bytes),
                None if index == HEADERS => put_long(&mut out, bytes),
                None => put_short(&mut out, bytes),
            }
        }
        out
    }
}
