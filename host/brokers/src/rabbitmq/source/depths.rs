//! Asks the broker each second how many messages are ready.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use weir_core::{Offset, QueueDepth};

use super::{Shared, inbox::Inbox};
use crate::{SourceEvent, rabbitmq::amqp::Counts};

const INTERVAL: Duration = Duration::from_millis(900);
/// A channel that is busy must not keep the others from renewing their lease.
const PATIENCE: Duration = Duration::from_secs(5);

pub async fn run(shared: Arc<Shared>) {
    loop {
        let inboxes = shared.inboxes.lock().clone();
        let ask = |inbox| timeout(PATIENCE, measure(inbox, shared.subscription.ordered));
        let answers = join_all(inboxes.values().map(|inbox| ask(inbox))).await;
        for (epoch, inbox) in &inboxes {
            let counts =
                inbox.with_parking(|parking| (!parking.shelves.is_empty()).then(|| parking.counts()));
            counts.into_iter().for_each(|counts| shared.mailbox.post(SourceEvent::Parked(*epoch, counts)));
        }
        let measured = inboxes.into_keys().zip(answers).filter_map(|(epoch, answer)| {
            let (end, depth) = answer.ok()??;
            Some(((epoch, end), (epoch, depth)))
        });
        let (ends, depths): (Vec<_>, _) = measured.unzip();
        if !ends.is_empty() {
            shared.mailbox.post(SourceEvent::Depths(depths));
            shared.mailbox.post(SourceEvent::Ends(ends));
        }
        sleep(INTERVAL).await;
    }
}

/// A channel's consumer hears why it failed.
async fn measure(inbox: &Inbox, ordered: bool) -> Option<(Offset, QueueDepth)> {
    let (asked_at, queue) = (Instant::now(), &inbox.queue);
    // A quorum queue without a leader, as seen from a node that is cut off, reports nothing at all.
    let saved = inbox.channel.count(&queue.saved).await.ok().filter(|saved| saved.consumers > 0)?;
    inbox.renew_lease(asked_at);
    // If that node was the leader, it goes on reporting what it knew. Without order, nobody owns the queue.
    if ordered {
        inbox.check_quorum().await.ok()?;
    } else {
        inbox.note_quorum(asked_at);
    }
    let source =
        if inbox.is_hidden { Counts::default() } else { inbox.channel.count(&queue.name).await.ok()? };
    if source.consumers == 0 && inbox.is_consuming() && !inbox.is_hidden {
        return None;
    }
    Some(
        inbox.note_depth(
            source.ready.saturating_add(saved.ready),
            (!ordered).then_some(source.consumers.max(1)),
        ),
    )
}
