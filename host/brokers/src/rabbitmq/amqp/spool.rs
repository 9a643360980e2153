//! Where deliveries wait: in memory up to a number of bytes, and beyond that in files without a name.
//!
//! A prefetch counts messages, whatever their size, and the broker sends all of it at once. A client
//! that stopped reading would fill the broker's memory instead, and be cut off after 30 s.

use std::{
    borrow::Cow,
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use bytesize::ByteSize;
use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};
use tokio::task::spawn_blocking;

use super::{Fault, Properties, wire::Cursor};

/// A file is deleted with the last of its messages.
const FILE_BYTES: u64 = 64 << 20;

#[derive(Clone, Default)]
pub struct Content {
    /// The exchange, the routing key and the properties, as on the wire.
    pub(super) head: Vec<u8>,
    pub body: Vec<u8>,
}

pub struct Spool {
    directory: PathBuf,
    room: usize,
    in_memory: AtomicUsize,
    on_disk: AtomicU64,
    /// The newest file, and its length.
    tail: Mutex<(Weak<File>, u64)>,
    /// The disk space to wait for, after a write has failed.
    wanted: AtomicU64,
    /// How many messages it holds, and how many it held when a write failed.
    count: AtomicUsize,
    fitted: AtomicUsize,
}

pub struct Spooled {
    spool: Arc<Spool>,
    bytes: usize,
    place: Place,
}

enum Place {
    Memory(Content),
    Disk { file: Arc<File>, at: u64, head_bytes: usize },
}

impl Content {
    #[cfg(test)]
    pub fn new(exchange: &[u8], routing_key: &[u8], properties: &[u8], body: Vec<u8>) -> Self {
        let mut head = Vec::new();
        super::wire::put_short(&mut head, exchange);
        super::wire::put_short(&mut head, routing_key);
        head.extend(properties);
        Self { head, body }
    }

    /// The exchange, the routing key and the properties.
    pub fn parts(&self) -> (&[u8], &[u8], Properties<'_>) {
        let mut rest = Cursor(&self.head);
        (rest.short().unwrap_or_default(), rest.short().unwrap_or_default(), Properties::read(rest.0))
    }
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    spawn_blocking(work).await?
}

impl Spool {
    pub fn new(directory: PathBuf, room: usize) -> Arc<Self> {
        let (in_memory, on_disk, tail, wanted, count, fitted) = Default::default();
        Arc::new(Self { directory, room, in_memory, on_disk, tail, wanted, count, fitted })
    }

    /// After a write has failed, how many messages there was room for.
    pub fn fitted(&self) -> Option<usize> {
        (self.wanted.load(Relaxed) > 0).then(|| self.fitted.load(Relaxed))
    }

    /// For a caller that will take fewer messages.
    pub fn forget_failure(&self) {
        self.wanted.store(0, Relaxed);
    }

    pub fn uses_disk(&self) -> bool {
        self.on_disk.load(Relaxed) > 0
    }

    /// For one task at a time.
    pub(super) async fn keep(self: &Arc<Self>, content: Content) -> Result<Spooled, Fault> {
        let (spool, head_bytes) = (self.clone(), content.head.len());
        let (bytes, in_memory) = (head_bytes + content.body.len(), self.in_memory.load(Relaxed));
        if in_memory == 0 || in_memory + bytes <= self.room {
            self.in_memory.fetch_add(bytes, Relaxed);
            self.count.fetch_add(1, Relaxed);
            return Ok(Spooled { spool, bytes, place: Place::Memory(content) });
        }
        let (file, at) = off_thread(move || spool.append(&content)).await.map_err(|error| {
            self.wanted.store(2 * (self.on_disk.load(Relaxed) + FILE_BYTES), Relaxed);
            self.fitted.store(self.count.load(Relaxed), Relaxed);
            self.failure(&error)
        })?;
        self.on_disk.fetch_add(bytes as u64, Relaxed);
        self.count.fetch_add(1, Relaxed);
        Ok(Spooled { spool: self.clone(), bytes, place: Place::Disk { file, at, head_bytes } })
    }

