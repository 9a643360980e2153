//! Ties a commit to the log that it was made on.
//!
//! A commit goes by its topic's name. So it can land on a topic that was created again, and MirrorMaker copies
//! its metadata to a cluster where the same offsets hold other records. The metadata is therefore
//! `weir2:<stamp>:<checkpoint's metadata>`. `<stamp>` is base64url of 4 bytes for the cluster's id, 8 for the
//! topic's, and one that is 1 if the group has read another topic of this name.
//!
//! A bookmark is `<offset> <leader epoch, or -> <metadata>`.

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use weir_core::{Checkpoint, Incarnation, Offset};

use super::native::{Commit, Partition};
use crate::Bookmarks;

const VERSION_TAG: &str = "weir2:";
/// Brokers take this much unless `offset.metadata.max.bytes` says otherwise.
pub const METADATA_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    cluster: u32,
    /// Zero where topics have no ids.
    topic: u64,
    is_successor: bool,
}

impl Stamp {
    pub fn new(cluster_id: &str, topic_id: u128) -> Self {
        // FNV-1a.
        let mix = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let topic = (topic_id >> 64) as u64 ^ topic_id as u64;
        Self { cluster: cluster_id.bytes().fold(0x811c_9dc5, mix), topic, is_successor: false }
    }

    pub fn incarnation(self) -> Option<Incarnation> {
        self.is_successor.then_some(Incarnation(if self.topic == 0 {
            self.cluster.into()
        } else {
            self.topic
        }))
    }

    pub fn shares_cluster_with(self, other: Self) -> bool {
        self.cluster == other.cluster
    }

    fn shares_log_with(self, other: Self) -> bool {
        if self.topic == 0 || other.topic == 0 {
            self.shares_cluster_with(other)
        } else {
            self.topic == other.topic
        }
    }

    /// This log's stamp, for a group that has last committed under `earlier`.
    fn after(self, earlier: Option<Self>) -> Self {
        Self { is_successor: earlier.is_some_and(|it| it.is_successor || !it.shares_log_with(self)), ..self }
    }

    /// Empty if not even the stamp fits.
    pub fn metadata(self, checkpoint: &Checkpoint, max_len: usize) -> String {
        let bytes = [&self.cluster.to_be_bytes()[..], &self.topic.to_be_bytes(), &[self.is_successor.into()]];
        let prefix = format!("{VERSION_TAG}{}:", URL_SAFE_NO_PAD.encode(bytes.concat()));
        max_len
            .checked_sub(prefix.len())
            .map(|room| prefix + &checkpoint.to_metadata(room))
            .unwrap_or_default()
    }

    pub fn bookmark(self, checkpoint: &Checkpoint, leader_epoch: Option<i32>) -> String {
        let leader_epoch = leader_epoch.map_or("-".to_owned(), |epoch| epoch.to_string());
        format!("{} {leader_epoch} {}", checkpoint.next, self.metadata(checkpoint, METADATA_BYTES))
    }

    pub fn of_bookmark(text: &str) -> Option<Self> {
        Self::take_from(&mut bookmarked(text)?)
    }

    /// Leaves the checkpoint's own metadata. A commit of 0.1.0, a tool or another client has no stamp.
    fn take_from(commit: &mut Commit) -> Option<Self> {
        let (stamp, rest) =
            str::from_utf8(&commit.metadata).ok()?.strip_prefix(VERSION_TAG)?.split_once(':')?;
        let bytes = URL_SAFE_NO_PAD.decode(stamp).ok()?;
        let (cluster, bytes) = bytes.split_first_chunk()?;
        let (topic, flags) = bytes.split_first_chunk()?;
        let (cluster, topic) = (u32::from_be_bytes(*cluster), u64::from_be_bytes(*topic));
        let stamp = Self { cluster, topic, is_successor: flags.first()? & 1 == 1 };
        commit.metadata = rest.into();
        Some(stamp)
    }
}

pub fn bookmarked(text: &str) -> Option<Commit> {
    let (offset, rest) = text.split_once(' ')?;
    let (leader_epoch, metadata) = rest.split_once(' ')?;
    let offset = Offset(offset.parse().ok().filter(|offset| *offset >= 0)?);
    Some(Commit { offset, leader_epoch: leader_epoch.parse().ok(), metadata: metadata.into() })
}

pub struct Resolved {
    /// What holds for the log, of the broker's commit or of the bookmark.
    pub commit: Option<Commit>,
    /// What the log's commits are to carry, and whether the broker's does.
    pub stamp: Stamp,
    pub is_stamped: bool,
}

