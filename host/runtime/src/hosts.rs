//! What only running hosts know, for work that runs both in a host and in a command.

use anyhow::Result;
use jiff::Timestamp;
use reqwest::Method;
use weir_api::{
    ControlError, FleetStatus, JournalEntry, JournalFilter, KeptIds, RangePage, ReplayedDrops, client::Client,
};
use weir_store::JournalQuery;

use crate::{control::Control, pipeline::keep};

#[derive(Clone, Copy)]
pub enum Hosts<'a> {
    Here(&'a Control),
    Remote(&'a Client),
}

impl Hosts<'_> {
    /// The most entries that one question to the journal gives.
    pub const MOST_ENTRIES: usize = 10_000;

    pub async fn status(self) -> Result<FleetStatus> {
        match self {
            Self::Here(control) => Ok(control.status.fleet().await),
            Self::Remote(client) => client.get(&["status"]).await,
        }
    }

    /// The newest, oldest first.
    pub async fn entries(self, pipeline: &str, since: Option<Timestamp>) -> Result<Vec<JournalEntry>> {
        let (pipeline, limit) = (Some(pipeline.to_owned()), Self::MOST_ENTRIES);
        match self {
            Self::Here(control) => {
                let entries = control.fleet().journal(&JournalQuery { pipeline, since, limit }).await?;
                Ok(entries.into_iter().map(Into::into).collect())
            }
            Self::Remote(client) => {
                let filter = JournalFilter { pipeline, since, limit: Some(limit) };
                client.ask(client.request(Method::GET, &["journal"]).query(&filter)).await
            }
        }
    }

    pub async fn entry(self, id: u64) -> Result<JournalEntry> {
        match self {
            Self::Here(control) => {
                let unknown = || ControlError::NotFound(format!("the journal has no entry {id}"));
                Ok(control.fleet().entry(id).await?.ok_or_else(unknown)?.into())
            }
            Self::Remote(client) => client.get(&["journal", &id.to_string()]).await,
        }
    }

    pub async fn ranges(self, entry: u64, after: Option<u64>) -> Result<RangePage> {
        match self {
            Self::Here(control) => {
                let (ranges, next) = control.fleet().dropped(entry, after).await?;
                Ok(RangePage { ranges: ranges.into_iter().map(Into::into).collect(), next })
            }
            Self::Remote(client) => client.ranges(entry, after).await,
        }
    }

    pub async fn mark_replayed(self, entry: u64, messages: u64) -> Result<()> {
        match self {
            Self::Here(control) => Ok(control.fleet().mark_replayed(entry, messages).await?),
            Self::Remote(client) => {
                let request = client.request(Method::PUT, &["journal", &entry.to_string(), "replayed"]);
                client.send(request.json(&ReplayedDrops { messages })).await.map(drop)
            }
        }
    }

    /// Ids from before this may have expired. `None` if the pipeline keeps none.
    pub async fn ids_kept_since(self, pipeline: &str) -> Result<Option<Timestamp>> {
        match self {
            Self::Here(control) => Ok(ids_kept_since(control, pipeline).await?),
            Self::Remote(client) => {
                Ok(client.get::<KeptIds>(&["pipelines", pipeline, "ids"]).await?.kept_since)
            }
        }
    }
}

pub(crate) async fn ids_kept_since(
    control: &Control,
    pipeline: &str,
) -> Result<Option<Timestamp>, ControlError> {
    let config = control.pipelines.get(pipeline)?.config.clone();
    if config.idempotency.is_none() {
        return Ok(None);
    }
    let horizon = control.services.store.horizon(&config.group).get().await;
    let horizon = horizon.map_err(|error| {
        ControlError::Unavailable(format!("cannot tell how far back the ids reach: {error}"))
    })?;
    Ok(Some(horizon.unwrap_or_else(|| keep::assumed_horizon(&config))))
}
