//! Commands that the simulation does not give.

use jiff::Timestamp;
use uuid::Uuid;
use weir_core::Offset;
use weir_engine::{
    backlog::Strategy,
    control::{
        CanaryTerms, Command, Desired, Document, Loaded, NewSwap, Order, Orders, Plan, Role, Withdrawal,
        apply, reconcile,
    },
};

use crate::host::{config, plugin};

pub fn order(command: Command) -> Order {
    let (key, at) = (Uuid::from_u128(fastrand::u128(..)), Timestamp::UNIX_EPOCH);
    Order { key, at, by: "ada".to_owned(), reason: None, command }
}

pub fn swap_to(name: &str) -> NewSwap {
    let (based_on, keys_set, canary, lasts) = Default::default();
    NewSwap {
        role: Role::Handler,
        plugin: plugin(name),
        replaces: Some("file".into()),
        replaces_source: None,
        based_on,
        keys_set,
        canary,
        lasts,
    }
}

#[test]
fn new_settings_do_not_bring_back_a_plugin_that_was_just_swapped_out() {
    let mut desired = Desired::default();
    apply(&mut desired, &order(Command::Swap(swap_to("fixed"))), &config()).unwrap();
    let (before, settings) = (desired.clone(), NewSwap { based_on: Some(plugin("file")), ..swap_to("file") });
    assert!(apply(&mut desired, &order(Command::Swap(settings)), &config()).is_err());
    assert_eq!(desired, before);
}

#[test]
fn the_first_verdict_on_a_canary_holds() {
    let canary = Some(CanaryTerms { percent: 5.0, outcomes: 10 });
    let start = order(Command::Swap(NewSwap { canary, ..swap_to("next") }));
    let (promote, withdraw) =
        (Command::Promote(start.key), Command::Withdraw { swap: start.key, cause: Withdrawal::FailedCanary });
    for (first, second, handler) in [(&promote, &withdraw, "next"), (&withdraw, &promote, "file")] {
        let (mut desired, config) = (Desired::default(), config());
        apply(&mut desired, &start, &config).unwrap();
        apply(&mut desired, &order(first.clone()), &config).unwrap();
        assert!(apply(&mut desired, &order(second.clone()), &config).is_err());
        assert_eq!(desired.plugin_of(Role::Handler, &config.plugins, start.at), Some(&plugin(handler)));
    }
}

#[test]
fn few_commands_may_wait_for_the_store_but_a_pause_always_may() {
    let mut orders = Orders::default();
    orders.learn(Document::default());
    let skip = || {
        order(Command::Skip {
            id: Uuid::nil(),
            topic: "orders".into(),
            offset: Offset(1),
            to_dead_letters: false,
        })
    };
    assert_eq!((0..300).take_while(|_| orders.submit(skip(), &config()).is_ok()).count(), 256);
    for command in [Command::Resume, Command::Pause].into_iter().cycle().take(10) {
        orders.submit(order(command), &config()).unwrap();
    }
    assert_eq!(orders.next_write(&config()).unwrap().outcomes.len(), 257);
    assert!(orders.desired(&config()).unwrap().paused);
}

#[test]
fn orders_that_cannot_be_read_stop_the_pipeline_and_are_not_overwritten() {
    let (mut orders, config) = (Orders::default(), config());
    orders.learn(Document { version: 1, json: r#"{"mode": "from the future"}"#.into() });
    let loaded = Loaded { plugins: vec![(Role::Handler, plugin("file"), Ok(()))], deferred_topics: None };
    let plan = reconcile(
        &config,
        orders.desired(&config).as_ref(),
        &loaded,
        &Plan::idle(&config),
        Timestamp::UNIX_EPOCH,
    );
    assert!(plan.steering.paused && plan.problem.unwrap().contains("upgrade this host"));
    assert!(orders.submit(order(Command::Resume), &config).is_err());
}

#[test]
fn a_late_backlog_off_leaves_a_newer_strategy_in_force() {
    let mut config = config();
    config.steering.reorder = true;
    let [mut cut_off, mut other] = [(); 2].map(|()| Orders::default());
    cut_off.submit(order(Command::Backlog(None)), &config).unwrap();
    other.learn(Document::default());
    let later = Order {
        at: Timestamp::from_second(1).unwrap(),
        ..order(Command::Backlog(Some(Strategy::Unordered)))
    };
    other.submit(later, &config).unwrap();
    cut_off.learn(other.next_write(&config).unwrap().document);
    assert_eq!(cut_off.desired(&config).unwrap().backlog.strategy, Some(Strategy::Unordered));
}
