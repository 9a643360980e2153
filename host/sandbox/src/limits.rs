//! What one instance may take from the host, whatever it does.

pub const MAX_PLUGIN_BYTES: usize = 64 << 20;
/// For the outcome of one message.
pub const MAX_PUBLISH_RECORDS: usize = 1000;
/// Keys, payloads and headers in the outcome of one message.
pub const MAX_PUBLISH_BYTES: usize = 16 << 20;

pub(crate) const REQUESTS_PER_MESSAGE: i64 = 10_000;
/// HTTP requests and `kv` operations, for each message of a call. Further ones wait for their turn.
pub(crate) const REQUESTS_AT_ONCE: usize = 16;
/// Of an async handler.
pub(crate) const CALLS_PER_INSTANCE: usize = 1024;
pub(crate) const WASM_STACK_BYTES: usize = 512 << 10;
/// Host functions, TLS included, run on the same stack as the guest, in what the guest cannot use.
pub(crate) const FIBER_STACK_BYTES: usize = 2 << 20;
pub(crate) const TRAP_FRAMES: usize = 48;
pub(crate) const HANDLES: usize = 1024;
/// An instance that holds more after a call is replaced. JavaScript's engine leaves handles to its
/// garbage collector, which need not run before the table is full.
pub(crate) const HANDLES_KEPT: usize = HANDLES / 4;
pub(crate) const RANDOM_BYTES: u64 = 1 << 20;
pub(crate) const TABLE_ELEMENTS: usize = 200_000;
pub(crate) const CORE_INSTANCES: usize = 256;
pub(crate) const TABLES: usize = 16;
/// Each reserves 4 GiB of the process's address space.
pub(crate) const MEMORIES: usize = 4;
