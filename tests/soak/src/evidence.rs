//! What arrived, as the receiver, the shop's database and the broker tell it.

use std::{
    collections::{HashMap, HashSet},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde_json::Value;
use weir_test_support::Record;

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
    let (letters, mut not_found) = (dead_letters(stage, pipeline), stage.downstream.not_found(name));
    // A 404 excuses no letter that has another reason.
    for letter in letters.iter().filter(|letter| !letter.header("weir-reason").contains("HTTP 404")) {
        not_found.remove(&number_in(&letter.text()));
    }
    let is_payments = pipeline == Pipeline::Payments;
    Ok(Evidence {
        offered: stage.brokers.offered(name),
        effects: effects(stage, pipeline)?,
        dead_letters: numbers_in(&letters),
        receipts: is_payments.then(|| numbers_in(&stage.brokers.read(RECEIPTS))),
        balances: is_payments.then(|| balances(stage)).transpose()?,
        not_found,
    })
}

/// Whether each of the first `count` messages has taken effect or is a dead letter before the time is up.
pub fn await_arrival(stage: &Stage, count: u32, patience: Duration) -> Result<bool> {
    let began = Instant::now();
    for pipeline in Pipeline::ALL {
        loop {
            let mut arrived = numbers_in(&dead_letters(stage, pipeline));
            arrived.extend(effects(stage, pipeline)?);
            if (0..count).all(|number| arrived.contains(&number)) {
                break;
            } else if began.elapsed() > patience {
                return Ok(false);
            }
            sleep(Duration::from_secs(2));
        }
    }
    Ok(true)
}

fn dead_letters(stage: &Stage, pipeline: Pipeline) -> Vec<Record> {
    stage.brokers.read(&format!("{}.dlq", pipeline.name()))
}

fn effects(stage: &Stage, pipeline: Pipeline) -> Result<Vec<u32>> {
    if pipeline == Pipeline::Payments {
        let effects = stage.shop.lock().sql("SELECT account FROM effects ORDER BY turn")?;
        return Ok(effects.lines().map(str::parse).collect::<Result<_, _>>()?);
    }
    let accepted = stage.downstream.receiver.accepted().into_iter();
    Ok(accepted
        .filter(|it| it.path[1..].starts_with(pipeline.name()))
        .map(|it| number_in(&it.body))
        .collect())
}

fn balances(stage: &Stage) -> Result<HashMap<u32, f64>> {
    let rows = stage.shop.lock().sql("SELECT id, balance FROM accounts WHERE balance <> 0")?;
    let read = |row: &str| {
        let (account, balance) = row.split_once('\t').context("a row with one column")?;
        Ok((account.parse()?, balance.parse()?))
    };
    rows.lines().map(read).collect()
}

pub fn numbers_in(records: &[Record]) -> HashSet<u32> {
    records.iter().map(|record| number_in(&record.text())).collect()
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
