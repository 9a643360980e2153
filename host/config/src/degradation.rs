//! A pipeline's keys for a time of pressure: which messages matter, and what may happen to the rest.

use std::time::Duration;

use weir_core::{Field, Priority, PriorityRule};
use weir_engine::{KeepLatest, control::MAX_PRIORITY_VALUES};

use crate::{
    reader::{Reader, map_of, table},
    units::{DAY, SECOND},
    values::{choice, duration, flag, parsed},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Deferred {
    /// They come back only when an operator says.
    pub manual: bool,
    pub max_age: Option<Duration>,
}

pub fn deferred() -> Reader<Deferred> {
    table! {
        /// Whether deferred messages come back by themselves, or only when an operator says so.
        r#return: choice(&[("auto", false), ("manual", true)]).or("auto"),
        /// A deferred message that is older than this is dropped.
        max_age: duration(SECOND..=30 * DAY).optional(),
        => |_| Ok(Deferred { manual: r#return, max_age })
    }
}

pub fn priority() -> Reader<PriorityRule> {
    let class = || choice(&Priority::ALL.map(|class| (class.name(), class)));
    table! {
        /// Where a message has its priority. Names are case-sensitive.
        from: field().required("\"header:priority\""),
        /// The class of a message whose value is missing or unknown. A message whose payload cannot be read
        /// is always critical.
        default: class().or(Priority::default().name()),
        /// Up to 1,000 values of your own with their classes, as in `{ vip = "critical", "bulk-*" =
        /// "background" }`. A value that ends in `*` is a prefix.
        map: map_of(class()).takes("table of classes"),
        => |node| {
            if map.len() > MAX_PRIORITY_VALUES {
                let problem = format!("has over {MAX_PRIORITY_VALUES} values; use prefixes ending in *");
                return Err(node.get("map").error(problem));
            }
            Ok(PriorityRule { from, default, map: map.into_iter().collect() })
        }
    }
}

pub fn keep_latest() -> Reader<Option<KeepLatest>> {
    flag().map(|on| on.then_some(KeepLatest { field: None })).or_table(table! {
        /// The newer message must also have the same value in this field.
        field: field().optional(),
        => |_| Ok(Some(KeepLatest { field }))
    })
}

pub fn field() -> Reader<Field> {
    parsed().takes("`header:NAME`, `json:/POINTER`, `key`")
}
