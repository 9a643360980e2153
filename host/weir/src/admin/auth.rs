//! Lets a request in by its bearer token, having seen only its head.

use axum::{
    extract::{Request, State},
    http::{Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{Shared, bodies::Access, error::ApiError};

pub async fn guard(State(api): Shared, mut request: Request, next: Next) -> Response {
    let Some(token) = bearer(&request) else {
        return unauthorized("no token was sent; add the header `Authorization: Bearer TOKEN`");
    };
    match api.tokens.access(token) {
        None => {
            unauthorized("this host does not know the token; use its admin.token, or the one in its data_dir")
        }
        Some(Access::Read) if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            ApiError::new(StatusCode::FORBIDDEN, Access::READ_ONLY).into_response()
        }
        Some(access) => {
            request.extensions_mut().insert(access);
            next.run(request).await
        }
    }
}

fn bearer(request: &Request) -> Option<&str> {
    let (scheme, token) = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn unauthorized(problem: &str) -> Response {
    ([(header::WWW_AUTHENTICATE, "Bearer")], ApiError::new(StatusCode::UNAUTHORIZED, problem)).into_response()
}
