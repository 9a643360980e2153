//! What a shadow counts as a difference.

use std::time::Duration;

use weir_core::{Effect, EffectKind, Outcome, Publish, Reason};
use weir_insight::shadow::{Aspect, Conduct, Report, Secrets};

fn post(path: &str, body: &str) -> Effect {
    let (target, body) = (format!("POST http://shop{path}"), Some(body.into()));
    Effect { kind: EffectKind::Request, target, key: None, headers: Vec::new(), body }
}

fn conduct(outcome: Outcome, effects: &[Effect]) -> Conduct {
    Conduct { outcomes: Ok(vec![outcome]), effects: effects.to_vec(), computing: Duration::ZERO }
}

fn done(effects: &[Effect]) -> Conduct {
    conduct(Outcome::Done(Vec::new()), effects)
}

fn differences(handler: &Conduct, candidate: &Conduct) -> Vec<(Aspect, String, String)> {
    let mut report = Report::default();
    (0..10).for_each(|_| report.add(&["id".to_owned()], handler, candidate));
    assert!(report.differences.values().all(|calls| *calls == 10));
    report.examples.into_iter().map(|it| (it.aspect, it.handler, it.candidate)).collect()
}

#[test]
fn the_order_of_requests_and_the_spelling_of_json_are_no_difference() {
    let handler = done(&[post("/a", r#"{"x": 1, "y": 2}"#), post("/b", "")]);
    assert_eq!(differences(&handler, &done(&[post("/b", ""), post("/a", r#"{"y":2,"x":1}"#)])), []);
}

#[test]
fn a_wrong_path_is_one_difference_and_not_the_outcome_that_follows_from_it() {
    let failed = Outcome::Unavailable { reason: Reason::plain("no answer"), after: None };
    let found = differences(&done(&[post("/orders", "")]), &conduct(failed, &[post("/order", "")]));
    assert_eq!(
        found,
        [(Aspect::Requests, "POST http://shop/orders".into(), "POST http://shop/order".into())]
    );
}

#[test]
fn a_lost_digit_a_repeat_and_a_missing_request_are_differences() {
    let paid = post("/pay", r#"{"amount": 0.10000000000000001}"#);
    for tried in [vec![post("/pay", r#"{"amount": 0.1}"#)], vec![paid.clone(), paid.clone()], vec![]] {
        assert_eq!(differences(&done(std::slice::from_ref(&paid)), &done(&tried))[0].0, Aspect::Requests);
    }
}

#[test]
fn no_example_shows_a_query_or_the_value_of_a_header() {
    let plain = post("/pay", "");
    let queried = Effect { key: Some(b"key=hunter2".into()), ..plain.clone() };
    let signed = Effect { headers: vec![("authorization".into(), Some(b"hunter2".into()))], ..plain.clone() };
    for tried in [queried, signed] {
        let found = differences(&done(std::slice::from_ref(&plain)), &done(&[tried]));
        assert!(found.len() == 1 && !format!("{found:?}").contains("hunter2"), "{found:?}");
    }
}

#[test]
fn secret_settings_are_hidden_and_still_told_apart() {
    let secrets = Secrets::new(&["http://shop/hook/hunter2?key=1".to_owned(), "hunter3".to_owned()]);
    let hidden = |path, body| secrets.hide_in(done(&[post(path, body)]));
    for tried in [hidden("/other", ""), hidden("/hook/hunter2", "hunter3")] {
        let found = differences(&hidden("/hook/hunter2", ""), &tried);
        assert!(found.len() == 1 && !format!("{found:?}").contains("hunter"), "{found:?}");
    }
}

#[test]
fn outcomes_faults_and_publishes_are_compared() {
    let publishing = |payload: &str| {
        let payload = Some(payload.as_bytes().into());
        conduct(
            Outcome::Done(vec![Publish { topic: "out".into(), key: None, payload, headers: Vec::new() }]),
            &[],
        )
    };
    let found = differences(&publishing("old"), &publishing("new"));
    assert_eq!(found, [(Aspect::Publishes, "out, with old".into(), "out, with new".into())]);
    let trapped = Conduct { outcomes: Err("it trapped".into()), ..done(&[]) };
    assert_eq!(
        differences(&done(&[]), &trapped),
        [(Aspect::Outcomes, "done".into(), "fault: it trapped".into())]
    );
}
