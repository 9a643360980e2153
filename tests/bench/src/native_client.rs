//! The yardstick for `webhook`: the same requests from plain tokio tasks, with no broker to read.

use std::ops::Range;

use anyhow::Result;
use tokio::{runtime::Runtime, task::JoinSet};

use crate::orders;

#[derive(clap::Args)]
pub struct Load {
    port: u16,
    requests: u64,
    concurrency: u64,
}

pub fn post(load: &Load) -> Result<()> {
    let url = reqwest::Url::parse(&format!("http://127.0.0.1:{}/orders", load.port))?;
    let client = reqwest::Client::builder().no_proxy().timeout(weir_test_support::DEADLINE).build()?;
    let start = |task| load.requests * task / load.concurrency;
    Runtime::new()?.block_on(async {
        let tasks = (0..load.concurrency)
            .map(|task| post_each(client.clone(), url.clone(), start(task)..start(task + 1)));
        JoinSet::from_iter(tasks).join_all().await.into_iter().collect()
    })
}

async fn post_each(client: reqwest::Client, url: reqwest::Url, numbers: Range<u64>) -> Result<()> {
    let body = orders::order(numbers.start).payload.unwrap_or_default();
    for number in numbers {
        let request = client.post(url.clone()).header("content-type", "application/json");
        let request = request.header("idempotency-key", format!("{number:036}")).body(body.clone());
        request.send().await?.error_for_status()?.bytes().await?;
    }
    Ok(())
}
