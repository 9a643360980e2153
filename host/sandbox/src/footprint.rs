//! What an instance's memory costs the machine: the pages that it has written.
//!
//! Its size says little. A Rust plugin never touches most of its stack, and an interpreter's heap is
//! shared with the other instances until it changes.

use std::{
    fs::File,
    mem::MaybeUninit,
    os::unix::fs::FileExt,
    sync::{LazyLock, OnceLock},
};

use wasmtime::component::{
    __internal::{CanonicalAbiInfo, InstanceType, InterfaceType, LowerContext},
    ComponentType, Lower,
};

/// One 64-bit entry for each page of this process.
static PAGE_MAP: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/self/pagemap").ok());
const ENTRY_BYTES: usize = 8;
const ENTRIES_PER_READ: usize = 1024;
const SWAPPED: u64 = 1 << 62;
const OF_A_FILE: u64 = 1 << 61;
const MAPPED_ONLY_HERE: u64 = 1 << 56;

/// `None` where the kernel does not tell.
pub(crate) fn written_bytes(address: usize, length: usize) -> Option<usize> {
    let (map, page_bytes) = (PAGE_MAP.as_ref()?, rustix::param::page_size());
    let is_own = |entry: u64| entry & OF_A_FILE == 0 && entry & (SWAPPED | MAPPED_ONLY_HERE) != 0;
    let pages = address / page_bytes..(address + length).div_ceil(page_bytes);
    let mut entries = [[0; ENTRY_BYTES]; ENTRIES_PER_READ];
    let mut written = 0;
    for first in pages.clone().step_by(ENTRIES_PER_READ) {
        let entries = &mut entries[..ENTRIES_PER_READ.min(pages.end - first)];
        map.read_exact_at(entries.as_flattened_mut(), (first * ENTRY_BYTES) as u64).ok()?;
        written += entries.iter().filter(|entry| is_own(u64::from_ne_bytes(**entry))).count();
    }
    Some(written * page_bytes)
}

/// A string that notes the address of the memory that it is copied into, which wasmtime shows in no
/// other way for a component. A memory has its whole range reserved, so it never moves.
pub(crate) struct Sounding<'a> {
    pub text: &'a str,
    pub address: &'a OnceLock<usize>,
}

#[expect(unsafe_code, reason = "the trait is unsafe; every item is that of `str`")]
unsafe impl ComponentType for Sounding<'_> {
    type Lower = <str as ComponentType>::Lower;

    const ABI: CanonicalAbiInfo = <str as ComponentType>::ABI;

    fn typecheck(ty: &InterfaceType, types: &InstanceType<'_>) -> wasmtime::Result<()> {
        <str as ComponentType>::typecheck(ty, types)
    }
}

#[expect(unsafe_code, reason = "the trait is unsafe; all that is written is written by `str`")]
unsafe impl Lower for Sounding<'_> {
    fn linear_lower_to_flat<T>(
        &self,
        context: &mut LowerContext<'_, T>,
        ty: InterfaceType,
        destination: &mut MaybeUninit<Self::Lower>,
    ) -> wasmtime::Result<()> {
        self.text.linear_lower_to_flat(context, ty, destination)?;
        self.address.get_or_init(|| context.as_slice_mut().as_ptr().addr());
        Ok(())
    }

    fn linear_lower_to_memory<T>(
        &self,
        context: &mut LowerContext<'_, T>,
        ty: InterfaceType,
        offset: usize,
    ) -> wasmtime::Result<()> {
        self.text.linear_lower_to_memory(context, ty, offset)
    }
}
