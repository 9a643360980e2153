//! Lets a request in by its bearer token, that token's role and its quota, having seen only its head.

use std::time::Instant;

use axum::{
    extract::{RawPathParams, Request, State, rejection::RawPathParamsRejection},
    http::{Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use weir_api::Access;

use super::{Shared, error::ApiError, quota};

pub async fn guard(
    State(api): Shared,
    path: Result<RawPathParams, RawPathParamsRejection>,
    mut request: Request,
    next: Next,
) -> Response {
    let Some(token) = bearer(&request) else {
        return unauthorized("no token was sent; add the header `Authorization: Bearer TOKEN`");
    };
    let Some(holder) = api.tokens.lock().holder(token) else {
        return unauthorized(
            "this host does not know the token; use its admin.token, or the one in its data_dir",
        );
    };
    let only_reads = matches!(*request.method(), Method::GET | Method::HEAD);
    // A route that changes something and has no pipeline in its path checks that itself.
    let pipeline = path.iter().flatten().find(|(name, _)| *name == "pipeline").map(|(_, value)| value);
    if let Some(refusal) = holder.may_change(pipeline).err().filter(|_| !only_reads) {
        return refusal.into_response();
    }
    let quota = match (holder.access(None), only_reads) {
        (Access::Read, _) => &api.quotas.read_token,
        (Access::Change, true) => &api.quotas.reads,
        (Access::Change, false) => &api.quotas.changes,
    };
    if let Err(wait) = quota.take(Instant::now()) {
        return ([(header::RETRY_AFTER, wait.as_secs() + 1)], quota::refusal()).into_response();
    }
    request.extensions_mut().insert(holder);
    next.run(request).await
}

fn bearer(request: &Request) -> Option<&str> {
    let (scheme, token) = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn unauthorized(problem: &str) -> Response {
    ([(header::WWW_AUTHENTICATE, "Bearer")], ApiError::new(StatusCode::UNAUTHORIZED, problem)).into_response()
}
