//! Lets a request in by its bearer token and that token's quota, having seen only its head.

use std::time::Instant;

use axum::{
    extract::{Request, State},
    http::{Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use weir_api::Access;

use super::{Shared, error::ApiError, quota};

pub async fn guard(State(api): Shared, mut request: Request, next: Next) -> Response {
    let Some(token) = bearer(&request) else {
        return unauthorized("no token was sent; add the header `Authorization: Bearer TOKEN`");
    };
    let Some(access) = api.tokens.lock().access(token) else {
        return unauthorized(
            "this host does not know the token; use its admin.token, or the one in its data_dir",
        );
    };
    let only_reads = matches!(*request.method(), Method::GET | Method::HEAD);
    let quota = match (access, only_reads) {
        (Access::Read, false) => {
            return ApiError::new(StatusCode::FORBIDDEN, Access::READ_ONLY).into_response();
        }
        (Access::Read, true) => &api.quotas.read_token,
        (Access::Change, true) => &api.quotas.reads,
        (Access::Change, false) => &api.quotas.changes,
    };
    if let Err(wait) = quota.take(Instant::now()) {
        return ([(header::RETRY_AFTER, wait.as_secs() + 1)], quota::refusal()).into_response();
    }
    request.extensions_mut().insert(access);
    next.run(request).await
}

pub fn may_see_contents(access: Access) -> Result<(), ApiError> {
    let problem = "this token is read-only, and sees no key or payload; use admin.token";
    if access == Access::Change { Ok(()) } else { Err(ApiError::new(StatusCode::FORBIDDEN, problem)) }
}

fn bearer(request: &Request) -> Option<&str> {
    let (scheme, token) = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn unauthorized(problem: &str) -> Response {
    ([(header::WWW_AUTHENTICATE, "Bearer")], ApiError::new(StatusCode::UNAUTHORIZED, problem)).into_response()
}
