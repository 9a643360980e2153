//! Avro through `validate`, beside a bare loop that decodes it with Apache's library.

use std::{hint::black_box, sync::LazyLock};

use anyhow::{Context, Result};
use apache_avro::{Schema, reader::datum::GenericDatumReader, writer::datum::GenericDatumWriter};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_services::registry;
use weir_test_support::Record;

use crate::{
    contender::Contender,
    orders,
    race::{Entrant, race},
    report::Figure,
    stage::{PARTITIONS, Stage},
};

const BACKLOG: u64 = 3_000_000;
const FRAME_BYTES: usize = 5;

static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let record = |name: &str, fields: &[(&str, Value)]| {
        let fields = Vec::from_iter(fields.iter().map(|(name, kind)| json!({ "name": name, "type": kind })));
        json!({ "type": "record", "name": name, "fields": fields })
    };
    let item = record("Item", &[("sku", json!("string")), ("quantity", json!("long"))]);
    let texts = ["id", "customer", "currency"].map(|name| (name, json!("string")));
    let others = [("amount", json!("long")), ("items", json!({ "type": "array", "items": item }))];
    record("Order", &[&texts[..], &others].concat())
});

#[derive(Serialize, Deserialize)]
struct Order {
    id: String,
    customer: String,
    currency: String,
    amount: i64,
    items: Vec<Item>,
}

#[derive(Serialize, Deserialize)]
struct Item {
    sku: String,
    quantity: i64,
}

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    let has_started_it = registry::up()?;
    let figures = measure(stage);
    if has_started_it {
        registry::down()?;
    }
    figures
}

fn measure(stage: &Stage) -> Result<Vec<Figure>> {
    let (schema, id) = (Schema::parse(SCHEMA.clone())?, register(&stage.kafka.name("orders-value"))?);
    let writer = GenericDatumWriter::builder(&schema).build()?;
    let topic = &stage.fill("avro", PARTITIONS, stage.scaled(BACKLOG), |number| {
        let record = orders::order(number);
        let order: Order = serde_json::from_slice(&record.payload.unwrap_or_default()).expect("an order");
        let mut payload = [&[0][..], &id.to_be_bytes()].concat();
        writer.write_ser(&mut payload, &order).expect("it fits");
        Record { payload: Some(payload), ..record }
    });
    let with_registry = vec![("WEIR_SCHEMA_REGISTRY__URL", registry::url(registry::PORT))];
    let entrant = |name, contender| Entrant { name, contender, topic, backlog: BACKLOG };
    let [bare, weir] = race(
        stage,
        [
            entrant("bare loop", Contender::BareAvro),
            entrant("Weir", Contender::Weir(json!({}), with_registry)),
        ],
    )?;
    let figures =
        [weir.pace_over(&bare).at_least(0.6)].into_iter().chain(bare.figures()).chain(weir.figures());
    Ok(figures.chain(weir.stages()).collect())
}

#[tokio::main(flavor = "current_thread")]
async fn register(subject: &str) -> Result<u32> {
    let url = format!("{}/subjects/{subject}/versions", registry::url(registry::PORT));
    let request = reqwest::Client::builder()
        .no_proxy()
        .build()?
        .post(url)
        .json(&json!({ "schema": SCHEMA.to_string() }));
    let answer: Value = request.send().await?.error_for_status()?.json().await?;
    Ok(answer["id"].as_u64().context("the registry gave no id")?.try_into()?)
}

/// The loop knows its schema, and reads straight into a struct, which is the library's fastest way.
pub fn consume(from: &crate::bare_loop::Subscription) -> Result<()> {
    let schema = Schema::parse(SCHEMA.clone())?;
    let reader = GenericDatumReader::builder(&schema).build()?;
    crate::bare_loop::consume(from, |payload| {
        black_box(
            reader.read_deser::<Order>(&mut payload.get(FRAME_BYTES..).context("a record has no frame")?)?,
        );
        Ok(())
    })
}
