//! OTLP's HTTP requests, on the host's runtime whichever thread asks for them.

use std::{error::Error, iter};

use bytes::Bytes;
use http::{Request, Response};
use opentelemetry_http::{HttpClient, HttpError};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::EXPORT_TARGET;

/// An answer says at most which items were refused.
const MAX_ANSWER_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub struct Client {
    client: reqwest::Client,
    runtime: Handle,
}

impl Client {
    pub fn new(client: reqwest::Client) -> Self {
        Self { client, runtime: Handle::current() }
    }
}

#[async_trait::async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let task = AbortOnDropHandle::new(self.runtime.spawn(exchange(self.client.clone(), request)));
        task.await?.map_err(|error| {
            // The exporter reports only "network error".
            let error = error.without_url();
            let cause = iter::successors(error.source(), |&cause| cause.source()).last().unwrap_or(&error);
            warn!(target: EXPORT_TARGET, %cause, "cannot reach the OpenTelemetry collector");
            error.into()
        })
    }
}

async fn exchange(client: reqwest::Client, request: Request<Bytes>) -> reqwest::Result<Response<Bytes>> {
    let mut answer = client.execute(request.try_into()?).await?;
    let mut body = Vec::new();
    while body.len() < MAX_ANSWER_BYTES
        && let Some(chunk) = answer.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    let mut response = Response::new(body.into());
    *response.status_mut() = answer.status();
    *response.headers_mut() = answer.headers().clone();
    Ok(response)
}
