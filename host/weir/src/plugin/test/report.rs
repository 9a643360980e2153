//! Prints each message's answer as it comes, then the sum.

use std::{collections::BTreeMap, io, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use weir_core::{Effect, Publish, text::printable};

use super::{
    answer::{Answer, Kind},
    bytes::Bytes,
    messages::Sample,
};
use crate::terminal::{say, say_json};

const SHOWN_BYTES: usize = 200;

pub struct Report {
    json: bool,
    loading: Duration,
    outcomes: BTreeMap<Kind, usize>,
    expected: usize,
    failed: usize,
    computing: Vec<Duration>,
    waiting: Duration,
}

impl Report {
    pub fn new(json: bool, loading: Duration) -> Self {
        let (outcomes, computing) = Default::default();
        Self { json, loading, outcomes, expected: 0, failed: 0, computing, waiting: Duration::ZERO }
    }

    pub fn add(&mut self, sample: &Sample, answer: &Answer) -> io::Result<()> {
        let miss = match &sample.expect {
            _ if answer.unanswered.is_some() => answer.unanswered.clone(),
            Some(expect) => expect.miss(answer),
            // The Python and JavaScript SDKs answer an exception with a retry.
            None if answer.kind == Kind::Retry => Some("no retry".to_owned()),
            None => (answer.kind == Kind::Fault).then(|| "no fault".to_owned()),
        };
        *self.outcomes.entry(answer.kind).or_default() += 1;
        self.expected += usize::from(sample.expect.is_some());
        self.failed += usize::from(miss.is_some());
        if let Some(cost) = answer.cost {
            self.computing.push(cost.computing);
            self.waiting += cost.waiting;
        }
        if self.json { say_json(&as_json(sample, answer, miss)) } else { say_text(sample, answer, miss) }
    }

    /// Returns how many messages failed.
    pub fn finish(mut self) -> io::Result<usize> {
        self.computing.sort_unstable();
        let median = self.computing.get(self.computing.len() / 2).copied().unwrap_or_default();
        let most = self.computing.last().copied().unwrap_or_default();
        let Self { loading, outcomes, expected, failed, waiting, .. } = self;
        let messages: usize = outcomes.values().sum();
        if self.json {
            say_json(&json!({
                "messages": messages,
                "outcomes": outcomes,
                "expectations": expected,
                "failed": failed,
                "loading_us": micros(loading),
                "median_computing_us": micros(median),
                "max_computing_us": micros(most),
                "waiting_us": micros(waiting),
            }))?;
            return Ok(failed);
        }
        let counts: Vec<_> = outcomes.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        say("")?;
        say(format!("outcomes  {}", counts.join(", ")))?;
        say(format!("checked   {expected} of {messages} against an expectation; {failed} failed"))?;
        say(format!("loading   {loading:.1?}"))?;
        say(format!("computing {median:.1?} for the median message, {most:.1?} at most"))?;
        if !waiting.is_zero() {
            say(format!("waiting   {waiting:.1?} in all, for HTTP and SQL"))?;
        }
        Ok(failed)
    }
}

fn say_text(sample: &Sample, answer: &Answer, miss: Option<String>) -> io::Result<()> {
    let mark = if miss.is_some() {
        "FAIL"
    } else if sample.expect.is_some() {
        "ok"
    } else {
        ""
    };
    let place = format!("{}:{}", sample.file, sample.line);
    let cost = answer.cost.map(|cost| format!("{:.1?}", cost.computing + cost.waiting)).unwrap_or_default();
    let name = sample.name.as_deref().unwrap_or_default();
    let width = sample.file.len() + 4;
    say(format!("{mark:5}{place:width$} {:11} {cost:>8}  {name}", answer.kind).trim_end())?;

    let detail = |label: &str, text: &str| say(format!("{:7}{label}: {text}", ""));
    if let Some(reason) = &answer.reason {
        detail("reason", reason)?;
    }
    if let Some(class) = answer.class.as_ref().filter(|_| answer.class != answer.reason) {
        detail("class", class)?;
    }
    if let Some(after) = answer.after {
        detail("after", &format!("{after:?}"))?;
    }
    if answer.payload.is_some() {
        detail("payload", &shown(&answer.payload))?;
    }
    for request in answer.requests.as_deref().unwrap_or_default() {
        let body = request.body.clone().filter(|body| !body.is_empty()).map(Into::into);
        detail("request", &format!("{request}, body {}", shown(&body)))?;
    }
    for Publish { topic, key, payload, .. } in &answer.published {
        detail("published", &format!("to {topic}, key {}, payload {}", shown(key), shown(payload)))?;
    }
    miss.map_or(Ok(()), |miss| detail("expected", &miss))
}

fn shown(bytes: &Option<Bytes>) -> String {
    match bytes {
        None => "(none)".to_owned(),
        Some(bytes) if bytes.len() <= SHOWN_BYTES => printable(bytes),
        Some(bytes) => format!("{}… ({} bytes)", printable(&bytes[..SHOWN_BYTES]), bytes.len()),
    }
}

fn as_json(sample: &Sample, answer: &Answer, miss: Option<String>) -> Value {
    let mut object = json!({
        "file": sample.file,
        "line": sample.line,
        "name": sample.name,
        "id": sample.delivery.message.id.to_string(),
        "outcome": answer.kind,
        "reason": answer.reason,
        "class": answer.class,
        "after_ms": answer.after.map(|after| micros(after) / 1000),
        "published": answer.published.iter().map(record_json).collect::<Value>(),
        "requests": answer.requests.as_deref().unwrap_or_default().iter().map(request_json).collect::<Value>(),
        "computing_us": answer.cost.map(|cost| micros(cost.computing)),
        "waiting_us": answer.cost.map(|cost| micros(cost.waiting)),
        "passed": miss.is_none(),
        "expected": miss,
    });
    put_bytes(&mut object, "payload", &answer.payload);
    object
}

/// In the form of a message file's line, so that it can be the next plugin's input.
fn record_json(record: &Publish) -> Value {
    let parts = record.headers.iter().flat_map(|header| [Some(&header.name), header.value.as_ref()]);
    let headers: Vec<_> = parts.map(|part| part.map(|bytes| String::from_utf8_lossy(bytes))).collect();
    let mut object = json!({ "topic": record.topic, "headers": headers });
    put_bytes(&mut object, "key", &record.key);
    put_bytes(&mut object, "payload", &record.payload);
    object
}

/// Without its query and headers, which may hold a secret setting.
fn request_json(request: &Effect) -> Value {
    let (method, url) = request.target.split_once(' ').unwrap_or_default();
    let mut object = json!({ "method": method, "url": url });
    put_bytes(&mut object, "body", &request.body.clone().map(Into::into));
    object
}

fn put_bytes(object: &mut Value, field: &str, bytes: &Option<Bytes>) {
    let Some(bytes) = bytes else { return };
    match str::from_utf8(bytes) {
        Ok(text) => object[field] = text.into(),
        Err(_) => object[format!("{field}_base64")] = STANDARD.encode(bytes).into(),
    }
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}
