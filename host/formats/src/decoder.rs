//! Decodes the framed parts of records.

use std::{sync::Arc, time::Duration};

use weir_core::{Decoded, FormatError, Reason, Record, unframe};

use crate::{
    Registry,
    schema::{Part, Schema},
};

/// Kafka's own serializer writes a number as this many bytes, which mostly begin with a zero, as a frame does.
const NUMBER_BYTES: usize = 8;
const SCHEMAS_AT_HAND: usize = 16;

/// For a run of records. It keeps the schemas that it has met, and a buffer.
pub struct Decoder<'a> {
    registry: &'a Registry,
    patience: Duration,
    schemas: Vec<Arc<Schema>>,
    json: Vec<u8>,
}

impl<'a> Decoder<'a> {
    /// A request to the registry is waited for until it is as old as `patience`, and goes on after that.
    pub fn new(registry: &'a Registry, patience: Duration) -> Self {
        Self { registry, patience, schemas: Vec::new(), json: Vec::new() }
    }

    /// For a command, which holds up no messages.
    pub fn patient(registry: &'a Registry) -> Self {
        Self::new(registry, Duration::from_secs(30))
    }

    /// Decodes each part that can be. It fails only if the registry does.
    pub async fn fill_in(&mut self, topic: &str, record: &mut Record) -> Result<(), Reason> {
        let unless_down = |part| match part {
            Err(FormatError::Unavailable(reason)) => Err(reason),
            part => Ok(part.unwrap_or_default()),
        };
        let key = unless_down(self.key(topic, record).await)?;
        let payload = unless_down(self.payload(record).await)?;
        record.decoded = (key.is_some() || payload.is_some()).then(|| Box::new(Decoded { key, payload }));
        Ok(())
    }

    /// `topic` is where its producer wrote it.
    pub async fn decode(&mut self, topic: &str, record: &Record) -> Result<Decoded, FormatError> {
        let payload = self.payload(record).await?;
        Ok(Decoded { key: self.key(topic, record).await?, payload })
    }

    /// `None` if it is not framed.
    pub async fn payload(&mut self, record: &Record) -> Result<Option<Box<[u8]>>, FormatError> {
        let Some((id, body)) = record.payload.as_deref().and_then(unframe) else { return Ok(None) };
        self.part(Part::Payload, id, body).await.map(Some)
    }

    /// `None` if it is not framed. Many topics have binary keys, and some of those look framed by chance.
    pub async fn key(&mut self, topic: &str, record: &Record) -> Result<Option<Box<[u8]>>, FormatError> {
        let Some(key) = record.key.as_deref() else { return Ok(None) };
        let Some((id @ 1.., body)) = unframe(key) else { return Ok(None) };
        if key.len() == NUMBER_BYTES && !self.has_key_schema(topic).await? {
            return Ok(None);
        }
        match self.part(Part::Key, id, body).await {
            Err(FormatError::UnknownSchema { .. } | FormatError::Misfit(_))
                if !self.has_key_schema(topic).await? =>
            {
                Ok(None)
            }
            json => json.map(Some),
        }
    }

    async fn has_key_schema(&self, topic: &str) -> Result<bool, FormatError> {
        Ok(self.registry.latest(&Part::Key.subject(topic), Duration::MAX, self.patience).await?.is_some())
    }

    async fn part(&mut self, part: Part, id: u32, body: &[u8]) -> Result<Box<[u8]>, FormatError> {
        let place = match self.schemas.iter().position(|schema| schema.id == id) {
            Some(place) => place,
            None => {
                let schema = Box::pin(self.registry.schema(id, self.patience)).await?;
                self.schemas.truncate(SCHEMAS_AT_HAND - 1);
                self.schemas.insert(0, schema);
                0
            }
        };
        self.json.clear();
        self.schemas[place].decode(part, body, &mut self.json)?;
        Ok(self.json.as_slice().into())
    }
}
