//! Runs plugins on wasmtime. A plugin cannot hurt the host or another pipeline, and reaches only
//! what its pipeline grants.

mod bindings;
mod budget;
mod calls;
mod capabilities;
mod digest;
mod error;
mod footprint;
mod function_cache;
mod gauge;
mod handled;
mod handler;
mod idle;
mod imports;
mod limiter;
mod limits;
mod linker;
mod locator;
mod marks;
mod options;
mod packed;
mod page_faults;
mod policy;
mod pool;
mod printable;
mod sandbox;
mod state;
mod stepped;
mod tally;
mod throttle;
mod ticker;
pub mod trace;
mod trap;
mod turns;
mod wire;

pub use budget::{Budget, HeldResults};
pub use calls::CallContext;
pub use capabilities::tape::{Exchange, Reply, Tape};
pub use capabilities::{
    http::{Http, HttpGrant, OAuth2},
    metrics::{Meters, PluginMetrics, Refusal},
};
pub use digest::{Digest, ParseDigestError};
pub use error::{Fault, InitError, LoadError};
pub use function_cache::FunctionCache;
pub use handled::Handled;
pub use handler::Handler;
pub use limits::MAX_PLUGIN_BYTES;
pub use linker::World;
pub use marks::{Identity, Marks};
pub use options::{Grants, PluginOptions};
pub use policy::Policy;
pub use sandbox::{Compiled, Sandbox};
