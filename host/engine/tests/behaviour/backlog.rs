//! Fresh-first, unordered and purges, and the steps that a plan takes by itself.

use std::time::Duration;

use proptest::prelude::*;
use weir_core::*;
use weir_engine::{
    backlog::{Plan, Progress, Purge, Reports, Step, Strategy, Thresholds},
    *,
};

use crate::rig::*;

const FRESH: Reader = Reader { epoch: FIRST, kind: ReaderKind::Fresh };
const MILLIONS: i64 = 2_000_000;

fn at(offset: i64, name: impl ToString) -> Record {
    Record { offset: Offset(offset), ..key(name) }
}

fn choose(rig: &mut Rig, strategy: Option<Strategy>) {
    rig.steer(|steering| (steering.reorder, steering.backlog) = (true, strategy));
}

/// What the driver does for one reader, on a log of 50 keys that ends at `end`.
fn read(rig: &mut Rig, reader: Reader, end: i64) {
    let Some(Offset(from)) = rig.engine.position(reader, rig.now) else { return };
    let records =
        (from..end).take(rig.engine.quota(reader).room.messages).map(|offset| at(offset, offset % 50));
    rig.engine.admit(reader, records, rig.now);
}

fn cut_at(end: i64) -> Rig {
    let mut rig = Rig::with(Batching::Single, |settings| settings.window.messages = 1000);
    rig.engine.log_ends_at(FIRST, Offset(end));
    read(&mut rig, FIRST.into(), end);
    choose(&mut rig, Some(Strategy::FreshFirst));
    assert_eq!(rig.engine.cut(FIRST), Some(Offset(end)));
    rig
}

/// Reads and serves until nothing is left, and gives the offsets that ran.
fn drain(rig: &mut Rig, end: i64) -> Vec<i64> {
    let mut ran = Vec::new();
    for _ in 0..20 {
        [FRESH, FIRST.into()].into_iter().for_each(|reader| read(rig, reader, end));
        ran.extend(rig.serve(SECOND, |_| Verdict::Done));
    }
    ran
}

#[test]
fn a_new_message_starts_at_once_though_the_backlog_hangs_in_its_lane_and_fills_window_and_permits() {
    let mut rig = cut_at(MILLIONS);
    rig.steer(|steering| steering.concurrency = 8);
    let hanging = rig.calls();
    assert!(offsets(&hanging).contains(&0) && rig.engine.quota(FIRST).room.is_spent());
    read(&mut rig, FRESH, MILLIONS + 1);
    assert_eq!(offsets(&rig.calls()), [MILLIONS]);
}

#[test]
fn nothing_is_cut_or_lifted_without_permission_to_reorder() {
    for strategy in [Strategy::FreshFirst, Strategy::Unordered] {
        let mut rig = Rig::new();
        rig.engine.log_ends_at(FIRST, Offset(MILLIONS));
        rig.steer(|steering| steering.backlog = Some(strategy));
        rig.feed([key("a"), key("a")]);
        assert_eq!((offsets(&rig.calls()), rig.engine.cut(FIRST)), (vec![0], None));
    }
}

#[test]
fn the_next_owner_carries_on_with_both_readers_and_they_merge_with_each_message_run_once() {
    let mut rig = cut_at(3000);
    read(&mut rig, FRESH, 3100);
    let mut ran = rig.serve(SECOND, |_| Verdict::Done);
    rig.engine.lose(&[FIRST]);
    rig.commit =
        Checkpoint::from_commit(rig.commit.next, rig.commit.to_metadata(4096).as_bytes(), Offset(3100));
    rig.assign(FIRST, None);
    assert_eq!(rig.engine.position(FRESH, rig.now), Some(Offset(3100)));

    ran.extend(drain(&mut rig, 3200));
    let place = |offset| ran.iter().position(|other| *other == offset);
    assert!(place(3199) < place(2999));
    ran.sort_unstable();
    assert_eq!(ran, Vec::from_iter(0..3200));
    assert_eq!((rig.engine.position(FRESH, rig.now), &rig.commit), (None, &Checkpoint::at(Offset(3200))));
    assert_eq!(rig.status().backlog.behind, 0);
}

