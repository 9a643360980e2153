//! With limits so small that a few thousand ids go through many merges.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    ops::Range,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
    thread::sleep,
    time::{Duration, Instant},
};

use rusqlite::{Connection, params};
use tempfile::{TempDir, tempdir};
use uuid::Uuid;
use weir_core::MessageId;

use super::{DoneIds, Limits, Sqlite, file};
use crate::{StoreError, backend::sqlite::MIGRATIONS};

const SMALL: Limits =
    Limits { memtable_ids: 500, merge_segments: 4, base_segment_ids: 4_000, summary_bytes: 5_000 };
const GROUP: &str = "shop";
const DAY_MS: i64 = 24 * 3600 * 1000;
const KEEP: Duration = Duration::from_hours(8 * 24);

/// Without its threads: a test flushes and merges when it chooses to.
fn load(dir: &Path, limits: Limits) -> Result<DoneIds, StoreError> {
    let open = Sqlite::open(dir.join("store.sqlite"), MIGRATIONS, file::lock(dir)?);
    let database = tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(open)?;
    DoneIds::load(Arc::new(database), dir.join("store.ids"), limits)
}

fn numbered(numbers: Range<u64>) -> Vec<MessageId> {
    numbers.map(|number| MessageId(Uuid::from_u128(number.into()))).collect()
}

impl DoneIds {
    fn count(&mut self, group: &str, numbers: Range<u64>) -> usize {
        self.contains(group, &numbered(numbers)).unwrap().into_iter().filter(|done| *done).count()
    }

    fn flush(&self) {
        let index = self.compactor.index.lock();
        let (flushing, live) = (index.flushing.clone(), index.live.clone());
        drop(index);
        if let Some(memtable) = flushing {
            self.compactor.flush(memtable, &live).unwrap();
        }
    }

    /// False if no merge is under way.
    fn merge_a_step(&self) -> bool {
        let index = self.compactor.index.lock();
        let (step, live) = (index.next_step(), index.live.clone());
        drop(index);
        step.and_then(|step| self.compactor.merge(step, &live)).is_some()
    }

    fn finish_work(&self) {
        self.flush();
        while self.merge_a_step() {}
    }

    fn has_room(&self) -> bool {
        self.compactor.index.lock().has_room()
    }

    fn write(&mut self, group: &str, numbers: Range<u64>, written_ms: i64) {
        for batch in numbered(numbers).chunks(500) {
            self.insert(group, batch, written_ms, KEEP).unwrap();
            self.finish_work();
        }
    }
}

fn segments(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir.join("store.ids")).unwrap().map(|file| file.unwrap().path()).collect()
}

fn segment_bytes(dir: &Path) -> u64 {
    segments(dir).iter().map(|path| path.metadata().unwrap().len()).sum()
}

/// The system calls that this thread has read with, and their bytes.
fn reads() -> [u64; 2] {
    let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
    ["syscr: ", "rchar: "]
        .map(|name| counts.lines().find_map(|line| line.strip_prefix(name)).unwrap().parse().unwrap())
}

fn reads_for_strangers(ids: &mut DoneIds) -> [u64; 2] {
    assert_eq!(ids.count("group-0", 0..1), 1);
    let before = reads();
    assert_eq!(ids.count("group-0", 100..10_000), 0, "these are other groups' ids");
    let after = reads();
    [after[0] - before[0], after[1] - before[1]]
}

