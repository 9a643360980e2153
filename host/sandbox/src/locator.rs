//! Finds where an instance's memory and stack lie in this process, so that their pages can be counted.
//!
//! Wasmtime shows a component's memory to the host only as the arguments of an import. So each plugin is
//! compiled with one more import, which takes a list, and one more export, which passes a range of the memory
//! straight to it. No guest code runs between the two, and none can call either.

use std::ptr;

use wasm_encoder::{
    CanonicalFunctionSection, CanonicalOption, ComponentExportKind, ComponentExportSection,
    ComponentImportSection, ComponentSection, ComponentTypeRef, ComponentTypeSection, ComponentValType,
    PrimitiveValType,
};
use wasmparser::{Parser, ValidPayload, Validator, WasmFeatures, types::Types};
use wasmtime::{
    Store,
    component::{Instance, Linker, WasmList},
};

use crate::{footprint::Place, state::State};

/// Of both the import and the export.
const NAME: &str = "weir-locate-instance";
/// An instance with several memories counts at its whole size, so any index will do.
const MEMORY: u32 = 0;

/// `None` if the component is invalid, or has no ordinary memory outside nested components.
pub(crate) fn append_to(component: &[u8]) -> Option<Vec<u8>> {
    let existing = types_of(component)?;
    let existing = existing.as_ref();
    let memory = (existing.memory_count() > MEMORY).then(|| existing.memory_at(MEMORY))?;
    if memory.memory64 || memory.shared || memory.initial == 0 || memory.page_size_log2.is_some() {
        return None;
    }
    // Each new item gets the next free index of its kind.
    let [list_type, import_type, export_type] = [0, 1, 2].map(|n| existing.component_type_count() + n);
    let [imported, lifted] = [0, 1].map(|n| existing.component_function_count() + n);
    let lowered = existing.function_count();

    let mut types = ComponentTypeSection::new();
    types.defined_type().list(PrimitiveValType::U8);
    types.function().params([("bytes", ComponentValType::Type(list_type))]).result(None);
    types
        .function()
        .params([("offset", PrimitiveValType::U32), ("length", PrimitiveValType::U32)])
        .result(None);
    let mut imports = ComponentImportSection::new();
    imports.import(NAME, ComponentTypeRef::Func(import_type));
    let mut functions = CanonicalFunctionSection::new();
    functions.lower(imported, [CanonicalOption::Memory(MEMORY)]).lift(lowered, export_type, []);
    let mut exports = ComponentExportSection::new();
    exports.export(NAME, ComponentExportKind::Func, lifted, None);

    let mut sections = Vec::new();
    types.append_to_component(&mut sections);
    imports.append_to_component(&mut sections);
    functions.append_to_component(&mut sections);
    exports.append_to_component(&mut sections);
    Some([component, &sections].concat())
}

/// Skips the bodies of functions, which the compiler validates.
fn types_of(component: &[u8]) -> Option<Types> {
    let mut validator = Validator::new_with_features(WasmFeatures::all());
    let mut outermost = None;
    for payload in Parser::new(0).parse_all(component) {
        if let ValidPayload::End(types) = validator.payload(&payload.ok()?).ok()? {
            outermost = Some(types);
        }
    }
    outermost
}

pub(crate) fn add_to_linker(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    linker.root().func_wrap(NAME, |store, (first_byte,): (WasmList<u8>,)| {
        let memory = first_byte.as_le_slice(&store).as_ptr().addr();
        // An import runs on the guest's stack.
        let stack = ptr::from_ref(&memory).addr();
        store.data().limiter.gauge().locate(Place { memory, stack });
        Ok(())
    })
}

/// Tells the instance's gauge its place.
pub(crate) async fn locate(instance: &Instance, store: &mut Store<State>) -> wasmtime::Result<()> {
    let export = instance.get_typed_func::<(u32, u32), ()>(&mut *store, NAME)?;
    export.call_async(store, (0, 1)).await
}
