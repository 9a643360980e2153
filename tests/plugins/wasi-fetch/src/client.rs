use std::collections::BTreeMap;

use serde::Deserialize;
use wasip2::http::{
    outgoing_handler,
    types::{ErrorCode, Fields, FutureIncomingResponse, Method, OutgoingBody, OutgoingRequest, Scheme},
};
use weir_sdk::Message;

#[derive(Deserialize)]
struct Order {
    method: String,
    url: String,
    headers: BTreeMap<String, String>,
    /// Of the request, side by side.
    copies: Option<usize>,
    /// Of the word "sent", in the body.
    words: Option<usize>,
    /// Returns at the first answer, and leaves the others running.
    #[serde(default)]
    forget: bool,
    /// How many requests to make first, which the host refuses for their method.
    #[serde(default)]
    squander: usize,
}

/// The status and body of each response, or its error.
pub fn fetch(message: &Message) -> String {
    let order: Order = message.json().expect("a request as JSON");
    for _ in 0..order.squander {
        _ = send("TRACE", &order).and_then(receive);
    }
    let pending: Vec<_> = (0..order.copies.unwrap_or(1)).map(|_| send(&order.method, &order)).collect();
    if order.forget {
        let signals = Vec::from_iter(pending.leak().iter().flatten().map(FutureIncomingResponse::subscribe));
        wasip2::io::poll::poll(&Vec::from_iter(&signals));
        return "forgotten".into();
    }
    let answers =
        pending.into_iter().map(|sent| sent.and_then(receive).unwrap_or_else(|code| format!("{code:?}")));
    answers.collect::<Vec<_>>().join(", ")
}

fn send(method: &str, order: &Order) -> Result<FutureIncomingResponse, ErrorCode> {
    let (scheme, rest) = order.url.split_once("://").expect("a scheme");
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let headers: Vec<_> =
        order.headers.iter().map(|(name, value)| (name.clone(), value.clone().into())).collect();
    let request =
        OutgoingRequest::new(Fields::from_list(&headers).map_err(|_| ErrorCode::HttpRequestDenied)?);
    request.set_method(&Method::Other(method.into())).expect("a method");
    request
        .set_scheme(Some(if scheme == "http" { &Scheme::Http } else { &Scheme::Https }))
        .expect("a scheme");
    request.set_authority(Some(authority)).map_err(|()| ErrorCode::HttpRequestDenied)?;
    request.set_path_with_query(Some(if path.is_empty() { "/" } else { path })).expect("a path");
    let body = request.body().expect("taken once");
    let response = outgoing_handler::handle(request, None)?;
    let stream = body.write().expect("taken once");
    // If the host stops reading, the response says why.
    let text = "sent".repeat(order.words.unwrap_or(1));
    _ = text.as_bytes().chunks(4096).try_for_each(|chunk| stream.blocking_write_and_flush(chunk));
    drop(stream);
    OutgoingBody::finish(body, None).map(|()| response)
}

fn receive(pending: FutureIncomingResponse) -> Result<String, ErrorCode> {
    pending.subscribe().block();
    let response = pending.get().expect("ready").expect("taken once")?;
    let body = response.consume().expect("taken once");
    let (stream, mut bytes) = (body.stream().expect("taken once"), Vec::new());
    while let Ok(chunk) = stream.blocking_read(1024) {
        bytes.extend(chunk);
    }
    Ok(format!("{} {}", response.status(), String::from_utf8_lossy(&bytes)))
}
