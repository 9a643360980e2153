//! A pipeline's `idempotency` table.

use std::time::Duration;

use weir_brokers::Ability;
use weir_core::{Field, IdSource, MESSAGE_ID_HEADER};

use crate::{
    broker::kind_for,
    error::Result,
    node::Node,
    reader::{Reader, list_of, table},
    units::{SECOND, TEN_YEARS},
    values::{duration, parsed},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Idempotency {
    pub id: IdSource,
    /// If not set, as long as the topics can hand a message back.
    pub keep: Option<Duration>,
}

/// The table as it is written. Its default depends on the pipeline's grants.
pub struct IdempotencyKeys {
    id: Option<IdSource>,
    keep: Option<Duration>,
}

pub fn idempotency_keys() -> Reader<IdempotencyKeys> {
    table! {
        /// Skips a message whose id was handled before. With `key`, later updates of the same entity are
        /// skipped too. With a list, two messages are the same if all its fields are.
        id: id_source()
            .takes("`header:NAME`, `json:/POINTER`, `position`, `key`, or a list")
            .optional()
            .unless_set("off; `position` if `allow.sql` may write"),
        /// How long an id is remembered. By default,
        /// [as long as the topics can deliver the message again](idempotency.md#how-long-ids-are-kept).
        keep: duration(SECOND..=TEN_YEARS).optional().unless_set("7 to 90 days"),
        => |_| Ok(IdempotencyKeys { id, keep })
    }
}

fn id_source() -> Reader<IdSource> {
    list_of(parsed::<IdSource>()).then(|sources, node| match &sources[..] {
        [] => Err(node.error("is empty; name a field, or remove it")),
        [source] => Ok(source.clone()),
        _ if sources.contains(&IdSource::Position) => {
            Err(node.error("\"position\" tells every record apart by itself; remove it, or the others"))
        }
        _ => Ok(IdSource::Fields(sources.iter().flat_map(IdSource::fields).cloned().collect())),
    })
}

impl IdempotencyKeys {
    pub fn resolve(self, writes_sql: bool, node: &Node) -> Result<Option<Idempotency>> {
        let id = match self.id.or(writes_sql.then_some(IdSource::Position)) {
            // Without a position, only the producer's id tells a redelivery, so a message must have one.
            Some(IdSource::Position) if !kind_for(node)?.can(Ability::KeepLog) => {
                IdSource::Field(Field::Header(MESSAGE_ID_HEADER.to_owned()))
            }
            Some(id) => id,
            None if node.is_set() => return Err(node.get("id").missing("\"header:message-id\"")),
            None => return Ok(None),
        };
        Ok(Some(Idempotency { id, keep: self.keep }))
    }
}
