//! What arrived, as the receiver, the shop's database and the broker tell it.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{
    checker::Evidence,
    stage::{Pipeline, RECEIPTS, Stage},
};

/// `payments` updates an account. Here that appends to `effects`, in the same transaction.
pub fn schema(accounts: u64) -> String {
    format!(
        "CREATE TABLE effects (turn BIGSERIAL, account BIGINT NOT NULL);
         CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance REAL NOT NULL);
         INSERT INTO accounts SELECT id, 0 FROM generate_series(0, {accounts}) AS id;
         CREATE RULE noted AS ON UPDATE TO accounts DO ALSO INSERT INTO effects (account) VALUES (OLD.id)"
    )
}

pub fn gather(stage: &Stage, pipeline: Pipeline) -> Result<Evidence> {
    let name = pipeline.name();
    let numbers = |topic: &str| -> HashSet<_> {
        stage.kafka.read(topic).iter().map(|it| number_in(&it.text())).collect()
    };
    let (letters, mut not_found) =
        (stage.kafka.read(&format!("{name}.dlq")), stage.downstream.not_found(name));
    // A 404 excuses no letter that has another reason.
    for letter in letters.iter().filter(|letter| !letter.header("weir-reason").contains("HTTP 404")) {
        not_found.remove(&number_in(&letter.text()));
    }
    let dead_letters = letters.iter().map(|letter| number_in(&letter.text())).collect();
    let evidence = Evidence { offered: numbers(name), dead_letters, not_found, ..Evidence::default() };
    if pipeline == Pipeline::Payments {
        let effects = stage.shop.lock().sql("SELECT account FROM effects ORDER BY turn")?;
        let effects = effects.lines().map(str::parse).collect::<Result<_, _>>()?;
        let (receipts, balances) = (Some(numbers(RECEIPTS)), Some(balances(stage)?));
        return Ok(Evidence { effects, receipts, balances, ..evidence });
    }
    let accepted =
        stage.downstream.receiver.accepted().into_iter().filter(|it| it.path[1..].starts_with(name));
    Ok(Evidence { effects: accepted.map(|it| number_in(&it.body)).collect(), ..evidence })
}

fn balances(stage: &Stage) -> Result<HashMap<u32, f64>> {
    let rows = stage.shop.lock().sql("SELECT id, balance FROM accounts WHERE balance <> 0")?;
    let read = |row: &str| {
        let (account, balance) = row.split_once('\t').context("a row with one column")?;
        Ok((account.parse()?, balance.parse()?))
    };
    rows.lines().map(read).collect()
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
