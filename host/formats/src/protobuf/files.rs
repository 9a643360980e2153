//! Compiles a Protobuf schema with what it imports.

use std::collections::HashMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use prost_reflect::{FileDescriptor, prost::Message, prost_types::FileDescriptorProto};
use protox::{
    Compiler, Error,
    file::{ChainFileResolver, File, FileResolver, GoogleFileResolver},
};

use crate::texts::Texts;

const MAIN: &str = "weir-registry-schema.proto";
const IMPLIED: &str = include_str!("implied.txt");
/// An `Any` may hold these, whether or not the schema imports them.
const WELL_KNOWN: [&str; 6] = ["duration", "empty", "field_mask", "struct", "timestamp", "wrappers"];

pub fn compile(texts: &Texts) -> Result<FileDescriptor, String> {
    let registered = texts.references.iter().cloned().chain([(MAIN.to_owned(), texts.main.clone())]);
    let mut resolver = ChainFileResolver::new();
    resolver.add(GoogleFileResolver::new());
    resolver.add(Files(implied().chain(registered).collect()));
    let names =
        WELL_KNOWN.map(|name| format!("google/protobuf/{name}.proto")).into_iter().chain([MAIN.to_owned()]);
    let mut compiler = Compiler::with_file_resolver(resolver);
    compiler.open_files(names).map_err(|error| error.to_string())?;
    compiler.descriptor_pool().get_file_by_name(MAIN).ok_or_else(|| "it holds no file".to_owned())
}

/// Confluent's Python serializer registers a descriptor in base64, where others register text.
pub fn as_descriptor(text: &str) -> Option<FileDescriptorProto> {
    FileDescriptorProto::decode(&*STANDARD.decode(text.trim()).ok()?).ok()
}

pub fn implied() -> impl Iterator<Item = (String, String)> {
    let files = IMPLIED.split("\n// file: ").skip(1).filter_map(|file| file.split_once('\n'));
    files.map(|(name, text)| (name.to_owned(), format!("syntax = \"proto3\";\n{text}")))
}

struct Files(HashMap<String, String>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        let text = self.0.get(name).ok_or_else(|| Error::file_not_found(name))?;
        match as_descriptor(text) {
            Some(file) => {
                Ok(File::from_file_descriptor_proto(FileDescriptorProto { name: Some(name.into()), ..file }))
            }
            None => File::from_source(name, text),
        }
    }
}
