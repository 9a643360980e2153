//! With the limiter on, an outage still dead-letters nothing, and poison still gets there.

use std::time::Duration;

use weir_core::Reason;
use weir_engine::Verdict;

use crate::{models::*, plant::*};

#[test]
fn two_minutes_of_outage_dead_letter_nothing_on_a_busy_topic_or_a_quiet_one() {
    let timeout = Verdict::Faulted { reason: Reason::plain("timeout") };
    for failure in [(MS, unavailable()), (MS, retry()), (LATENCY, retry()), (30 * SECOND, timeout)] {
        for (every, messages) in [(1, 2000), (1, 1), (10, 1), (50, 1), (200, 1)] {
            let (mut plant, mut sent) = (Plant::adaptive(256, 1), 0);
            plant.supply = 0;
            for second in 0..180 {
                if second % every == 3 % every && (messages == 1 || second < 6) {
                    (plant.supply, sent) = (plant.supply + messages, sent + messages);
                }
                let is_down = (3..123).contains(&second);
                plant.run(SECOND, |call| if is_down { failure.clone() } else { steady(call) });
            }
            plant.run(10 * SECOND, steady);
            let case = format!("{failure:?}, {messages} every {every} s");
            assert_eq!((plant.status().counters.done, plant.dead_letters), (sent, vec![]), "{case}");
        }
    }
}

#[test]
fn a_lone_poison_message_is_a_dead_letter_with_or_without_neighbours() {
    for (messages, within) in [(1, 340), (20_000, 10)] {
        let mut plant = Plant::adaptive(256, 1);
        plant.supply = messages;
        plant.run(
            Duration::from_secs(within),
            |call| if call.offset == 0 { (MS, retry()) } else { steady(call) },
        );
        assert_eq!(plant.dead_letters, [0]);
    }
}

#[test]
fn what_only_waits_its_turn_after_an_outage_is_not_stuck_but_poison_is() {
    let mut plant = Plant::adaptive(256, 1);
    plant.supply = 16;
    plant.run(3 * SECOND, |_| (MS, unavailable()));
    assert_eq!(plant.status().stuck.len(), 16);

    plant.steer(|steering| steering.rate = Some(1.0));
    plant.run(
        12 * SECOND + SECOND / 2,
        |call| if call.offset == 1 { (MS, unavailable()) } else { steady(call) },
    );
    let status = plant.status();
    let stuck: Vec<_> = status.stuck.iter().map(|stuck| stuck.message.record.offset.0).collect();
    assert!(status.lag > 4, "{status:?}");
    assert_eq!(stuck, [1]);
}
