//! A schema registry, as all pipelines of a host share it. Weir only reads from it.

mod cache;
mod client;

use std::{collections::HashSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use weir_core::{FormatError, Reason};

pub use self::client::RegistrySettings;
use self::{
    cache::{Answer, Cache},
    client::{Client, Entry, Reference},
};
use crate::{
    schema::{Part, Schema},
    texts::Texts,
};

/// How long a subject's latest version is believed.
const SUBJECT_AGE: Duration = Duration::from_secs(10);
const QUESTIONS_AT_ONCE: usize = 8;
const MAX_REFERENCES: usize = 1000;
const MAX_SCHEMA_BYTES: usize = 8 << 20;

/// Clones share the cache.
#[derive(Clone)]
pub struct Registry(Arc<Shared>);

struct Shared {
    client: Mutex<Arc<Client>>,
    turns: Semaphore,
    by_id: Cache<u32>,
    by_subject: Cache<String>,
}

impl Registry {
    /// Asks nothing yet.
    pub fn new(settings: RegistrySettings) -> Result<Self, String> {
        Ok(Self(Arc::new(Shared {
            client: Mutex::new(Arc::new(Client::new(settings)?)),
            turns: Semaphore::new(QUESTIONS_AT_ONCE),
            by_id: Cache::default(),
            by_subject: Cache::default(),
        })))
    }

    /// Takes other credentials, and keeps what it has learnt.
    pub fn renew(&self, settings: &RegistrySettings) -> Result<(), String> {
        if self.client().settings != *settings {
            *self.0.client.lock() = Arc::new(Client::new(settings.clone())?);
        }
        Ok(())
    }

    /// Learns the topic's subjects now, so that it can be published to through an outage.
    pub async fn look_up_subjects(&self, topic: &str) -> Result<(), FormatError> {
        for part in [Part::Payload, Part::Key] {
            self.latest(&part.subject(topic), SUBJECT_AGE, Duration::from_secs(30)).await?;
        }
        Ok(())
    }

    /// An id never changes its meaning, so it is asked for once.
    pub(crate) async fn schema(&self, id: u32, patience: Duration) -> Result<Arc<Schema>, FormatError> {
        let found = self.0.by_id.get(id, Duration::MAX, patience, || self.clone().fetch_id(id)).await?;
        found.ok_or_else(|| unavailable(format!("schema {id} is not at hand")))
    }

    pub(crate) async fn latest(&self, subject: &str, most_age: Duration, patience: Duration) -> Answer {
        let ask = || self.clone().fetch_subject(subject.to_owned());
        self.0.by_subject.get(subject.to_owned(), most_age.min(SUBJECT_AGE), patience, ask).await
    }

    async fn fetch_id(self, id: u32) -> Answer {
        let _turn = self.0.turns.acquire().await;
        if let Some(entry) = self.entry_of(id).await? {
            return self.compile(id, entry).await.map(Some);
        }
        // A registry that was emptied gives its old ids to other schemas. A subject may print one differently.
        let (client, by_id) = (self.client(), self.0.by_id.any_schema());
        let is_the_same = |entry: Entry| by_id.as_ref().is_none_or(|known| known.has_text(&entry.schema));
        let known = by_id.clone().or(self.0.by_subject.any_schema());
        if let Some(known) = &known
            && !self.entry_of(known.id).await?.is_some_and(is_the_same)
        {
            return Err(unavailable(format!(
                "{client} has lost schema {}, and has no schema {id}",
                known.id
            )));
        }
        let class = "the registry has no schema with the record's id";
        let reason = Reason::new(class, format!("{client} has no schema {id}"));
        Err(FormatError::UnknownSchema { reason, is_proven: known.is_some() })
    }

    async fn fetch_subject(self, subject: String) -> Answer {
        let _turn = self.0.turns.acquire().await;
        let Some(entry) = self.get(&["subjects", &subject, "versions", "latest"]).await? else {
            return Ok(None);
        };
        let id =
            entry.id.ok_or_else(|| unavailable(format!("{} gives no id for {subject}", self.client())))?;
        match self.0.by_subject.schema_of(&subject).filter(|known| known.id == id) {
            Some(known) => Ok(Some(known)),
            None => self.compile(id, entry).await.map(Some),
        }
    }

    async fn entry_of(&self, id: u32) -> Result<Option<Entry>, FormatError> {
        // A registry's ids are Java's ints, and it takes a larger one for a wrong path.
        if i32::try_from(id).is_err() {
            return Ok(None);
        }
        self.get(&["schemas", "ids", &id.to_string()]).await
    }

    async fn compile(&self, id: u32, entry: Entry) -> Result<Arc<Schema>, FormatError> {
        let references = self.references(id, entry.references.unwrap_or_default()).await?;
        let texts = Texts { main: entry.schema, references };
        let compiling =
            tokio::task::spawn_blocking(move || Schema::compile(id, entry.schema_type.as_deref(), &texts));
        compiling
            .await
            .map_err(|_| unavailable(format!("the host failed to read schema {id}")))?
            .map(Arc::new)
    }

    /// Depth first, so that each comes after those that it needs.
    async fn references(
        &self,
        id: u32,
        direct: Vec<Reference>,
    ) -> Result<Vec<(String, String)>, FormatError> {
        let (mut texts, mut seen, mut bytes) = (Vec::new(), HashSet::new(), 0);
        let mut path = vec![(None, direct.into_iter())];
        while let Some((text, needs)) = path.last_mut() {
            let Some(Reference { name, subject, version }) = needs.next() else {
                texts.extend(text.take());
                path.pop();
                continue;
            };
            if !seen.insert(name.clone()) {
                continue;
            }
            let version = if version < 0 { "latest".to_owned() } else { version.to_string() };
            let entry = self.get(&["subjects", &subject, "versions", &version]).await?.ok_or_else(|| {
                unavailable(format!(
                    "schema {id} refers to version {version} of {subject:?}, which the registry lacks"
                ))
            })?;
            bytes += entry.schema.len();
            if seen.len() > MAX_REFERENCES || bytes > MAX_SCHEMA_BYTES {
                return Err(unavailable(format!(
                    "schema {id} refers to over 1,000 others, or to over 8 MiB"
                )));
            }
            path.push((Some((name, entry.schema)), entry.references.unwrap_or_default().into_iter()));
        }
        Ok(texts)
    }

    async fn get(&self, path: &[&str]) -> Result<Option<Entry>, FormatError> {
        self.client().get(path).await.map_err(unavailable)
    }

    fn client(&self) -> Arc<Client> {
        self.0.client.lock().clone()
    }
}

fn unavailable(problem: String) -> FormatError {
    FormatError::Unavailable(Reason::plain(problem))
}
