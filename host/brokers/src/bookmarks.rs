//! Copies of a group's commits, which the host keeps for when the broker no longer has them.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

/// Only the back end that wrote `text` reads it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bookmark {
    pub topic: String,
    pub partition: i32,
    pub text: String,
}

/// One for each partition at most. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Bookmarks(Arc<Mutex<BTreeMap<(String, i32), Entry>>>);

#[derive(Debug)]
struct Entry {
    text: String,
    is_saved: bool,
}

impl Bookmarks {
    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// Those that have changed since they were saved.
    pub fn unsaved(&self) -> Vec<Bookmark> {
        let entries = self.0.lock();
        let unsaved = entries.iter().filter(|(_, entry)| !entry.is_saved);
        let bookmark = |((topic, partition), entry): (&(String, i32), &Entry)| Bookmark {
            topic: topic.clone(),
            partition: *partition,
            text: entry.text.clone(),
        };
        unsaved.map(bookmark).collect()
    }

    /// The host's store holds this one. A newer one stays, and stays unsaved.
    pub fn saved(&self, Bookmark { topic, partition, text }: Bookmark) {
        let mut entries = self.0.lock();
        let entry = entries.entry((topic, partition)).or_insert(Entry { text: text.clone(), is_saved: true });
        entry.is_saved = entry.text == text;
    }

    pub(crate) fn get(&self, topic: &str, partition: i32) -> Option<String> {
        Some(self.0.lock().get(&(topic.to_owned(), partition))?.text.clone())
    }

    /// That of the topic's lowest partition that has one.
    pub(crate) fn first_of(&self, topic: &str) -> Option<String> {
        let all = (topic.to_owned(), 0)..=(topic.to_owned(), i32::MAX);
        Some(self.0.lock().range(all).next()?.1.text.clone())
    }

    pub(crate) fn set(&self, topic: &str, partition: i32, text: String) {
        let (mut entries, key) = (self.0.lock(), (topic.to_owned(), partition));
        if entries.get(&key).is_none_or(|entry| entry.text != text) {
            entries.insert(key, Entry { text, is_saved: false });
        }
    }
}
