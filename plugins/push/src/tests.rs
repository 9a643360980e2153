use serde_json::{Value, json};
use weir_sdk::{
    Header,
    testing::{self, http::response},
};

use super::*;

fn run(batch: bool, messages: &[Message]) -> Vec<Outcome> {
    let settings = json!({ "url": "https://shop.example/events", "batch": batch });
    testing::run(deliver(&testing::settings(&settings.to_string()).unwrap(), messages))
}

fn sent(batch: bool, message: Message) -> http::Request {
    testing::http::on_request(|_| Ok(response(204, "")));
    assert_eq!(run(batch, &[message]), [Outcome::done()]);
    testing::http::requests().pop().unwrap()
}

fn header(request: &http::Request, name: &str) -> Option<String> {
    let found = request.headers.iter().find(|header| header.name == name)?;
    String::from_utf8(found.value.clone()?).ok()
}

fn in_batch(message: Message) -> Value {
    serde_json::from_slice::<Value>(&sent(true, message).body).unwrap()[0].take()
}

fn with_headers(payload: &str, headers: &[(&str, &str)]) -> Message {
    let headers = headers.iter().map(|(name, value)| Header::new(*name, *value)).collect();
    Message { headers, ..testing::message(payload) }
}

fn kinds(outcomes: &[Outcome]) -> String {
    let letter = |outcome: &Outcome| match outcome {
        Outcome::Done(_) => '.',
        Outcome::Retry(_) => 'r',
        Outcome::Unavailable(_) => 'u',
        Outcome::Reject(_) => 'x',
    };
    outcomes.iter().map(letter).collect()
}

#[test]
fn a_producers_text_stays_text_in_the_headers() {
    let message = with_headers("{}", &[("authorization", "x"), ("a", "1"), ("a", "2"), ("weir-id", "1")]);
    let request = sent(false, Message { key: Some("é \"%".into()), ..message });
    assert_eq!(header(&request, "ce-partitionkey").unwrap(), "%C3%A9%20%22%25");
    assert_eq!(
        header(&request, "ce-headers").unwrap().replace("%22", "'"),
        "{'a':['1','2'],'authorization':'x'}"
    );
    assert_eq!(header(&request, "authorization"), None);

    let event =
        in_batch(Message { key: Some(b"\r\n".into()), payload: Some(vec![0xff]), ..testing::message("") });
    assert_eq!(
        [&event["partitionkey"], &event["keyencoding"], &event["data_base64"]],
        ["DQo=", "base64", "/w=="]
    );
}

#[test]
fn a_tombstone_is_told_from_an_empty_payload() {
    let tombstone = sent(false, Message { payload: None, ..testing::message("") });
    assert_eq!(
        (header(&tombstone, "ce-tombstone").as_deref(), header(&tombstone, "content-type")),
        (Some("true"), None)
    );
    assert_eq!(header(&sent(false, testing::message("")), "ce-tombstone"), None);
}

#[test]
fn an_event_keeps_its_attributes_from_either_mode_to_either_mode() {
    let attributes = [
        ("ce_specversion", "1.0"),
        ("ce_id", "7"),
        ("ce_source", "/shop"),
        ("ce_type", "paid"),
        ("ce_topic", "own"),
    ];
    let structured =
        r#"{"specversion":"1.0","id":"7","source":"/shop","type":"paid","topic":"own","data":{"n":1.10}}"#;
    for message in [with_headers(r#"{"n":1.10}"#, &attributes), testing::message(structured)] {
        let request = sent(false, message.clone());
        let kept = ["ce-id", "ce-source", "ce-type", "ce-topic", "ce-attempt"]
            .map(|name| header(&request, name).unwrap());
        assert_eq!(
            (kept, &*request.body),
            (["7", "/shop", "paid", "own", "1"].map(String::from), &br#"{"n":1.10}"#[..])
        );
        let event = in_batch(message);
        assert_eq!(
            (&event["id"], &event["data"], event.get("headers")),
            (&json!("7"), &json!({ "n": 1.1 }), None)
        );
    }
    let lookalike = r#"{"specversion":"1.0","id":"7"}"#;
    assert_eq!(sent(false, testing::message(lookalike)).body, lookalike.as_bytes());
}

#[test]
fn an_event_with_large_headers_goes_in_structured_mode() {
    let request = sent(false, with_headers("{}", &[("stack", &"x".repeat(10_000))]));
    assert_eq!(header(&request, "content-type").unwrap(), "application/cloudevents+json");
    assert_eq!(serde_json::from_slice::<Value>(&request.body).unwrap()["data"], json!({}));
}

#[test]
fn each_event_of_a_batch_gets_its_own_outcome_and_a_wrong_list_finishes_none() {
    let messages = ["1", "2", "3"].map(testing::message);
    for (status, body, expected) in [
        (200, "thanks", "..."),
        (207, r#"[{"status":200},{"status":422,"reason":"no"},{"status":500}]"#, ".xr"),
        (200, r#"[{"status":503},{"status":204},{"status":201}]"#, "u.."),
        (207, r#"[{"status":200}]"#, "uuu"),
        (207, r#"[{"status":200,"id":"other"},{"status":200},{"status":200}]"#, "uuu"),
        (207, "", "uuu"),
        (503, "", "uuu"),
    ] {
        testing::http::on_request(move |_| Ok(response(status, body)));
        assert_eq!(kinds(&run(true, &messages)), expected, "{status} {body}");
    }
}

#[test]
fn a_batch_that_is_refused_whole_is_halved_until_the_bad_event_stands_alone() {
    testing::http::on_request(|request| {
        Ok(response(if String::from_utf8_lossy(&request.body).contains("poison") { 400 } else { 204 }, ""))
    });
    assert_eq!(kinds(&run(true, &["1", "2", "poison", "4", "5"].map(testing::message))), "..x..");
}

#[test]
fn a_service_that_refuses_everything_gets_few_requests_and_most_events_no_blame() {
    testing::http::on_request(|_| Ok(response(404, "")));
    let outcomes = run(true, &Vec::from_iter((0..100).map(|number| testing::message(number.to_string()))));
    assert_eq!(outcomes.iter().filter(|it| matches!(it, Outcome::Unavailable(_))).count(), 92);
    assert!(testing::http::requests().len() < 25);
}
