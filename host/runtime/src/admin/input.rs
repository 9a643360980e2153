//! Reads the parts of a request within their limits, and refuses with an [`ApiError`].

use std::time::Duration;

use axum::{
    body::Body,
    extract::{self, FromRequest, FromRequestParts, Request},
    http::{StatusCode, request::Parts},
};
use bytesize::ByteSize;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use weir_api::{Caller, Intent};

use super::{error::ApiError, holder::Holder};

pub const MAX_NAME_BYTES: usize = 256;
pub const MAX_TEXT_BYTES: usize = 1024;
const MAX_JSON_BYTES: usize = 64 << 10;
const JSON_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Path<T>(pub T);
pub struct Query<T>(pub T);
/// Read whatever the content type says. An empty body is an empty object.
pub struct JsonBody<T>(pub T);

/// The pipeline in the path, and who asks to change it.
pub struct Order {
    pub pipeline: String,
    pub intent: Intent,
}

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        Ok(Self(extract::Path::from_request_parts(parts, state).await?.0))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Ok(Self(extract::Query::try_from_uri(&parts.uri)?.0))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let bytes = body(request.into_body(), "the body", MAX_JSON_BYTES, JSON_TIMEOUT).await?;
        let json = if bytes.is_empty() { b"{}".as_slice() } else { &bytes };
        let wrong = |error| ApiError::bad(format!("the body is not the JSON that this route takes: {error}"));
        serde_json::from_slice(json).map(Self).map_err(wrong)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Order {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let Path(pipeline) = Path::from_request_parts(parts, state).await?;
        let Query(Caller { by, reason }) = Query::from_request_parts(parts, state).await?;
        let holder = parts.extensions.get().ok_or_else(|| ApiError::bad("this route takes no orders"))?;
        Self::new(pipeline, holder, by, reason)
    }
}

impl Order {
    pub fn new(
        pipeline: String,
        holder: &Holder,
        by: String,
        reason: Option<String>,
    ) -> Result<Self, ApiError> {
        within("the pipeline's name", &pipeline, MAX_NAME_BYTES)?;
        within("`by`", &by, MAX_NAME_BYTES)?;
        within("`reason`", reason.as_deref().unwrap_or_default(), MAX_TEXT_BYTES)?;
        if by.trim().is_empty() {
            return Err(ApiError::bad("`by` is empty; say who asks, for the journal"));
        }
        let reason = reason.filter(|reason| !reason.trim().is_empty());
        Ok(Self { pipeline, intent: Intent { by: holder.sign(by), reason } })
    }
}

/// Checks a text that may be stored. PostgreSQL takes no NUL.
pub fn within(what: &str, text: &str, max_bytes: usize) -> Result<(), ApiError> {
    match text.len() {
        bytes if bytes > max_bytes => {
            Err(ApiError::bad(format!("{what} has {bytes} bytes, and may have {max_bytes}; shorten it")))
        }
        _ if text.contains('\0') => Err(ApiError::bad(format!("{what} holds a NUL character; remove it"))),
        _ => Ok(()),
    }
}

/// A body that announces too great a length is refused unread.
pub async fn body(body: Body, what: &str, max_bytes: usize, timeout: Duration) -> Result<Vec<u8>, ApiError> {
    let too_large = || {
        let problem = format!("{what} is larger than the limit of {}", ByteSize(max_bytes as u64));
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, problem)
    };
    let mut chunks = body.into_data_stream();
    let announced = axum::body::HttpBody::size_hint(&chunks).lower();
    if announced > max_bytes as u64 {
        return Err(too_large());
    }
    let read = async {
        let mut bytes = Vec::with_capacity(announced as usize);
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| ApiError::bad(format!("{what} broke off: {error}")))?;
            if bytes.len() + chunk.len() > max_bytes {
                return Err(too_large());
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    };
    tokio::time::timeout(timeout, read).await.map_err(|_| {
        let problem = format!("{what} did not arrive within {} s; send it again", timeout.as_secs());
        ApiError::new(StatusCode::REQUEST_TIMEOUT, problem)
    })?
}
