//! `weir doctor`: asks a host, or the broker if no host answers. It changes nothing.

mod report;
mod unattended;

use anyhow::Result;
use reqwest::Method;
use weir_api::{Access, Examinations};

use super::connection::Connection;
use crate::terminal::{say, say_json};

#[derive(clap::Args)]
pub struct Args {
    /// [default: every pipeline]
    pipeline: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Args { pipeline, connection }: Args) -> Result<()> {
    let examinations = match ask_host(&connection, pipeline.as_deref()).await {
        Ok(examinations) => examinations,
        Err(error) => {
            let Ok(config) = connection.config.load_lenient() else { return Err(error) };
            let (deserted, only) = (connection.deserted_address(&config).await, pipeline.as_deref());
            if deserted.is_none() && !error.to_string().starts_with(weir_api::STARTING) {
                return Err(error);
            }
            config.require_secrets(&["broker"])?;
            match (unattended::unreachable(&config, only).await?, deserted) {
                (Some(examinations), _) => examinations,
                (None, Some(address)) => unattended::examine(&config, only, &address).await?,
                (None, None) => return Err(error),
            }
        }
    };
    if connection.json {
        return Ok(examinations.pipelines.iter().try_for_each(say_json)?);
    }
    let sections: Vec<_> = examinations.pipelines.iter().map(report::lines).collect();
    Ok(sections.join(&String::new()).iter().try_for_each(say)?)
}

async fn ask_host(connection: &Connection, pipeline: Option<&str>) -> Result<Examinations> {
    let client = connection.open(Access::Read)?;
    client.ask(client.request(Method::GET, &["doctor"]).query(&[("pipeline", pipeline)])).await
}
