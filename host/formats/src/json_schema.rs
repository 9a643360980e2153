//! JSON Schema. The JSON is checked and handed on as it is, so every digit stays.

use std::error::Error;

use jsonschema::{Draft, Retrieve, Uri, Validator};
use serde_json::Value;

use crate::{limits, misfit::Misfit, texts::Texts};

pub struct JsonSchema {
    validator: Validator,
    title: Option<String>,
}

/// A schema refers only to what the registry has. Nothing is fetched by its address.
struct References(Vec<(String, Value)>);

impl JsonSchema {
    pub fn compile(texts: &Texts) -> Result<Self, String> {
        let parse = |text| serde_json::from_str::<Value>(text).map_err(|error| error.to_string());
        let main = parse(&texts.main)?;
        let references = texts.references.iter().map(|(name, text)| Ok((name.clone(), parse(text)?)));
        let references = References(references.collect::<Result<_, String>>()?);
        // As Confluent's serializers do: draft 7 unless it says, and `format` only annotates.
        let mut options = jsonschema::options().with_retriever(references).should_validate_formats(false);
        if main.get("$schema").is_none() {
            options = options.with_draft(Draft::Draft7);
        }
        let validator = options.build(&main).map_err(|error| error.to_string())?;
        Ok(Self { validator, title: main.get("title").and_then(Value::as_str).map(str::to_owned) })
    }

    pub fn name(&self) -> Option<&str> {
        self.title.as_deref()
    }

    pub fn check(&self, json: &[u8]) -> Result<(), Misfit> {
        let value = limits::parse_json(json)?;
        self.validator.validate(&value).map_err(|error| {
            let misfit = Misfit::new(format!("it breaks the rule {}", error.schema_path()));
            let steps = error.instance_path().as_str().rsplit('/').filter(|step| !step.is_empty());
            steps.fold(misfit.quoting(error.masked()), Misfit::in_item)
        })
    }
}

impl Retrieve for References {
    fn retrieve(&self, uri: &Uri<String>) -> Result<Value, Box<dyn Error + Send + Sync>> {
        // A relative name has been resolved against its schema's `$id`.
        let is_named = |name: &str| {
            let name = name.trim_start_matches(['.', '/']).trim_end_matches('#');
            uri.as_str().strip_suffix(name).is_some_and(|base| base.is_empty() || base.ends_with('/'))
        };
        let found = self.0.iter().filter(|(name, _)| is_named(name)).max_by_key(|(name, _)| name.len());
        Ok(found.ok_or("it is not among the schema's references")?.1.clone())
    }
}
