//! The machine code of single functions, which spares compiling an interpreter again for each plugin built on it.
//!
//! The compiler finds an entry by the hash of the function that it is about to compile, so no plugin can plant
//! one for another. A file is one zstd frame, with each key and value after its length.

use std::{
    borrow::Cow,
    collections::HashMap,
    fs::File,
    io::{self, Read, Write},
    path::PathBuf,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use wasmtime::CacheStore;

/// Inflated. An interpreter takes about a tenth.
const MOST_BYTES: u64 = 512 << 20;
/// About a tenth of the functions get a new key in each compilation, which is not worth writing the file again.
const FEW_MISSES_PERCENT: usize = 30;

/// Each value, and whether it has been used.
type Entries = HashMap<Vec<u8>, (Vec<u8>, AtomicBool)>;

#[derive(Debug)]
pub struct FunctionCache {
    file: PathBuf,
    /// Read at the first question, since a plugin that is cached as a whole asks none.
    stored: OnceLock<Entries>,
    new: Mutex<HashMap<Vec<u8>, Vec<u8>>>,
}

impl FunctionCache {
    /// A file that is missing or damaged counts as empty.
    pub fn new(file: PathBuf) -> Self {
        Self { file, stored: OnceLock::new(), new: Mutex::default() }
    }

    /// What the file should hold from now on, if much had to be compiled: all that was used.
    pub fn renewed(&self) -> io::Result<Option<Vec<u8>>> {
        let new = self.new.lock();
        let stored = self.stored.get().into_iter().flatten();
        let used = Vec::from_iter(stored.filter(|(_, (_, is_used))| is_used.load(Ordering::Relaxed)));
        if new.len() * 100 <= used.len() * FEW_MISSES_PERCENT {
            return Ok(None);
        }
        let mut file = zstd::Encoder::new(Vec::new(), 1)?;
        file.include_checksum(true)?;
        let used = used.into_iter().flat_map(|(key, (value, _))| [key, value]);
        for part in used.chain(new.iter().flat_map(|(key, value)| [key, value])) {
            file.write_all(&(part.len() as u32).to_le_bytes())?;
            file.write_all(part)?;
        }
        file.finish().map(Some)
    }

    fn read(&self) -> Option<Entries> {
        let mut bytes = Vec::new();
        zstd::Decoder::new(File::open(&self.file).ok()?)
            .ok()?
            .take(MOST_BYTES)
            .read_to_end(&mut bytes)
            .ok()?;
        let (mut rest, mut entries) = (bytes.as_slice(), HashMap::new());
        while !rest.is_empty() {
            entries.insert(next_part(&mut rest)?, (next_part(&mut rest)?, AtomicBool::new(false)));
        }
        Some(entries)
    }
}

fn next_part(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let length = u32::from_le_bytes(rest.split_off(..size_of::<u32>())?.try_into().ok()?);
    Some(rest.split_off(..length as usize)?.to_vec())
}

impl CacheStore for FunctionCache {
    fn get(&self, key: &[u8]) -> Option<Cow<'_, [u8]>> {
        let (value, is_used) = self.stored.get_or_init(|| self.read().unwrap_or_default()).get(key)?;
        is_used.store(true, Ordering::Relaxed);
        Some(value.into())
    }

    fn insert(&self, key: &[u8], value: Vec<u8>) -> bool {
        self.new.lock().insert(key.to_vec(), value);
        true
    }
}
