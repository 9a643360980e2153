//! Tenants that take turns, and one that floods.

use weir_core::*;
use weir_engine::*;

use crate::{logs::*, rig::*};

fn is(tenant: &str) -> impl Fn(&Record) -> bool {
    move |record| record.header("tenant") == Some(tenant.as_bytes())
}

fn flood(messages: usize) -> Reading {
    Reading::of((0..messages).map(|number| of_tenant("flood", number % 5000)))
}

/// Sends a small tenant's message each tenth of a second, and gives the longest delay in milliseconds.
fn longest_delay(reading: &mut Reading, seconds: usize, handler: impl Fn(&Record) -> Verdict) -> i64 {
    let (earlier, mut sent) = (reading.times(is("small")).len(), Vec::new());
    for step in 0..(seconds + 1) * 10 {
        if step < seconds * 10 {
            sent.push(reading.rig.unix_ms());
            reading.produce([of_tenant("small", "small")]);
        }
        reading.run(SECOND / 10, &handler);
    }
    let done = reading.times(is("small")).split_off(earlier);
    assert_eq!(done.len(), sent.len());
    done.into_iter().zip(sent).map(|(done, sent)| done - sent).max().unwrap()
}

#[test]
fn a_small_tenant_is_reached_behind_a_flood_which_gets_all_the_rest_and_survives_a_crash() {
    let mut reading = flood(100_000);
    reading.run(SECOND, |_| Verdict::Done);
    reading.rig.steer(|steering| steering.fair = Some(by_tenant()));
    assert!(longest_delay(&mut reading, 5, |_| Verdict::Done) <= 400);
    let busiest = reading.rig.status().busiest_tenants;
    assert!(
        matches!(&busiest[..], [flood, small] if flood.name == "flood" && flood.parked > 50_000 && small.name == "small")
    );

    reading.crash();
    assert!(longest_delay(&mut reading, 3, |_| Verdict::Done) <= 200);
    reading.run(6 * SECOND, |_| Verdict::Done);
    reading.assert_all_ran_once_in_key_order();
    assert!(reading.most_held <= 1000);
}

#[test]
fn a_key_that_two_tenants_share_keeps_its_order_also_for_the_next_owner() {
    let mut reading = flood(50_000);
    reading.rig.steer(|steering| steering.fair = Some(by_tenant()));
    for round in 0..2 {
        reading.produce([of_tenant("small", 4999 - round), of_tenant("small", format!("own{round}"))]);
        reading.run(2 * SECOND, |_| Verdict::Done);
        assert_eq!(reading.times(is("small")).len(), round + 1);
        reading.crash();
    }
    reading.run(5 * SECOND, |_| Verdict::Done);
    assert_eq!(reading.times(is("small")).len(), 4);
    reading.assert_all_ran_once_in_key_order();
}

#[test]
fn a_stuck_key_within_a_flood_holds_up_neither_the_flood_nor_another_tenant() {
    let lane =
        |number: usize| if number > 20_000 && number.is_multiple_of(3) { 0 } else { 1 + number % 5000 };
    let mut reading = Reading::of((0..50_000).map(|number| of_tenant("flood", lane(number))));
    reading.rig.steer(|steering| steering.fair = Some(by_tenant()));
    let unless_stuck =
        |record: &Record| if record.key.as_deref() == Some(b"0") { unavailable() } else { Verdict::Done };
    assert!(longest_delay(&mut reading, 9, unless_stuck) <= 600);
    assert_eq!((reading.times(is("flood")).len(), reading.rig.status().lag), (40_000, 10_000));
    reading.run(140 * SECOND, |_| Verdict::Done);
    reading.assert_all_ran_once_in_key_order();
}

#[test]
fn floods_share_the_handler_by_their_weights_and_keep_to_their_rates() {
    let tenants = ["heavy", "light", "slow"];
    let mut reading =
        Reading::of(tenants.into_iter().flat_map(|tenant| {
            (0..40_000).map(move |number| of_tenant(tenant, format!("{tenant}{number}")))
        }));
    let rule = FairRule {
        weights: [("heavy".into(), 3)].into(),
        rates: [("slow".into(), 100.0)].into(),
        ..by_tenant()
    };
    reading.rig.steer(|steering| steering.fair = Some(rule));
    reading.run(6 * SECOND, |_| Verdict::Done);
    let [heavy, light, slow] = tenants
        .map(|tenant| reading.times(is(tenant)).into_iter().filter(|at| *at > 2000).count() as f64 / 4.0);
    assert!(
        (2.7..3.3).contains(&(heavy / light)) && (95.0..=105.0).contains(&slow),
        "{heavy} {light} {slow}"
    );
    assert!(heavy + light + slow > 6300.0);
}

#[test]
fn a_tenant_that_its_rate_leaves_behind_costs_the_others_no_repeat_at_a_handover() {
    let tenant = |number: usize| if number.is_multiple_of(2) { "slow" } else { "quick" };
    let mut reading =
        Reading::with_window(50_000, (0..14_000).map(|number| of_tenant(tenant(number), number)));
    reading.rig.steer(|steering| {
        steering.fair = Some(FairRule { rates: [("slow".into(), 10.0)].into(), ..by_tenant() })
    });
    reading.run(3 * SECOND, |_| Verdict::Done);
    reading.crash();
    reading.rig.steer(|steering| steering.fair = None);
    reading.run(3 * SECOND, |_| Verdict::Done);
    reading.assert_all_ran_once_in_key_order();
}

#[test]
fn the_busiest_are_found_among_tenants_that_each_send_one_message() {
    let tenant =
        |number: usize| if number.is_multiple_of(20) { "busy".to_owned() } else { number.to_string() };
    let mut reading = Reading::of([]);
    reading.rig.steer(|steering| steering.fair = Some(FairRule { rate: Some(1000.0), ..by_tenant() }));
    for step in 0..60 {
        reading.produce((step * 600..(step + 1) * 600).map(|number| of_tenant(&tenant(number), number)));
        reading.run(SECOND / 10, |_| Verdict::Done);
    }
    let status = reading.rig.status();
    let busiest = &status.busiest_tenants[0];
    assert!(busiest.name == "busy" && (270.0..=310.0).contains(&busiest.per_second), "{busiest:?}");
    assert_eq!(status.parked, 0);
}

#[test]
fn a_stuck_key_that_is_small_for_the_window_and_large_for_its_flood_does_not_stop_that() {
    let tenant = |number: usize| format!("flood{}", number % 4);
    let is_stuck = |number: usize| number > 10_000 && number.is_multiple_of(40);
    let lane = |number: usize| if is_stuck(number) { "stuck".to_owned() } else { (number % 400).to_string() };
    let mut reading = Reading::of((0..50_000).map(|number| of_tenant(&tenant(number), lane(number))));
    // The others stay parked, so each flood's allowance stays small.
    let rates = [1, 2, 3].map(|number| (tenant(number), 10.0)).into();
    reading.rig.steer(|steering| steering.fair = Some(FairRule { rates, ..by_tenant() }));
    let unless_stuck =
        |record: &Record| if record.key.as_deref() == Some(b"stuck") { unavailable() } else { Verdict::Done };
    reading.run(20 * SECOND, unless_stuck);
    let healthy = (0..50_000).step_by(4).filter(|number| !is_stuck(*number));
    assert_eq!(reading.times(is("flood0")).len(), healthy.count());
    reading.rig.steer(|steering| steering.fair = Some(by_tenant()));
    reading.run(60 * SECOND, |_| Verdict::Done);
    reading.assert_all_ran_once_in_key_order();
}
