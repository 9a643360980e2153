//! What one instance may take from the host, whatever it does.

use wasmtime::ResourceLimiter;

use crate::{Fault, budget::Charge, footprint};

pub const MAX_PLUGIN_BYTES: usize = 64 << 20;
/// For the outcome of one message.
pub const MAX_PUBLISH_RECORDS: usize = 1000;
/// Keys, payloads and headers in the outcome of one message.
pub const MAX_PUBLISH_BYTES: usize = 16 << 20;

pub(crate) const REQUESTS_PER_MESSAGE: i64 = 10_000;
pub(crate) const WASM_STACK_BYTES: usize = 512 << 10;
/// Host functions, TLS included, run on the same stack as the guest, in what the guest cannot use.
pub(crate) const FIBER_STACK_BYTES: usize = 2 << 20;
pub(crate) const TRAP_FRAMES: usize = 48;
pub(crate) const HANDLES: usize = 1024;
/// An instance that holds more after a call is replaced. JavaScript's engine leaves handles to its
/// garbage collector, which need not run before the table is full.
pub(crate) const HANDLES_KEPT: usize = HANDLES / 4;
pub(crate) const RANDOM_BYTES: u64 = 1 << 20;
const TABLE_ELEMENTS: usize = 200_000;
const CORE_INSTANCES: usize = 256;
const TABLES: usize = 16;
/// Each reserves 4 GiB of the process's address space.
const MEMORIES: usize = 4;
/// What an instance takes beside its memory and tables: its store, the stack that it has used, page tables.
const UPKEEP_BYTES: usize = 48 << 10;
/// An instance is measured when it has grown, after 1, 2, 4 and so on calls, and then this often.
const CALLS_PER_MEASURE: u64 = 1024;

/// Counts all of an instance's memories together, and likewise its tables, and charges them to the budget.
pub(crate) struct Limiter {
    limit_bytes: usize,
    used_bytes: usize,
    warm_bytes: usize,
    table_elements: usize,
    memories: usize,
    /// Of `used_bytes`, what the memories began with.
    initial_bytes: usize,
    file_bytes: usize,
    address: Option<usize>,
    charge: Charge,
    /// As last measured, with all growth since.
    cost_bytes: usize,
    has_grown: bool,
    calls: u64,
}

impl Limiter {
    pub fn new(limit_bytes: usize, file_bytes: usize, charge: Charge) -> Self {
        Self {
            limit_bytes,
            used_bytes: 0,
            warm_bytes: 0,
            table_elements: 0,
            memories: 0,
            initial_bytes: 0,
            file_bytes,
            address: None,
            charge,
            cost_bytes: 0,
            has_grown: false,
            calls: 0,
        }
    }

    /// What the instance holds now is what it needs to exist; the rest is growth.
    pub fn mark_warm(&mut self, address: Option<usize>, usual_bytes: usize) {
        (self.warm_bytes, self.address) = (self.used_bytes, address);
        self.measure();
        // Its first call will probably make it like the others.
        self.charge.settle(self.cost_bytes.max(usual_bytes));
    }

    pub fn end_call(&mut self) {
        self.calls += 1;
        if self.has_grown || self.calls.is_power_of_two() || self.calls.is_multiple_of(CALLS_PER_MEASURE) {
            self.measure();
            self.charge.settle(self.cost_bytes);
        }
    }

    /// Where pages cannot be counted, all growth counts, and as much of the rest as the component could fill.
    fn measure(&mut self) {
        let only_memory = self.address.filter(|_| self.memories == 1);
        let written = only_memory.and_then(|address| footprint::written_bytes(address, self.used_bytes));
        let estimate = self.used_bytes - self.initial_bytes.saturating_sub(self.file_bytes);
        self.cost_bytes =
            UPKEEP_BYTES + self.table_elements * size_of::<usize>() + written.unwrap_or(estimate);
        self.has_grown = false;
    }

    /// Linear memory never shrinks. Retiring at half the headroom keeps a slow leak from failing a call.
    pub fn has_outgrown(&self) -> bool {
        self.used_bytes - self.warm_bytes > (self.limit_bytes - self.warm_bytes) / 2
    }
}

impl ResourceLimiter for Limiter {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        let used_bytes = self.used_bytes.saturating_add(desired.saturating_sub(current));
        if used_bytes > self.limit_bytes {
            // A mere refusal would surface as the guest allocator's abort, which names no cause.
            return Err(Fault::Memory { limit_bytes: self.limit_bytes }.into());
        }
        self.used_bytes = used_bytes;
        if current == 0 {
            self.memories += 1;
            self.initial_bytes += desired;
        } else {
            self.cost_bytes += desired.saturating_sub(current);
            self.charge.grow_to(self.cost_bytes);
            self.has_grown = true;
        }
        Ok(true)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        let elements = self.table_elements.saturating_add(desired.saturating_sub(current));
        wasmtime::ensure!(elements <= TABLE_ELEMENTS, "its tables went past {TABLE_ELEMENTS} elements");
        self.table_elements = elements;
        Ok(true)
    }

    fn instances(&self) -> usize {
        CORE_INSTANCES
    }

    fn tables(&self) -> usize {
        TABLES
    }

    fn memories(&self) -> usize {
        MEMORIES
    }
}