#[test]
fn after_off_new_messages_wait_their_turn_and_a_stuck_old_one_does_not_stop_the_partition() {
    let mut rig = cut_at(1000);
    choose(&mut rig, None);
    assert_eq!(rig.engine.position(FRESH, rig.now), None);

    let mut ran = Vec::new();
    for _ in 0..20 {
        read(&mut rig, FIRST.into(), 1100);
        ran.extend(rig.serve(SECOND, |delivery| {
            if offset(delivery) == 0 { Verdict::DuplicateRuns } else { Verdict::Done }
        }));
    }
    assert!(ran.contains(&1099) && !ran.contains(&1050), "1050 has the key of 0");
    assert_eq!((rig.commit.next, rig.commit.cut), (Offset(0), Some(Offset(1000))));
}

#[test]
fn fresh_first_after_a_rest_cuts_at_the_new_end_and_repeats_nothing() {
    let mut rig = cut_at(3000);
    read(&mut rig, FRESH, 3100);
    let mut ran = rig.serve(SECOND, |_| Verdict::Done);
    choose(&mut rig, None);
    rig.engine.log_ends_at(FIRST, Offset(5000));
    choose(&mut rig, Some(Strategy::FreshFirst));
    assert_eq!(rig.engine.position(FRESH, rig.now), Some(Offset(5000)));
    ran.extend(drain(&mut rig, 5010));
    ran.sort_unstable();
    assert_eq!(ran, Vec::from_iter(0..5010));
}

#[test]
fn keep_latest_never_gives_up_a_new_message_for_an_old_one() {
    let mut rig =
        Rig::with(Batching::Single, |settings| settings.keep_latest = Some(KeepLatest { field: None }));
    rig.steer(|steering| steering.priority = Some(by_key()));
    rig.engine.log_ends_at(FIRST, Offset(MILLIONS));
    choose(&mut rig, Some(Strategy::FreshFirst));
    rig.engine.admit(FRESH, [at(MILLIONS, "normal")], rig.now);
    rig.engine.admit(FIRST, [at(0, "normal")], rig.now);
    assert_eq!(rig.serve(SECOND, |_| Verdict::Done), [MILLIONS, 0]);
}

#[test]
fn when_order_comes_back_a_key_starts_nothing_until_its_running_messages_are_back() {
    let mut rig = Rig::new();
    rig.steer(|steering| steering.concurrency = 3);
    rig.feed(["a"; 5].map(key));
    choose(&mut rig, Some(Strategy::Unordered));
    let calls = rig.calls();
    assert_eq!(offsets(&calls), [0, 1, 2]);

    choose(&mut rig, None);
    rig.settle(&calls[0], retry());
    rig.settle(&calls[2], retry());
    assert!(rig.serve(60 * SECOND, |_| Verdict::Done).is_empty());
    rig.settle(&calls[1], Verdict::Done);
    for expected in [0, 2, 3, 4] {
        let calls = rig.calls();
        assert_eq!(offsets(&calls), [expected]);
        rig.settle(&calls[0], Verdict::Done);
    }
}

fn by_key() -> PriorityRule {
    PriorityRule { from: "key".parse().unwrap(), default: Priority::Critical, map: Default::default() }
}

pub fn purge(end: i64) -> Purge {
    Purge {
        id: 7,
        classes: vec![Priority::Critical, Priority::Background],
        before_ms: 100,
        ends: [("orders".to_owned(), [(0, Offset(end))].into())].into(),
        reason: "old".to_owned(),
    }
}

#[test]
fn a_purge_takes_the_old_of_its_class_in_the_window_and_in_the_broker_and_nothing_else() {
    let aged = |class, timestamp_ms| Record { timestamp_ms, ..key(class) };
    let mut rig = Rig::new();
    rig.steer(|steering| steering.priority = Some(by_key()));
    rig.feed([aged("background", 99), aged("critical", 0), aged("normal", 0)]);
    rig.steer(|steering| steering.purges = vec![purge(6)]);
    assert_eq!(rig.status().backlog.purging, [7]);
    rig.feed([100, -1, 0, 0].map(|timestamp_ms| aged("background", timestamp_ms)));

    let mut ran = rig.serve(Duration::from_secs(2), |_| Verdict::Done);
    ran.sort_unstable();
    assert_eq!((ran, &rig.drops[..]), (vec![1, 2, 3, 4, 6], &[0, 5].map(|at| (DropCause::Purged, at))[..]));
    assert_eq!(rig.status().backlog.purged, [7]);
}