#[test]
fn probes_and_memory_stay_bounded_when_many_groups_outrun_the_merges() {
    let dir = tempdir().unwrap();
    let mut ids = load(dir.path(), SMALL).unwrap();
    let batch = |round: u64| (format!("group-{}", round % 100), round * 100..(round + 1) * 100);
    let mut most_filters = 0;
    for round in 0..300 {
        if !ids.has_room() {
            ids.flush();
        }
        if !ids.has_room() {
            assert!(ids.merge_a_step() && ids.has_room(), "a write waits for one step at most");
        }
        let (group, numbers) = batch(round);
        ids.insert(&group, &numbered(numbers), 0, KEEP).unwrap();
        if round % 23 == 0 {
            drop(ids);
            ids = load(dir.path(), SMALL).unwrap();
            ids.compactor.load_summaries();
        }
        for (group, numbers) in [round, round / 2, round.saturating_sub(20)].map(batch) {
            assert_eq!(ids.count(&group, numbers), 100);
        }

        let index = ids.compactor.index.lock();
        most_filters = most_filters.max(index.recent.len());
        let [recent, base] = [&index.recent, &index.base].map(|all| all.iter().map(|it| it.memory()).sum());
        assert!((0..=2 * SMALL.merge_segments * SMALL.memtable_ids * 5 / 2).contains(&recent), "{recent}");
        // During a merge, one old segment overlaps the new ones.
        assert!((0..=2 * SMALL.summary_bytes).contains(&base), "{base}");
        let mut memtables = index.flushing.as_deref().into_iter().chain([&index.memtable]);
        assert!(memtables.all(|memtable| memtable.keys.len() <= SMALL.memtable_ids));
    }
    assert!((SMALL.merge_segments + 1..=2 * SMALL.merge_segments).contains(&most_filters), "{most_filters}");
    assert!((0..300).map(batch).all(|(group, numbers)| ids.count(&group, numbers) == 100));

    let [calls, bytes] = reads_for_strangers(&mut ids);
    assert!((9_900..10_500).contains(&calls) && bytes < 9_900 * 48, "{calls} reads of {bytes} bytes");
    // As many bits for each id as 100 million have by default.
    drop(ids);
    let mut ids = load(dir.path(), Limits { summary_bytes: 18_000, ..SMALL }).unwrap();
    ids.compactor.load_summaries();
    let [calls, _] = reads_for_strangers(&mut ids);
    assert!(calls < 2_000, "{calls} reads");
    assert!((0..300).map(batch).all(|(group, numbers)| ids.count(&group, numbers) == 100));

    ids.finish_work();
    assert!(segment_bytes(dir.path()) < 30_000 * 23);
    let pending = "SELECT sum(length(keys)) / 16 FROM pending_ids";
    assert_eq!(ids.database.blocking(|sqlite| sqlite.query_row(pending, [], |row| row.get(0))), Ok(500));
}

#[test]
fn ids_expire_by_group_and_age_at_once_and_a_merge_frees_their_space() {
    let dir = tempdir().unwrap();
    let mut ids = load(dir.path(), SMALL).unwrap();
    ids.write("lasting", 0..1_000, 0);
    ids.write(GROUP, 0..9_000, 0);
    // Written again, once in a segment and once in the memtable.
    ids.write(GROUP, 0..10, 2 * DAY_MS);
    ids.write(GROUP, 9_000..10_000, 2 * DAY_MS);
    ids.write(GROUP, 10..20, 2 * DAY_MS);
    ids.write(GROUP, 10..20, 0);

    ids.expire(GROUP, 8 * DAY_MS, KEEP).unwrap();
    assert_eq!(ids.count(GROUP, 0..10_000), 10_000);
    let before = segment_bytes(dir.path());
    ids.expire(GROUP, 8 * DAY_MS + 1, KEEP).unwrap();
    assert_eq!(segment_bytes(dir.path()), before);
    for _ in 0..2 {
        assert_eq!(
            [0..20, 20..9_000, 9_000..10_000].map(|numbers| ids.count(GROUP, numbers)),
            [20, 0, 1_000]
        );
        assert_eq!(ids.count("lasting", 0..10_000), 1_000);
        ids.finish_work();
        drop(ids);
        ids = load(dir.path(), SMALL).unwrap();
    }
    assert!(segment_bytes(dir.path()) < 2_020 * 23);
    ids.expire(GROUP, 8 * DAY_MS + 1, KEEP).unwrap();
    assert!(ids.compactor.index.lock().flushing.is_none(), "there is nothing more to free");
}

