//! Bytes differ between toolchains, so the carried component is compared with a fresh build by what it does.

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
use weir_core::{Delivery, Message, MessageId, Outcome, Priority, Record};
use weir_sandbox::{Grants, Handler, Http, HttpGrant, LoadError, PluginOptions, Sandbox};

const PREBUILT: &[u8] = include_bytes!("../../assets/webhook.wasm");
const STALE: &str = "the demo's webhook.wasm is stale; run `cargo xtask plugins --refresh-demo`";
/// Each payload is the status with which it is answered.
const STATUSES: [u16; 12] = [200, 204, 400, 401, 403, 404, 408, 422, 429, 500, 502, 503];

type Requests = Arc<Mutex<Vec<(HeaderMap, Bytes)>>>;

fn fresh() -> Vec<u8> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/plugins/webhook.wasm");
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

async fn load(component: &[u8], url: &str, settings: Value) -> Result<Handler, LoadError> {
    let grant =
        HttpGrant { url: url.parse().unwrap(), headers: Vec::new(), ca_pem: None, identity_pem: None };
    let options = PluginOptions {
        pipeline: "orders".into(),
        settings,
        timeout: Duration::from_secs(30),
        memory_bytes: 64 << 20,
        max_instances: 1,
        grants: Grants { http: Some(Arc::new(Http::new(vec![grant], 1 << 20)?)), ..Grants::default() },
    };
    let sandbox = Sandbox::new(None)?;
    Handler::load(&sandbox, &sandbox.compile(component.into()).await?, options).await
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
    Delivery { message: Arc::new(message), attempt: 1, runs_apart: false }
}

#[tokio::test]
async fn the_prebuilt_webhook_sends_and_answers_what_a_fresh_build_does() {
    let requests = Requests::default();
    let url = serve(Arc::clone(&requests)).await;
    let payloads = STATUSES.map(|status| Some(status.to_string().into_bytes()));
    let payloads = payloads.into_iter().chain([None, Some(vec![0xff, 0])]);
    let batch: Vec<_> = payloads.enumerate().map(|(number, payload)| delivery(number, payload)).collect();

    for settings in [json!({ "url": url }), json!({ "url": url, "content_type": "text/plain" })] {
        let behaviour = async |component: &[u8]| {
            let handler = load(component, &url, settings.clone()).await.expect(STALE);
            let outcomes = handler.call(&batch, None).await.unwrap().outcomes;
            (outcomes, std::mem::take(&mut *requests.lock()))
        };
        let (outcomes, sent) = behaviour(&fresh()).await;
        assert!(matches!(outcomes[..3], [Outcome::Done(_), Outcome::Done(_), Outcome::Reject { .. }]));
        assert_eq!(sent.len(), batch.len());
        assert_eq!(behaviour(PREBUILT).await, (outcomes, sent), "{STALE}");
    }
}

#[tokio::test]
async fn the_prebuilt_webhook_refuses_the_settings_that_a_fresh_build_does() {
    let url = serve(Requests::default()).await;
    for settings in [json!({}), json!({ "url": "nowhere" }), json!({ "url": url, "content_type": 1 })] {
        let refusal = async |component: &[u8]| {
            load(component, &url, settings.clone()).await.err().map(|error| error.to_string())
        };
        let expected = refusal(&fresh()).await;
        assert!(expected.is_some(), "{settings}");
        assert_eq!(refusal(PREBUILT).await, expected, "{STALE}");
    }
}
