//! An engine under the level of its group.

use weir_core::{side::SideTopic, *};
use weir_engine::Guidance;

use crate::{policies::by_header, rig::*};

const REPLAYS: Epoch = Epoch(9);

#[test]
fn the_groups_red_degrades_a_calm_host_and_holds_its_replays_until_it_is_over() {
    let mut rig = Rig::new();
    rig.steer(|steering| (steering.priority, steering.has_degraded_handler) = (by_header(), true));
    rig.assign(REPLAYS, Some(SideTopic::Replay));
    for (level, mode, replays_wait) in
        [(Level::Red, Mode::Degraded, true), (Level::Green, Mode::Normal, false)]
    {
        rig.engine.guide(Guidance { level, replays_wait });
        rig.now += SECOND;
        rig.calls();
        assert_eq!((rig.status().level, rig.status().mode), (level, mode));
        assert_eq!(rig.engine.quota(REPLAYS).room.is_spent(), replays_wait);
        assert!(!rig.engine.quota(FIRST).room.is_spent());
    }
}

#[test]
fn a_hosts_own_old_backlog_holds_replays_at_once_unless_it_is_small() {
    for (backlog, replays_wait) in [(200, false), (2000, true)] {
        let mut rig = Rig::new();
        rig.assign(REPLAYS, Some(SideTopic::Replay));
        rig.feed((0..backlog).map(|number| Record { timestamp_ms: 1, ..key(number) }));
        rig.now += 400 * SECOND;
        rig.calls();
        assert_eq!(rig.status().level, Level::Red);
        assert_eq!(rig.engine.quota(REPLAYS).room.is_spent(), replays_wait);
    }
}
