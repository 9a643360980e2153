//! What went wrong with a queue's last deliveries. It is noted on disk, since a crash loop would
//! otherwise use up a delivery at each start to learn it again.

use std::{
    fs,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use tracing::debug;

use super::saved::digest;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Caution {
    /// The most returns of a message that was delivered, and is neither saved nor finished.
    pub unsaved_returns: u64,
    /// A prefetch that is small enough for the disk.
    pub most_prefetch: Option<u16>,
}

pub struct CautionFile {
    path: PathBuf,
    caution: Mutex<Caution>,
}

impl CautionFile {
    pub fn open(directory: &Path, saved_queue: &str) -> Self {
        let path = directory.join(format!("rabbitmq-{}.caution", digest(saved_queue)));
        let text = fs::read_to_string(&path).unwrap_or_default();
        let (returns, prefetch) = text.split_once(' ').unwrap_or_default();
        let most_prefetch = prefetch.parse().ok().filter(|prefetch| *prefetch > 0);
        Self {
            path,
            caution: Mutex::new(Caution { unsaved_returns: returns.parse().unwrap_or(0), most_prefetch }),
        }
    }

    pub fn get(&self) -> Caution {
        *self.caution.lock()
    }

    pub fn update(&self, change: impl FnOnce(&mut Caution)) {
        let caution = &mut *self.caution.lock();
        let before = *caution;
        change(caution);
        let written = match *caution {
            same if same == before => Ok(()),
            none if none == Caution::default() => fs::remove_file(&self.path),
            Caution { unsaved_returns, most_prefetch } => {
                fs::write(&self.path, format!("{unsaved_returns} {}", most_prefetch.unwrap_or(0)))
            }
        };
        if let Err(error) = written {
            debug!(%error, "cannot update {}", self.path.display());
        }
    }

    pub fn note_returns(&self, returns: u64) {
        self.update(|caution| caution.unsaved_returns = caution.unsaved_returns.max(returns));
    }

    pub fn clear_returns(&self) {
        self.update(|caution| caution.unsaved_returns = 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_outlasts_the_process_and_leaves_no_file_once_all_is_well() {
        let directory = tempfile::tempdir().unwrap();
        let (open, wary) = (
            || CautionFile::open(directory.path(), "g.saved.q"),
            Caution { unsaved_returns: 3, most_prefetch: Some(9) },
        );
        open().update(|caution| *caution = wary);
        assert_eq!(open().get(), wary);
        open().update(|caution| *caution = Caution::default());
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    }
}
