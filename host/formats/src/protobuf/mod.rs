//! Protobuf, in its own JSON mapping with the field names of the `.proto`.

mod files;
mod mapping;
#[cfg(test)]
mod tests;
mod wire;

use prost_reflect::{DeserializeOptions, DynamicMessage, FileDescriptor, MessageDescriptor, prost::Message};

use crate::{limits, misfit::Misfit, texts::Texts};

pub struct Protobuf {
    file: FileDescriptor,
    /// That of its only message, or else its package.
    name: String,
    /// A map's entries are nested messages too. They have an index if the registry's form of the schema lists them.
    counts_entries: bool,
}

impl Protobuf {
    pub fn compile(texts: &Texts) -> Result<Self, String> {
        let file = files::compile(texts)?;
        let name = match &Vec::from_iter(file.messages())[..] {
            [only] => only.full_name().to_owned(),
            _ => file.package_name().to_owned(),
        };
        let counts_entries = files::as_descriptor(&texts.main).is_some() || texts.main.contains("map_entry");
        Ok(Self { file, name, counts_entries })
    }

    pub fn name(&self) -> Option<&str> {
        Some(&*self.name).filter(|name| !name.is_empty())
    }

    pub fn decode(&self, mut body: &[u8], json: &mut Vec<u8>) -> Result<(), Misfit> {
        let kind = self.indexed(&mut body).ok_or_else(|| Misfit::new("it names no message of the schema"))?;
        let walk = wire::check(&kind, body)?;
        let message = DynamicMessage::decode(kind, body)
            .map_err(|error| Misfit::new("it is malformed").quoting(error))?;
        mapping::write(&message, walk.has_non_finite, limits::most_bytes(body), json)
    }

    /// Without a name, it is the file's first message, as for Confluent's own serializers.
    pub fn encode(&self, json: &[u8], name: Option<&str>, output: &mut Vec<u8>) -> Result<(), Misfit> {
        limits::check_json(json)?;
        let (indexes, kind) = self
            .find(self.file.messages().collect(), name)
            .ok_or_else(|| Misfit::new("the schema has no such message").quoting(name.unwrap_or_default()))?;
        let mut reader = serde_json::Deserializer::from_slice(json);
        let message = DynamicMessage::deserialize_with_options(kind, &mut reader, &DeserializeOptions::new());
        let message = message.and_then(|message| reader.end().map(|()| message)).map_err(|error| {
            let at = json.get(..error.column()).filter(|_| error.line() == 1).and_then(last_member);
            let misfit = Misfit::new("a field is unknown, or has a value of another type").quoting(error);
            at.into_iter().fold(misfit, Misfit::in_item)
        })?;
        // The usual case, the first message, is written as an empty list.
        let indexes = if indexes == [0] { Vec::new() } else { indexes };
        for number in [indexes.len()].into_iter().chain(indexes) {
            leb128::write::unsigned(output, 2 * number as u64).ok();
        }
        output.extend(message.encode_to_vec());
        Ok(())
    }

    /// Reads the path to the message: a count and the indexes, each in zigzag form.
    fn indexed(&self, body: &mut &[u8]) -> Option<MessageDescriptor> {
        let mut next =
            || leb128::read::unsigned(body).ok().filter(|it| it % 2 == 0).map(|it| (it / 2) as usize);
        let count = next()?;
        let outermost = self.file.messages().nth(if count == 0 { 0 } else { next()? })?;
        (1..count).try_fold(outermost, |outer, _| {
            let (index, is_message) = (next()?, |inner: &MessageDescriptor| !inner.is_map_entry());
            // Serializers differ in whether they count entries, and at most one way can be right here.
            let counted = |with_entries| nested(&outer, with_entries).nth(index).filter(is_message);
            counted(self.counts_entries).or_else(|| counted(!self.counts_entries))
        })
    }

    fn find(
        &self,
        among: Vec<MessageDescriptor>,
        name: Option<&str>,
    ) -> Option<(Vec<usize>, MessageDescriptor)> {
        among.into_iter().enumerate().find_map(|(index, kind)| {
            if name.is_none_or(|name| name == kind.full_name() || name == kind.name()) {
                return Some((vec![index], kind));
            }
            let (inner, found) = self.find(nested(&kind, self.counts_entries).collect(), name)?;
            Some(([vec![index], inner].concat(), found))
        })
    }
}

fn nested(outer: &MessageDescriptor, with_entries: bool) -> impl Iterator<Item = MessageDescriptor> {
    outer.child_messages().filter(move |inner| with_entries || !inner.is_map_entry())
}

/// The name before the last colon. The library tells only the column of a fault.
fn last_member(json: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(json);
    Some(text.rsplit_once("\":")?.0.rsplit_once('"')?.1.to_owned())
}