/// Compares the broker's commit and the bookmark with the log that is `here`.
pub fn resolve(
    mut commit: Option<Commit>,
    here: Stamp,
    partition: &Partition,
    bookmarks: &Bookmarks,
) -> Resolved {
    let Partition { topic, index } = partition;
    let mut saved = bookmarks.get(topic, *index).and_then(|text| bookmarked(&text));
    let saved_stamp = saved.as_mut().and_then(Stamp::take_from);
    // Without an id, the topic may have been created again since.
    let saved = saved.filter(|_| here.topic != 0 && saved_stamp.is_some_and(|it| it.topic == here.topic));
    let committed_stamp = commit.as_mut().and_then(Stamp::take_from);
    let of_sibling = || Stamp::of_bookmark(&bookmarks.first_of(topic)?);

    let stamp = here.after(committed_stamp.or(saved_stamp).or_else(of_sibling));
    let commit = match (commit, committed_stamp) {
        (Some(commit), stamp) if stamp.is_none_or(|stamp| stamp.shares_log_with(here)) => Some(commit),
        // A mirror has translated the offset, and nothing else.
        (Some(Commit { offset, .. }), Some(stamp)) if !stamp.shares_cluster_with(here) => {
            Some(Commit { offset, leader_epoch: None, metadata: Vec::new() })
        }
        _ => saved,
    };
    Resolved { commit, stamp, is_stamped: committed_stamp == Some(stamp) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checkpoint() -> Checkpoint {
        Checkpoint { finished: vec![Offset(2)..Offset(6)], ..Checkpoint::at(Offset(1)) }
    }

    /// Where partition 0 begins on topic 1 of cluster `a`, and its incarnation.
    fn open(metadata: Option<&str>, bookmark: Option<(i32, &str)>) -> (Option<Checkpoint>, Option<u64>) {
        let bookmarks = Bookmarks::default();
        bookmark.into_iter().for_each(|(partition, text)| bookmarks.set("orders", partition, text.into()));
        let commit =
            metadata.map(|text| Commit { offset: Offset(1), leader_epoch: None, metadata: text.into() });
        let log =
            resolve(commit, Stamp::new("a", 1), &Partition { topic: "orders".into(), index: 0 }, &bookmarks);
        let start =
            log.commit.map(|commit| Checkpoint::from_commit(commit.offset, &commit.metadata, Offset(9)));
        (start, log.stamp.incarnation().map(|it| it.0))
    }

    #[test]
    fn a_commit_holds_only_for_its_own_log_and_a_mirrors_only_by_its_offset() {
        let made_on =
            |cluster, topic| open(Some(&Stamp::new(cluster, topic).metadata(&checkpoint(), 99)), None);
        assert_eq!(made_on("a", 1), (Some(checkpoint()), None));
        assert_eq!(made_on("a", 0), (Some(checkpoint()), None));
        assert_eq!(made_on("a", 2), (None, Some(1)));
        assert_eq!(made_on("b", 2), (Some(Checkpoint::at(Offset(1))), Some(1)));
        assert_eq!(open(Some("weir1:1:AQQ"), None), (Some(checkpoint()), None));
        assert_eq!(open(Some("weir2:AAAA:weir1:1:AQQ"), None), (Some(Checkpoint::at(Offset(1))), None));
    }

    #[test]
    fn a_bookmark_stands_in_for_a_commit_and_remembers_an_earlier_topic() {
        let [same, earlier] = [1, 2].map(|topic| Stamp::new("a", topic).bookmark(&checkpoint(), Some(3)));
        assert_eq!(open(None, Some((0, &same))), (Some(checkpoint()), None));
        assert_eq!(open(None, Some((0, &earlier))), (None, Some(1)));
        assert_eq!(open(None, Some((5, &earlier))), (None, Some(1)));
        assert_eq!(open(None, Some((5, &same))), (None, None));
        // An operator's reset wins, and changes no id.
        let successor = Stamp { is_successor: true, ..Stamp::new("a", 1) }.bookmark(&checkpoint(), None);
        assert_eq!(open(Some(""), Some((0, &successor))), (Some(Checkpoint::at(Offset(1))), Some(1)));
    }

    #[test]
    fn the_frozen_commit_and_bookmark_are_read_and_written() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/frozen/0.2.0-dev.1/stamps.txt");
        let frozen = std::fs::read_to_string(path).unwrap();
        let [metadata, bookmark] = frozen.lines().collect::<Vec<_>>()[..] else { panic!("{frozen}") };
        assert_eq!(open(Some(metadata), None), (Some(checkpoint()), Some(1)));
        assert_eq!(open(None, Some((0, bookmark))), (Some(checkpoint()), Some(1)));
        let stamp = Stamp { is_successor: true, ..Stamp::new("a", 1) };
        assert_eq!(
            [stamp.metadata(&checkpoint(), 99), stamp.bookmark(&checkpoint(), Some(3))],
            [metadata, bookmark]
        );
    }
}
