//! The routes under `/v1`, and their description, which is made from the same list.

use std::sync::Arc;

use axum::{Json, Router, routing::get};
use utoipa::{
    OpenApi,
    openapi::{
        self, Content, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_axum::{router::OpenApiRouter, routes};
use weir_api::Refusal;

use super::{
    Api, backlog, commands, dead_letters, doctor, history, jobs, overview, reads, replays, replicas, swap,
};

#[derive(OpenApi)]
#[openapi(
    info(title = "Weir admin API", description = "Any host answers for the whole fleet."),
    components(schemas(Refusal)),
    security(("token" = []))
)]
struct Description;

pub fn described_routes() -> Router<Arc<Api>> {
    let (router, mut description) = OpenApiRouter::with_openapi(Description::openapi())
        .routes(routes!(reads::access))
        .routes(routes!(reads::status))
        .routes(routes!(reads::status_details))
        .routes(routes!(doctor::doctor))
        .routes(routes!(reads::journal))
        .routes(routes!(reads::entry))
        .routes(routes!(reads::ranges))
        .routes(routes!(overview::overview))
        .routes(routes!(history::history))
        .routes(routes!(dead_letters::list_dead_letters))
        .routes(routes!(dead_letters::show_dead_letter))
        .routes(routes!(dead_letters::replay_dead_letters))
        .routes(routes!(swap::swap))
        .routes(routes!(swap::upload_terms))
        .routes(routes!(commands::rollback))
        .routes(routes!(commands::pause))
        .routes(routes!(commands::resume))
        .routes(routes!(commands::mode))
        .routes(routes!(commands::set))
        .routes(routes!(commands::skip))
        .routes(routes!(commands::accept))
        .routes(routes!(backlog::backlog))
        .routes(routes!(backlog::drop_backlog))
        .routes(routes!(replays::kept_ids))
        .routes(routes!(replays::start_replay))
        .routes(routes!(replays::end_replay))
        .routes(routes!(replays::mark_replayed))
        .routes(routes!(jobs::start_job, jobs::list_jobs))
        .routes(routes!(jobs::show_job))
        .routes(routes!(jobs::stop_job))
        .routes(routes!(replicas::replicas))
        .split_for_parts();
    add_common_parts(&mut description);
    let description = Arc::new(description);
    router.route("/v1/openapi.json", get(async move || Json(description)))
}

fn add_common_parts(description: &mut openapi::OpenApi) {
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("token", bearer);
    let refusal = ResponseBuilder::new()
        .description("A refusal, with its cause")
        .content("application/json", Content::new(Some(Ref::from_schema_name("Refusal"))))
        .build();
    let paths = description.paths.paths.values_mut();
    for operation in paths.flat_map(|path| [&mut path.get, &mut path.post, &mut path.put]).flatten() {
        operation.responses.responses.insert("default".to_owned(), refusal.clone().into());
    }
}
