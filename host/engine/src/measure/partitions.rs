//! The figures of one partition, and what holds it up.

use std::time::{Duration, Instant};

use weir_core::Room;

use crate::{
    ages,
    context::Context,
    failures::Failures,
    monitor::{Blocker, Calls, HotLane, PartitionFigures},
    window::{Partition, State, Window},
};

const BLOCKING_AFTER: Duration = Duration::from_secs(5);

pub(super) fn figures(
    partition: &Partition,
    window: &Window,
    cx: &Context,
    now: Instant,
) -> PartitionFigures {
    let (settings, is_source, latencies) = (&cx.settings, partition.is_source(), partition.meter.latencies());
    let flow = partition.meter.flow(is_source, partition.lag(), ages::oldest_in(window, partition, cx, now));
    let handler = latencies.handler();
    PartitionFigures {
        topic: partition.topic.to_string(),
        partition: partition.number,
        flow,
        catch_up: if flow.is_backlog(settings.sla, handler) {
            flow.time_to_drain()
        } else {
            Some(Duration::ZERO)
        },
        handler,
        downstream: latencies.downstream(),
        window_use: used(partition.held(), window.share_of(partition, cx)),
    }
}

pub(super) fn blocker(
    partition: &Partition,
    window: &Window,
    failures: &Failures,
    (calls, longest_call): (&Calls, Duration),
    cx: &Context,
    now: Instant,
) -> Option<Blocker> {
    let oldest = window.entries_of(partition).next()?;
    // The time that it waited for its turn is not its own doing.
    let in_trouble = oldest.tries.retry.as_ref().map_or(longest_call, |retry| now - retry.first_failed());
    let duration = in_trouble.min(now - partition.meter.oldest_since()?);
    let outlasts_its_kind = duration.as_secs_f64() * 1e3 > 3.0 * calls.handler.p95_ms;
    let hangs = oldest.state == State::Running && outlasts_its_kind;
    // Where every call is slow, one retry takes this long by itself.
    let fails =
        failures.is_failing(oldest, &cx.steering) && (outlasts_its_kind || window.parked_behind(oldest) > 0);
    ((duration >= BLOCKING_AFTER || window.parked_behind(oldest) > 0) && (hangs || fails)).then(|| Blocker {
        id: oldest.message.id.to_string(),
        topic: partition.topic.to_string(),
        partition: partition.number,
        offset: oldest.message.record.offset.0,
        duration,
        behind: window.followers(oldest).count() + window.parked_behind(oldest) as usize,
        failures: oldest.tries.failures(),
        reason: oldest.tries.retry.as_ref().map(|retry| retry.reason.class().to_owned()),
    })
}

/// A majority vote finds it in two passes, with no table of lanes.
pub(super) fn hot_lane(partition: &Partition, window: &Window) -> Option<HotLane> {
    let lanes = window.entries_of(partition).filter_map(|entry| entry.link.lane());
    let (leader, _) = lanes.fold((0, 0_usize), |(leader, lead), lane| match lead {
        0 => (lane, 1),
        _ if lane == leader => (leader, lead + 1),
        _ => (leader, lead - 1),
    });
    let mut members = window.entries_of(partition).filter(|entry| entry.link.lane() == Some(leader));
    let (first, messages) = (members.next()?, 1 + members.count());
    (messages > 1 && messages * 2 > partition.held().messages).then(|| HotLane {
        topic: partition.topic.to_string(),
        partition: partition.number,
        offset: first.message.record.offset.0,
        messages,
    })
}

pub(super) fn used(held: Room, room: Room) -> f64 {
    let share = |held: usize, room: usize| held as f64 / room.max(1) as f64;
    share(held.messages, room.messages).max(share(held.bytes, room.bytes)).min(1.0)
}