/// The test runs itself as the process that is killed.
#[test]
fn kill_9_at_any_moment_loses_no_id_and_leaves_no_file() {
    const ORDER: &str = "WEIR_TEST_WRITE_IDS";
    const BATCH: u64 = 250;
    if let Some((first, dir)) = env::var(ORDER).ok().as_ref().and_then(|order| order.split_once(' ')) {
        let mut ids = load(dir.as_ref(), SMALL).unwrap();
        ids.compactor.start().unwrap();
        for start in (first.parse().unwrap()..1_000_000).step_by(BATCH as usize) {
            ids.insert(GROUP, &numbered(start..start + BATCH), 0, KEEP).unwrap();
            eprintln!("{}", start + BATCH);
        }
        panic!("nothing killed this");
    }
    let (dir, mut written) = (tempdir().unwrap(), 0);
    for round in 0..16 {
        let mut writer = Command::new(env::current_exe().unwrap())
            .args(["kill_9_at_any_moment", "--nocapture"])
            .env(ORDER, format!("{written} {}", dir.path().display()))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(writer.stderr.take().unwrap()).lines();
        let mut reports = lines.map(|line| line.unwrap().parse::<u64>().unwrap());
        written = reports.nth(round % 7).unwrap();
        sleep(Duration::from_micros(700) * round as u32);
        writer.kill().unwrap();
        writer.wait().unwrap();
        written = reports.last().unwrap_or(written);

        let mut ids = load(dir.path(), SMALL).unwrap();
        assert_eq!(ids.count(GROUP, 0..written), written as usize);
        assert_eq!(ids.count(GROUP, written + BATCH..written + 1_000), 0);
        let index = ids.compactor.index.lock();
        assert_eq!(segments(dir.path()).len(), index.recent.len() + index.base.len());
        assert!(index.recent.len() <= 2 * SMALL.merge_segments);
    }
}

#[test]
fn writes_are_refused_while_no_segment_can_be_written_and_go_on_afterwards() {
    let dir = tempdir().unwrap();
    let (folder, away) = (dir.path().join("store.ids"), dir.path().join("away"));
    let mut ids = load(dir.path(), SMALL).unwrap();
    fs::rename(&folder, &away).unwrap();
    ids.compactor.start().unwrap();
    let mut write = |first| ids.insert(GROUP, &numbered(first..first + 500), 0, KEEP);
    assert_eq!([write(0), write(500)], [Ok(()), Ok(())]);
    assert!(write(1_000).unwrap_err().to_string().contains("1.segment"));

    fs::rename(&away, &folder).unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    while write(1_000).is_err() {
        assert!(Instant::now() < deadline);
        sleep(Duration::from_millis(20));
    }
    assert_eq!(ids.count(GROUP, 0..2_000), 1_500);
}

#[test]
fn a_segment_that_is_overwritten_cut_or_missing_is_an_error() {
    let dir = tempdir().unwrap();
    load(dir.path(), SMALL).unwrap().write(GROUP, 0..1_000, 0);
    let path = segments(dir.path()).remove(0);
    let problem = || {
        let found = load(dir.path(), SMALL).and_then(|mut ids| ids.contains(GROUP, &numbered(0..1)));
        found.unwrap_err().to_string()
    };
    fs::write(&path, vec![0xff; segment_bytes(dir.path()) as usize]).unwrap();
    assert!(problem().contains("1.segment has a wrong index); restore a backup"));
    fs::write(&path, [0; 32]).unwrap();
    assert!(problem().contains("1.segment has the wrong size"));
    fs::remove_file(&path).unwrap();
    assert!(problem().contains("1.segment is missing"));
}

fn copy_of_frozen(folder: &str) -> TempDir {
    let frozen = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/frozen").join(folder);
    let dir = tempdir().unwrap();
    assert!(Command::new("cp").arg("-R").arg(frozen.join(".")).arg(dir.path()).status().unwrap().success());
    dir
}

