//! Values that may be secrets: written in place, or named as `{ env = "NAME" }` or `{ file = "path" }`.
//!
//! No error here quotes the value, and [`Secret`] hides it from `Debug`.

use std::{fmt, path::Path};

use serde_json::{Map, Value};

use super::{
    document::read_text,
    node::{Node, Result},
};

const SOURCES: [&str; 2] = ["env", "file"];
const PEM_START: &str = "-----BEGIN ";

#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

pub(super) fn is_reference(table: &Map<String, Value>) -> bool {
    SOURCES.iter().any(|source| table.contains_key(*source))
}

impl Node<'_> {
    pub fn secret(&self) -> Result<Option<String>> {
        match self.value {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.clone())),
            Some(plain @ (Value::Number(_) | Value::Bool(_))) => Ok(Some(plain.to_string())),
            Some(Value::Object(_)) => self.referenced().map(Some),
            Some(_) => Err(self.expected("text, { env = \"NAME\" } or { file = \"path\" }")),
        }
    }

    /// Like a secret, except that plain text is a path unless it is itself PEM.
    pub fn pem(&self, label: &str) -> Result<Option<String>> {
        let pem = match self.value {
            Some(Value::String(path)) if !path.contains(PEM_START) => {
                // Not quoted, since it may be a key that lacks its first line.
                let pem = read_text(&self.document.directory.join(path));
                let directory = self.document.directory.display();
                Some(pem.map_err(|error| {
                    self.error(format!("cannot read this file: {error}; relative paths start at {directory}"))
                })?)
            }
            _ => self.secret()?,
        };
        match pem {
            Some(pem) if !pem.contains(&format!("{label}-----")) => {
                Err(self
                    .error(format!("holds no {} in PEM format; name a file that does", label.to_lowercase())))
            }
            pem => Ok(pem),
        }
    }

    fn referenced(&self) -> Result<String> {
        self.only(&SOURCES)?;
        let text = match (self.get("env").text()?, self.get("file").path()?) {
            (Some(name), None) => self.variable(name)?,
            (None, Some(path)) => self.file(&path)?,
            _ => return Err(self.error("needs exactly one of `env` and `file`")),
        };
        // Editors and `echo` end a file with a line break that is no part of the secret.
        match text.trim_end_matches(['\r', '\n']) {
            "" => Err(self.error("names a variable or file that is empty; put the value there")),
            text => Ok(text.to_owned()),
        }
    }

    fn variable(&self, name: &str) -> Result<String> {
        if let Some(text) = self.document.environment.get(name) {
            return Ok(text.to_owned());
        }
        // Anything else may be the secret itself, pasted where its variable's name belongs.
        let is_usual_name = name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
        let shown = if is_usual_name { name } else { "that `env` names" };
        Err(self.error(format!("the environment variable {shown} is not set; set it before starting Weir")))
    }

    fn file(&self, path: &Path) -> Result<String> {
        read_text(path)
            .map_err(|error| self.error(format!("cannot read {}: {error}; check the path", path.display())))
    }
}
