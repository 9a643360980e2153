//! Bytes differ between toolchains, so a carried component is compared with a fresh build by what it does.

use std::{fs, path::Path, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use weir_config::plugin::Builtin;
use weir_core::{Delivery, Message, MessageId, Priority, Record};
use weir_runtime::plugins::builtin::bytes;
use weir_sandbox::{Compiled, Grants, Handler, Http, HttpGrant, LoadError, PluginOptions, Sandbox};

pub const STALE: &str = "is stale; run `cargo xtask plugins --refresh-builtins`";
/// Each payload is the status with which it is answered.
const STATUSES: [u16; 12] = [200, 204, 400, 401, 403, 404, 408, 422, 429, 500, 502, 503];

type Requests = Arc<Mutex<Vec<(HeaderMap, Bytes)>>>;

pub fn fresh(builtin: Builtin) -> Vec<u8> {
    let file = builtin.to_string().replace("builtin:", "../../target/plugins/") + ".wasm";
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    fs::read(path).expect("a fresh build: run `cargo xtask plugins`")
}

async fn serve(requests: Requests) -> String {
    let answer = async move |headers: HeaderMap, body: Bytes| {
        let status = StatusCode::from_bytes(&body).unwrap_or(StatusCode::OK);
        requests.lock().push((headers, body));
        (status, [("retry-after", "7")], "the service's words")
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(answer))).into_future());
    url
}

async fn load(
    sandbox: &Sandbox,
    component: &Compiled,
    url: &str,
    settings: Value,
) -> Result<Handler, LoadError> {
    let grant = HttpGrant::new(url.parse().unwrap());
    let options = PluginOptions {
        pipeline: "orders".into(),
        settings,
        timeout: Duration::from_secs(30),
        memory_bytes: 64 << 20,
        max_instances: 1,
        grants: Grants { http: Some(Arc::new(Http::new(vec![grant], 1 << 20)?)), ..Grants::default() },
    };
    Handler::load(sandbox, component, options).await
}

fn delivery(number: usize, payload: Option<Vec<u8>>) -> Delivery {
    let message = Message {
        id: MessageId(uuid::Uuid::from_u128(number as u128)),
        topic: "orders".into(),
        position: None,
        timestamp_ms: 0,
        priority: Priority::Critical,
        lacks_id: false,
        forced: None,
        record: Record { payload: payload.map(Into::into), ..Record::default() },
    };
    Delivery::new(Arc::new(message), 1)
}

#[tokio::test]
async fn each_built_in_handler_sends_and_answers_what_a_fresh_build_does() {
    let requests = Requests::default();
    let url = serve(Arc::clone(&requests)).await;
    let payloads = STATUSES.map(|status| Some(status.to_string().into_bytes()));
    let event = br#"{"specversion":"1.0","id":"7","source":"/","type":"t","data":{"photo":1},"photo":2}"#;
    let payloads = payloads.into_iter().chain([None, Some(vec![0xff, 0]), Some(event.into())]);
    let batch: Vec<_> = payloads.enumerate().map(|(number, payload)| delivery(number, payload)).collect();
    let changed =
        json!({ "url": url, "content_type": "text/plain", "batch": true, "degraded_strip": ["photo"] });
    let refused = [json!({}), json!({ "url": "nowhere" }), json!({ "url": url, "content_type": 1 })];

    for builtin in [Builtin::Push, Builtin::Webhook, Builtin::Lite] {
        let sandbox = Sandbox::new(None).unwrap();
        let carried = sandbox.compile(bytes(builtin).into()).await.unwrap();
        let fresh = sandbox.compile(fresh(builtin).into()).await.unwrap();
        let behaviour = async |component, settings: &Value| {
            let handler =
                load(&sandbox, component, &url, settings.clone()).await.map_err(|error| error.to_string())?;
            let outcomes = handler.call(&batch, None).await.unwrap().outcomes;
            Ok::<_, String>((outcomes, std::mem::take(&mut *requests.lock())))
        };
        for settings in [json!({ "url": url }), changed.clone()].iter().chain(&refused) {
            let expected = behaviour(&fresh, settings).await;
            assert_eq!(
                expected.as_ref().is_ok_and(|(_, sent)| !sent.is_empty()),
                !refused.contains(settings)
            );
            assert_eq!(behaviour(&carried, settings).await, expected, "{builtin} {STALE}");
        }
    }
}
