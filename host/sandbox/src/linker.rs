//! What each world may import. A capability is linked whether granted or not, since some toolchains
//! import a whole world; using one without its grant is an error that the guest sees.

use wasmtime::{
    Engine,
    component::{Component, HasSelf, Linker},
};
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock;

use crate::{
    Grants,
    bindings::{
        self,
        policy::weir::worker::pressure,
        weir::worker::{clock, log, metrics},
    },
    state::State,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum World {
    Handler,
    Policy,
}

impl World {
    pub fn name(self) -> &'static str {
        match self {
            Self::Handler => "handler",
            Self::Policy => "policy",
        }
    }

    /// The export that does the work.
    pub fn entry(self) -> &'static str {
        match self {
            Self::Handler => "handle",
            Self::Policy => "decide",
        }
    }

    pub(crate) fn of(component: &Component) -> Option<Self> {
        [Self::Handler, Self::Policy].into_iter().find(|world| world.is_exported_by(component))
    }

    pub(crate) fn is_exported_by(self, component: &Component) -> bool {
        ["init", self.entry()].into_iter().all(|name| component.get_export_index(None, name).is_some())
    }

    pub(crate) fn linker(self, engine: &Engine) -> wasmtime::Result<Linker<State>> {
        let mut linker = Linker::new(engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        monotonic_clock::add_to_linker::<_, HasSelf<_>>(linker.allow_shadowing(true), |state| state)?;
        linker.allow_shadowing(false);
        // A JavaScript engine imports it in policies too, where no grant ever covers a request.
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
        // An SDK that serves both worlds leaves this type in handlers too. They can never hold one.
        pressure::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
        match self {
            Self::Handler => {
                bindings::SteppedHandler::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?
            }
            Self::Policy => {
                clock::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
                log::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
                metrics::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
            }
        }
        Ok(linker)
    }
}

impl bindings::weir::worker::types::Host for State {}

/// Whether the component both imports and is granted something outside the host.
pub(crate) fn reaches_out(component: &Component, grants: &Grants) -> bool {
    let outward = [
        ("weir:worker/http@", grants.http.is_some()),
        ("wasi:http/outgoing-handler@", grants.http.is_some()),
        ("weir:worker/sql@", grants.sql.is_some()),
        ("weir:worker/kv@", grants.kv.is_some()),
    ];
    component.component_type().imports(component.engine()).any(|(import, _)| {
        outward.iter().any(|(interface, granted)| *granted && import.starts_with(interface))
    })
}
