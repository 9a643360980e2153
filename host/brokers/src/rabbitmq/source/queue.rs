//! What a consumer keeps of its queue from one channel to the next.

use std::sync::Arc;

use tracing::warn;
use weir_core::Room;

use super::{caution::CautionFile, saved};
use crate::{Subscription, rabbitmq::amqp::Spool};

const ASSUMED_WEIGHT: usize = 1024;
/// Three times as many fit in the prefetch of a consumer of saved messages.
pub const MAX_PREFETCH: u16 = 20_000;

pub struct Queue {
    pub name: String,
    /// The name of the queue of its saved messages.
    pub saved: String,
    pub room: Room,
    pub usual_prefetch: u16,
    pub spool: Arc<Spool>,
    pub caution: CautionFile,
}

impl Queue {
    pub fn new(subscription: &Subscription, name: &str, room: Room) -> Self {
        let saved = saved::queue_name(&subscription.group, name);
        Self {
            name: name.to_owned(),
            caution: CautionFile::open(&subscription.spool_dir, &saved),
            saved,
            room,
            usual_prefetch: room.messages.min(room.bytes / ASSUMED_WEIGHT).clamp(1, MAX_PREFETCH.into())
                as u16,
            spool: Spool::new(subscription.spool_dir.clone(), room.bytes / 2),
        }
    }

    pub fn prefetch(&self) -> u16 {
        self.usual_prefetch.min(self.caution.get().most_prefetch.unwrap_or(u16::MAX))
    }

    /// While messages are saved, the disk holds up to three prefetches.
    pub fn fit_prefetch_to_disk(&self) {
        let Some(fitted) = self.spool.fitted().filter(|_| self.prefetch() > 1) else { return };
        let prefetch = (self.prefetch() / 2).min(u16::try_from(fitted / 4).unwrap_or(u16::MAX)).max(1);
        warn!(
            queue = self.name,
            "`data_dir` cannot hold the queue's prefetch, so that is {prefetch} until the backlog is gone"
        );
        self.caution.update(|caution| caution.most_prefetch = Some(prefetch));
        self.spool.forget_failure();
    }
}
