//! One instant query, bounded in time and size. No error quotes the URL, which may hold a password.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Client, Url, redirect::Policy};
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(3);
const LARGEST_ANSWER: usize = 1 << 20;
const LONGEST_ERROR: usize = 200;

/// The query's value now. Of several series, the highest.
pub async fn query(url: &str, query: &str) -> Result<f64> {
    let mut url = Url::parse(url).context("prometheus.url is not a URL")?;
    url.set_path(&format!("{}/api/v1/query", url.path().trim_end_matches('/')));
    url.query_pairs_mut().append_pair("query", query);
    let client = Client::builder()
        .no_proxy()
        .redirect(Policy::none())
        .timeout(TIMEOUT)
        .tls_built_in_root_certs(url.scheme() == "https")
        .build()?;
    let sent = client.get(url).send().await;
    let mut response = sent.map_err(reqwest::Error::without_url).context("cannot reach Prometheus")?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= LARGEST_ANSWER, "the answer is over 1 MiB; aggregate the query, as with max()");
    }
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    if let Some(error) = answer["error"].as_str() {
        bail!("Prometheus refuses the query: {:?}", error.chars().take(LONGEST_ERROR).collect::<String>());
    }
    let result = &answer["data"]["result"];
    let samples = match answer["data"]["resultType"].as_str() {
        Some("scalar") => vec![result],
        Some("vector") => result.as_array().into_iter().flatten().map(|series| &series["value"]).collect(),
        Some(_) => bail!("the query gives a range or text; make it give a number"),
        None => bail!("the answer ({}) is not a query's result; check prometheus.url", response.status()),
    };
    let values = samples.into_iter().filter_map(|sample| sample[1].as_str()?.parse::<f64>().ok());
    values
        .filter(|value| value.is_finite())
        .reduce(f64::max)
        .context("the query matches no series with a value")
}
