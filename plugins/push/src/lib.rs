//! Posts messages to `settings.url` as CloudEvents 1.0: each in binary mode, or under `batch` together.

mod answer;
mod event;
mod formats;
#[cfg(test)]
mod tests;

use serde::Deserialize;
use weir_sdk::{Message, Outcome, http};

use self::event::Event;

/// Servers commonly refuse a request whose headers pass 8 KiB. A larger event goes in structured mode.
const MAX_HEADER_BYTES: usize = 6000;
/// The host refuses more than 100, and adds some of its own.
const MAX_HEADERS: usize = 80;
/// After this many, with none taken, more halving would only add to the service's load.
const MOST_REFUSED_ALONE: usize = 8;

#[derive(Deserialize)]
struct Settings {
    url: http::Url,
    r#type: Option<String>,
    source: Option<String>,
    content_type: Option<String>,
    /// For `builtin:push`, the host sets it if the pipeline has `batch`.
    #[serde(default)]
    batch: bool,
}

async fn deliver(settings: &Settings, messages: &[Message]) -> Vec<Outcome> {
    let events = Vec::from_iter(messages.iter().map(|message| Event::of(message, settings)));
    if settings.batch {
        return post_batch(settings, &events).await;
    }
    let mut outcomes = Vec::with_capacity(events.len());
    for (event, message) in events.iter().zip(messages) {
        let request = single(settings, event).header("idempotency-key", message.id.to_string());
        outcomes.push(request.send_async().await.map_or_else(|error| error.outcome(), |it| it.outcome()));
    }
    outcomes
}

fn single(settings: &Settings, event: &Event) -> http::Request {
    let (request, headers) = (http::post(settings.url.as_str()), formats::binary_headers(event));
    let bytes: usize = headers.iter().map(|it| it.name.len() + it.value.as_ref().map_or(0, Vec::len)).sum();
    if bytes <= MAX_HEADER_BYTES && headers.len() <= MAX_HEADERS {
        return http::Request { headers, ..request }.body(event.data.bytes());
    }
    let mut json = Vec::new();
    formats::write_json(event, &mut json);
    request.header("content-type", "application/cloudevents+json").body(json)
}

/// A batch that is refused as a whole is sent again in halves, so that one bad event costs the others nothing.
/// The later half goes first, since events that have failed before are at the front.
async fn post_batch(settings: &Settings, events: &[Event<'_>]) -> Vec<Outcome> {
    let (mut backwards, mut parts) = (Vec::with_capacity(events.len()), vec![events]);
    let mut takes_some = false;
    while let Some(part) = parts.pop() {
        let request =
            http::post(settings.url.as_str()).header("content-type", "application/cloudevents-batch+json");
        let for_all = match request.body(formats::batch(part)).send_async().await {
            Ok(response) if answer::may_blame_one(&response) && part.len() > 1 => {
                parts.extend(<[_; 2]>::from(part.split_at(part.len() / 2)));
                continue;
            }
            Ok(response) => {
                takes_some |= !answer::may_blame_one(&response);
                if let Some(each) = answer::for_each(&response, part) {
                    backwards.extend(each.into_iter().rev());
                    continue;
                }
                response.outcome()
            }
            Err(error) => error.outcome(),
        };
        // If the service is down, the parts that are left would fare no better.
        let is_down = matches!(for_all, Outcome::Unavailable(_));
        backwards.resize(if is_down { events.len() } else { backwards.len() + part.len() }, for_all);
        if !takes_some && backwards.len() >= MOST_REFUSED_ALONE {
            backwards
                .resize(events.len(), Outcome::unavailable("the service refuses one event after another"));
        }
        parts.retain(|_| backwards.len() < events.len());
    }
    backwards.reverse();
    backwards
}

weir_sdk::async_bulk_handler!(deliver, settings = Settings);