#[test]
fn the_metadata_keeps_the_cut_and_the_fresh_position_when_ranges_are_cut() {
    let every_other = |from: i64| (0..50_000).map(move |n| Offset(from + 2 * n)..Offset(from + 2 * n + 1));
    let fresh_work = Offset(MILLIONS)..Offset(MILLIONS + 777);
    let finished = every_other(1).chain([fresh_work.clone()]).chain(every_other(MILLIONS + 778)).collect();
    let checkpoint = Checkpoint { next: Offset(0), finished, cut: Some(Offset(MILLIONS)), parking: None };
    for (limit, least_ranges) in [(4096, 700), (25, 0)] {
        let metadata = checkpoint.to_metadata(limit);
        let read = Checkpoint::from_commit(Offset(0), metadata.as_bytes(), Offset(2 * MILLIONS));
        let (old, fresh) =
            read.finished.split_at(read.finished.partition_point(|it| it.start < fresh_work.start));
        assert!(metadata.len() <= limit && read.cut == checkpoint.cut && fresh[0] == fresh_work);
        assert!(checkpoint.finished.starts_with(old) && checkpoint.finished[50_000..].starts_with(fresh));
        assert!(old.len().min(fresh.len()) >= least_ranges);
    }
}

proptest! {
    #[test]
    fn any_metadata_with_a_cut_reads_as_sound_ranges(
        text in "[A-D]{0,8}:-?[0-9]{1,3}:-?[0-9]{1,3}:[A-D]{0,8}",
        end in 0..2000i64,
    ) {
        let read = Checkpoint::from_commit(Offset(5), format!("weir1:5:{text}").as_bytes(), Offset(end));
        let bounds = read.finished.iter().flat_map(|range| [range.start, range.end]);
        prop_assert!([read.next].into_iter().chain(bounds.clone()).is_sorted_by(|low, high| low < high));
        prop_assert!(read.next == Offset(5) && bounds.chain(read.cut).all(|offset| offset <= Offset(end)));
    }
}

fn step(plan: &mut Plan, thresholds: Option<Thresholds>, lag: u64, partitions: usize) -> Option<Step> {
    let host = Progress {
        group_partitions: 4,
        behind: usize::from(lag > 10),
        purged: vec![7],
        ..Progress::default()
    };
    let step = plan.next_step(thresholds, &Reports { lag, partitions, hosts: vec![&host] });
    step.inspect(|step| plan.take(*step))
}

#[test]
fn thresholds_start_and_end_a_strategy_and_respect_an_off_until_the_backlog_is_over() {
    let strategy = Strategy::FreshFirst;
    let thresholds = Some(Thresholds { strategy, on_at: 5000, off_at: 100 });
    let mut plan = Plan::default();
    let steps = [4999, 5000, 9000, 101, 100, 4999].map(|lag| step(&mut plan, thresholds, lag, 4));
    assert_eq!(steps, [None, Some(Step::Start(strategy)), None, None, Some(Step::End(strategy)), None]);
    plan.held_off = true;
    let steps = [9000, 100, 9000].map(|lag| step(&mut plan, thresholds, lag, 4));
    assert_eq!(steps, [None, Some(Step::Rearm), Some(Step::Start(strategy))]);
}

#[test]
fn a_command_ends_once_every_partition_is_accounted_for_and_none_is_behind() {
    let mut plan = Plan { strategy: Some(Strategy::Unordered), purges: vec![purge(0)], ..Plan::default() };
    let steps =
        [(0, 3), (50, 4), (50, 4), (0, 4)].map(|(lag, partitions)| step(&mut plan, None, lag, partitions));
    assert_eq!(steps, [None, Some(Step::EndPurge(7)), None, Some(Step::End(Strategy::Unordered))]);
    assert_eq!(plan, Plan::default());
}
