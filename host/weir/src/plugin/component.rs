//! What a component says of itself, read from its outermost sections without compiling it.

use std::{fs::File, io::Read, path::Path, sync::Arc};

use anyhow::{Context, Result, bail};
use wasmparser::{Parser, Payload};
use weir_sandbox::{Digest, LoadError, MAX_PLUGIN_BYTES, World};

const PACKAGE: &str = "weir:worker/";

pub struct Component {
    pub bytes: Arc<[u8]>,
    pub digest: Digest,
    pub world: World,
    /// The SDKs export `stepped` only for an async handler.
    pub is_async: bool,
    /// Of interfaces, sorted.
    pub imports: Vec<String>,
    pub exports: Vec<String>,
}

impl Component {
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_PLUGIN_BYTES as u64 + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(bytes).with_context(|| path.display().to_string())
    }

    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        if bytes.len() > MAX_PLUGIN_BYTES {
            bail!("the file is larger than the {} MiB that a plugin may have", MAX_PLUGIN_BYTES >> 20);
        } else if Parser::is_core_wasm(&bytes) {
            bail!(LoadError::CoreModule);
        } else if !Parser::is_component(&bytes) {
            bail!(LoadError::NotWasm);
        }
        let Names { mut imports, exports } = Names::of(&bytes).map_err(|error| {
            anyhow::anyhow!("the component is damaged ({:?}); build or copy it again", error.message())
        })?;
        let has = |name: &str| exports.iter().any(|export| export == name);
        let world = [World::Handler, World::Policy]
            .into_iter()
            .find(|world| has("init") && has(world.entry()))
            .context("the component is neither a handler nor a policy; export one with the SDK")?;
        let is_async = world == World::Handler && has("weir:worker/stepped@1.0.0");
        // The others are types that the world's own functions use.
        imports.retain(|name| name.contains(':'));
        imports.sort();
        Ok(Self { digest: Digest::of(&bytes), bytes: bytes.into(), world, is_async, imports, exports })
    }

    /// Of the contract that it was built for.
    pub fn version(&self) -> Option<&str> {
        self.imports.iter().find_map(|name| Some(name.strip_prefix(PACKAGE)?.split_once('@')?.1))
    }
}

#[derive(Default)]
struct Names {
    imports: Vec<String>,
    exports: Vec<String>,
}

impl Names {
    fn of(bytes: &[u8]) -> wasmparser::Result<Self> {
        let (mut names, mut depth) = (Self::default(), 0);
        for payload in Parser::new(0).parse_all(bytes) {
            match payload? {
                Payload::Version { .. } => depth += 1,
                Payload::End(_) => depth -= 1,
                Payload::ComponentImportSection(section) if depth == 1 => {
                    for import in section {
                        names.imports.push(import?.name.name.to_owned());
                    }
                }
                Payload::ComponentExportSection(section) if depth == 1 => {
                    for export in section {
                        names.exports.push(export?.name.name.to_owned());
                    }
                }
                _ => {}
            }
        }
        Ok(names)
    }
}
