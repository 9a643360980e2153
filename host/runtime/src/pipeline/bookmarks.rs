//! Keeps a copy of each partition's commit in the store, for when the broker has let it expire.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{sleep, timeout};
use tracing::debug;
use weir_brokers::{Bookmark, Bookmarks};
use weir_store::{Fleet, Kv, StoreError};

use crate::services::Services;

const AT_ONCE: usize = 8;
const LONGEST_LOAD: Duration = Duration::from_secs(15);
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
/// Each write is durable, so a pipeline with many busy partitions saves them less often.
const PAUSE_FOR_EACH: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct BookmarkStore {
    kv: Kv,
    fleet: Fleet,
}

impl BookmarkStore {
    /// Under a name that no pipeline can have.
    pub fn new(services: &Services, group: &str) -> Self {
        Self { kv: services.store.kv(&format!("weir commits {group}")), fleet: services.fleet.clone() }
    }

    /// `topics` come with their numbers of partitions.
    pub async fn load(&self, topics: &[(String, u32)]) -> Result<Bookmarks> {
        self.fleet.problem().map_or(Ok(()), Err)?;
        let bookmarks = Bookmarks::default();
        let mut partitions = Vec::new();
        for (topic, count) in topics {
            partitions.extend((0..).take(*count as usize).map(|partition| (topic.clone(), partition)));
        }
        let loading =
            stream::iter(partitions).map(Ok).try_for_each_concurrent(AT_ONCE, |(topic, partition)| {
                let bookmarks = &bookmarks;
                async move {
                    if let Some(text) = self.kv.get(&key(&topic, partition)).await? {
                        bookmarks.saved(Bookmark {
                            topic,
                            partition,
                            text: String::from_utf8_lossy(&text).into(),
                        });
                    }
                    Ok::<_, StoreError>(())
                }
            });
        timeout(LONGEST_LOAD, loading).await.context("the store did not answer in time")??;
        Ok(bookmarks)
    }

    pub async fn keep_saving(self, bookmarks: Bookmarks) {
        loop {
            let count = self.save(&bookmarks).await;
            sleep(SHORTEST_PAUSE.max(PAUSE_FOR_EACH * count)).await;
        }
    }

    /// Gives how many had changed. One that the store does not take stays unsaved.
    pub async fn save(&self, bookmarks: &Bookmarks) -> u32 {
        let unsaved = if self.fleet.problem().is_none() { bookmarks.unsaved() } else { Vec::new() };
        let count = unsaved.len() as u32;
        let saving = stream::iter(unsaved).map(Ok).try_for_each_concurrent(AT_ONCE, |bookmark| async move {
            self.kv.set(&key(&bookmark.topic, bookmark.partition), bookmark.text.as_bytes(), None).await?;
            bookmarks.saved(bookmark);
            Ok::<_, StoreError>(())
        });
        if let Err(error) = saving.await {
            debug!(%error, "the copies of the commits were not saved");
        }
        count
    }
}

fn key(topic: &str, partition: i32) -> String {
    format!("{topic}/{partition}")
}
