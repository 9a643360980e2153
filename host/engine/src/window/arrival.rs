//! Makes a message of a record: gives it its id and class, or takes them from the headers of a copy.

use weir_core::{
    Message, Namespace, Priority, PriorityRule, Record,
    side::{Provenance, SideTopic},
};

use super::partition::Partition;
use crate::Settings;

pub(super) struct Arrival {
    pub message: Message,
    pub attempts_spent: u32,
    pub is_unreadable: bool,
}

#[inline]
pub(super) fn arrival(
    settings: &Settings,
    priority: Option<&PriorityRule>,
    partition: &Partition,
    record: Record,
    rng: &mut fastrand::Rng,
    now_ms: i64,
) -> Arrival {
    if let Some((side, origin)) = partition.side.and_then(|side| Some((side, Provenance::read(&record)?))) {
        return redelivery(settings, side, origin, record);
    }
    let mut by_place = || match partition.number {
        Some(number) => partition.ids.by_position(number, &record),
        None => partition.ids.by_message_id(&record, rng.u128(..)),
    };
    let id = match &settings.id_source {
        source if source.is_position_for(&record) => Some(by_place()),
        source => partition.ids.by_source(source, 0, &record),
    };
    let class = PriorityRule::read(priority, &record);
    let message = Message {
        id: id.unwrap_or_else(by_place),
        lacks_id: id.is_none(),
        topic: partition.topic.clone(),
        position: partition.number.map(|number| (number, record.offset)),
        timestamp_ms: if record.timestamp_ms < 0 { now_ms } else { record.timestamp_ms },
        priority: class.unwrap_or(Priority::Critical),
        forced: None,
        record,
    };
    Arrival { message, attempts_spent: 0, is_unreadable: class.is_none() }
}

fn redelivery(settings: &Settings, side: SideTopic, origin: Provenance, record: Record) -> Arrival {
    // A stand-in would hide the message's duplicates. A real id is kept, since a rewrite may have cut its field.
    let id = if origin.lacks_id && !settings.id_source.is_position_for(&record) {
        Namespace::new(&settings.group, &origin.topic).by_source(&settings.id_source, 0, &record)
    } else {
        Some(origin.id)
    };
    let message = Message {
        id: id.unwrap_or(origin.id),
        lacks_id: id.is_none(),
        topic: origin.topic.into(),
        position: origin.position,
        timestamp_ms: origin.timestamp_ms,
        priority: origin.priority,
        forced: origin.forced,
        record,
    };
    let attempts_spent = if matches!(side, SideTopic::Retry(_)) { origin.attempts } else { 0 };
    Arrival { message, attempts_spent, is_unreadable: false }
}
