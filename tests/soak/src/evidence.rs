//! What arrived, as the receiver, the shop's database and the broker tell it.

use anyhow::Result;
use serde_json::Value;

use crate::{
    checker::Evidence,
    stage::{Pipeline, RECEIPTS, Stage},
};

/// `payments` updates an account. Here that appends to `effects`, in the same transaction.
pub const SCHEMA: &str = "
    CREATE TABLE effects (turn BIGSERIAL, account BIGINT NOT NULL);
    CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT NOT NULL);
    INSERT INTO accounts SELECT id, 0 FROM generate_series(0, 600000) AS id;
    CREATE RULE noted AS ON UPDATE TO accounts DO ALSO INSERT INTO effects (account) VALUES (OLD.id)";

pub fn gather(stage: &Stage, pipeline: Pipeline) -> Result<Evidence> {
    let name = pipeline.name();
    let numbers = |topic: &str| stage.kafka.read(topic).iter().map(|it| number_in(&it.text())).collect();
    let (offered, dead_letters) = (numbers(name), numbers(&format!("{name}.dlq")));
    if pipeline == Pipeline::Payments {
        let effects = stage.shop.lock().sql("SELECT account FROM effects ORDER BY turn")?;
        let effects = effects.lines().map(str::parse).collect::<Result<_, _>>()?;
        return Ok(Evidence { offered, effects, dead_letters, receipts: Some(numbers(RECEIPTS)) });
    }
    let accepted = stage.receiver.accepted().into_iter().filter(|it| it.path[1..].starts_with(name));
    let effects = accepted.map(|it| number_in(&it.body)).collect();
    Ok(Evidence { offered, effects, dead_letters, receipts: None })
}

pub fn number_in(payload: &str) -> u32 {
    field(payload, "account").as_u64().unwrap_or_else(|| panic!("nobody sent {payload:?}")) as u32
}

pub fn is_marked_as_poison(payload: &str) -> bool {
    field(payload, "amount").is_null()
}

fn field(payload: &str, name: &str) -> Value {
    serde_json::from_str::<Value>(payload).unwrap_or_default()[name].clone()
}
