//! Runs plugins on wasmtime. A plugin cannot hurt the host or another pipeline, and reaches only
//! what its pipeline grants.

mod bindings;
mod budget;
mod capabilities;
mod digest;
mod error;
mod footprint;
mod gauge;
mod handler;
mod limits;
mod linker;
mod options;
mod packed;
mod policy;
mod pool;
mod sandbox;
mod state;
mod stock;
mod tally;
mod throttle;
mod ticker;
pub mod trace;
mod trap;
mod turns;
mod wire;

pub use budget::{Budget, HeldResults};
pub use capabilities::{
    http::{Http, HttpGrant},
    metrics::{Meters, PluginMetrics, Refusal},
    sql::{Database, PoolUse, SqlError, SqlGrant, Transaction},
};
pub use digest::{Digest, ParseDigestError};
pub use error::{Fault, LoadError};
pub use handler::{Handled, Handler};
pub use limits::MAX_PLUGIN_BYTES;
pub use linker::World;
pub use options::{Grants, PluginOptions};
pub use policy::Policy;
pub use sandbox::{Compiled, Sandbox};
pub use weir_store::Kv;