    fn append(&self, Content { head, body }: &Content) -> io::Result<(Arc<File>, u64)> {
        let tail = &mut *self.tail.lock();
        let (file, at) = match tail.0.upgrade().filter(|_| tail.1 < FILE_BYTES) {
            Some(file) => (file, tail.1),
            None => (Arc::new(tempfile::tempfile_in(&self.directory)?), 0),
        };
        file.write_all_at(head, at)?;
        file.write_all_at(body, at + head.len() as u64)?;
        *tail = (Arc::downgrade(&file), at + (head.len() + body.len()) as u64);
        Ok((file, at))
    }

    /// Fails until the disk has room again, since each try at messages that do not fit costs them a delivery.
    pub async fn check(&self) -> Result<(), Fault> {
        let (directory, wanted) = (self.directory.clone(), self.wanted.load(Relaxed));
        if wanted > 0 {
            let reserve =
                move || Ok(fallocate(tempfile::tempfile_in(directory)?, FallocateFlags::empty(), 0, wanted)?);
            off_thread(reserve).await.map_err(|error| self.failure(&error))?;
            self.wanted.store(0, Relaxed);
        }
        Ok(())
    }

    fn failure(&self, error: &io::Error) -> Fault {
        Fault::new(format!(
            "its messages outgrow `window.bytes`, and {} cannot take the rest: {error}; free {} there",
            self.directory.display(),
            ByteSize(self.wanted.load(Relaxed)),
        ))
    }
}

impl Spooled {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Its body may be left out.
    pub async fn head(&self) -> Result<Cow<'_, Content>, Fault> {
        self.read(false).await
    }

    pub async fn content(&self) -> Result<Cow<'_, Content>, Fault> {
        self.read(true).await
    }

    pub async fn into_content(mut self) -> Result<Content, Fault> {
        match &mut self.place {
            Place::Memory(content) => Ok(std::mem::take(content)),
            Place::Disk { .. } => Ok(self.content().await?.into_owned()),
        }
    }

    async fn read(&self, with_body: bool) -> Result<Cow<'_, Content>, Fault> {
        let (file, at, head_bytes) = match &self.place {
            Place::Memory(content) => return Ok(Cow::Borrowed(content)),
            Place::Disk { file, at, head_bytes } => (file.clone(), *at, *head_bytes),
        };
        let body_bytes = if with_body { self.bytes - head_bytes } else { 0 };
        let mut content = Content { head: vec![0; head_bytes], body: vec![0; body_bytes] };
        let read = move || {
            file.read_exact_at(&mut content.head, at)?;
            file.read_exact_at(&mut content.body, at + head_bytes as u64)?;
            Ok(content)
        };
        let failure =
            |error| Fault::new(format!("cannot read from {}: {error}", self.spool.directory.display()));
        off_thread(read).await.map(Cow::Owned).map_err(failure)
    }
}

impl Drop for Spooled {
    fn drop(&mut self) {
        self.spool.count.fetch_sub(1, Relaxed);
        match self.place {
            Place::Memory(_) => _ = self.spool.in_memory.fetch_sub(self.bytes, Relaxed),
            Place::Disk { .. } => _ = self.spool.on_disk.fetch_sub(self.bytes as u64, Relaxed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn content(byte: u8) -> Content {
        Content::new(b"exchange", &[byte], &[0, 0], vec![byte; 1000])
    }

    #[tokio::test]
    async fn what_outgrows_the_room_comes_back_whole_from_the_disk() {
        let spool = Spool::new(std::env::temp_dir(), 2500);
        let mut kept = Vec::new();
        for byte in 0..10 {
            kept.push(spool.keep(content(byte)).await.unwrap());
        }
        assert!(spool.in_memory.load(Relaxed) <= 2500);
        for (byte, spooled) in (0..).zip(kept) {
            let back = spooled.into_content().await.unwrap();
            assert_eq!((back.head, back.body), (content(byte).head, content(byte).body));
        }
        assert!(spool.in_memory.load(Relaxed) == 0 && spool.tail.lock().0.upgrade().is_none());
    }

    #[tokio::test]
    async fn after_a_failed_write_it_waits_for_the_disk() {
        let parent = tempfile::tempdir().unwrap();
        let spool = Spool::new(parent.path().join("gone"), 1);
        let _first = spool.keep(content(1)).await.unwrap();
        assert!(spool.keep(content(2)).await.is_err());
        assert!(spool.check().await.unwrap_err().detail.contains("cannot take the rest"));
        std::fs::create_dir(parent.path().join("gone")).unwrap();
        spool.check().await.unwrap();
    }
}