/// It has a merge under way, a recent segment beside it, pending ids, and ids that have expired.
#[test]
fn the_frozen_segments_are_read_and_their_merge_goes_on() {
    let dir = copy_of_frozen("0.2.0-dev.1/id-segments");
    let mut ids = load(dir.path(), Limits::default()).unwrap();
    assert!(ids.compactor.index.lock().merge.is_some_and(|merge| merge.next > 0));
    for _ in 0..2 {
        assert_eq!([0..100, 100..950, 950..2_000].map(|numbers| ids.count(GROUP, numbers)), [0, 850, 0]);
        ids.finish_work();
    }
    assert_eq!(ids.compactor.index.lock().recent.len(), 1);
}

#[test]
fn the_ids_of_release_0_1_0_are_known_before_and_after_they_move() {
    let dir = copy_of_frozen("0.1.0/sqlite");
    let all = "SELECT ids FROM runs UNION ALL SELECT ids FROM recent_ids";
    let file = Connection::open(dir.path().join("store.sqlite")).unwrap();
    let rows: Vec<Vec<u8>> =
        file.prepare(all).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    let known: Vec<_> = rows.concat().chunks(16).map(|id| MessageId(Uuid::from_slice(id).unwrap())).collect();
    for is_left in [true, true, false] {
        let mut ids = load(dir.path(), SMALL).unwrap();
        assert_eq!(ids.contains(GROUP, &known), Ok(vec![true; 4]));
        assert_eq!(ids.migrate_some(GROUP, 0, KEEP), Ok(is_left));
    }
}

/// The frozen file has ids 0 to 2,000 behind a filter and up to 2,100 without, all from day 10.
#[test]
fn a_large_old_log_moves_in_batches_across_restarts_and_keeps_its_ages() {
    let dir = copy_of_frozen("0.2.0-dev.1/id-generations");
    let file = Connection::open(dir.path().join("store.sqlite")).unwrap();
    for (generation, day, numbers) in [(-2, 0, 10_000..11_000), (-1, 5, 20_000..60_000)] {
        let passes_all = [0xff_u8; 32];
        let row = params![generation, GROUP, day * DAY_MS, passes_all];
        file.execute("INSERT INTO generations VALUES (?, ?, ?, ?)", row).unwrap();
        let numbers: Vec<_> = numbers.map(u128::to_be_bytes).collect();
        for run in numbers.chunks(1_000) {
            let row = params![generation, run[0], run.as_flattened()];
            file.execute("INSERT INTO runs VALUES (?, ?, ?)", row).unwrap();
        }
    }
    let left = "SELECT coalesce(sum(length(ids)), 0) / 16
                FROM (SELECT ids FROM runs UNION ALL SELECT ids FROM recent_ids)";
    let reopen = || load(dir.path(), Limits::default()).unwrap();
    assert_eq!(reopen().count(GROUP, 10_000..11_000), 1_000);
    for expected in [43_100, 42_100, 25_100, 8_100, 2_100, 100, 0] {
        let mut ids = reopen();
        assert_eq!(file.query_row(left, [], |row| row.get(0)), Ok(expected));
        assert_eq!([0..3_000, 36_500..37_500].map(|numbers| ids.count(GROUP, numbers)), [2_100, 1_000]);
        assert_eq!(ids.count("other", 0..100), 0);
        assert_eq!(ids.migrate_some(GROUP, 10 * DAY_MS, KEEP), Ok(expected > 0));
    }
    assert_eq!(file.query_row("SELECT count(*) FROM generations", [], |row| row.get(0)), Ok(0));

    let mut ids = reopen();
    assert_eq!([10_000..11_000, 20_000..60_000].map(|numbers| ids.count(GROUP, numbers)), [0, 40_000]);
    ids.expire(GROUP, 14 * DAY_MS, KEEP).unwrap();
    assert_eq!([0..3_000, 20_000..21_000].map(|numbers| ids.count(GROUP, numbers)), [2_100, 0]);
}
