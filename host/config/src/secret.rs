//! Values that may be secrets: written in place, or named as `{ env = "NAME" }` or `{ file = "path" }`.
//!
//! No error here quotes the value, and [`Secret`] hides it from `Debug`.

use std::{fmt, io, path::Path};

use reqwest::header::{HeaderName, HeaderValue};
use serde_json::{Value, json};
use url::Url;

use crate::{
    document::read_text,
    error::Result,
    node::Node,
    reader::{Reader, map_of, table},
    shape::Shape,
    values::{path, text},
};

/// The host of a URL whose secret could not be read. No such name can exist.
pub const UNREAD_HOST: &str = "unread-secret.invalid";

#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// `None` if it is not set, or could not be read in a lenient load.
pub fn secret() -> Reader<Option<String>> {
    let shape = Shape::new("", json!({ "type": ["string", "number", "boolean"] }));
    let in_place = Reader::new(shape, |node| match node.value {
        None => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.clone())),
        Some(plain @ (Value::Number(_) | Value::Bool(_))) => Ok(Some(plain.to_string())),
        Some(_) => Err(node.expected("text, { env = \"NAME\" } or { file = \"path\" }")),
    });
    in_place.or_table(reference()).takes("secret").unless_set("none")
}

/// One that could not be read has this scheme and [`UNREAD_HOST`], so that what it configures stays on.
pub fn secret_url(scheme: &'static str) -> Reader<String> {
    let mut url = secret().map(move |url| url.unwrap_or_else(|| format!("{scheme}://{UNREAD_HOST}")));
    url.shape = text().shape.or(&reference().shape);
    url.takes("secret URL")
}

pub fn web_url(problem: String) -> Reader<Url> {
    secret_url("https").then(move |text, node| {
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or_else(|| node.error(&problem))
    })
}

/// Only the scheme is checked here: each driver has a URL dialect of its own.
pub fn database_url(schemes: &'static [&str]) -> Reader<String> {
    secret_url(schemes[0]).then(move |text, node| match text.trim().split_once("://") {
        Some((scheme, _)) if schemes.contains(&scheme) => Ok(text.trim().to_owned()),
        _ => Err(node.error(format!("expected a URL that begins with {}://", schemes.join(":// or ")))),
    })
}

/// The names and values of HTTP headers.
pub fn headers() -> Reader<Vec<(String, String)>> {
    let header = secret().then(|value, node| {
        if HeaderName::try_from(node.name()).is_err() {
            return Err(node.error("is not a header name; use letters, digits and dashes"));
        }
        if value.as_ref().is_some_and(|value| HeaderValue::try_from(value).is_err()) {
            return Err(node.error("the value has a line break or a control character; remove it"));
        }
        Ok(value)
    });
    map_of(header)
        .takes("table of secrets")
        .map(|headers| headers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
}

pub fn bearer_token() -> Reader<Option<String>> {
    secret().then(|token, node| match token {
        Some(token) if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) => {
            Err(node.error("cannot go in an Authorization header; use printable ASCII without spaces"))
        }
        token => Ok(token),
    })
}

/// Checks the table's `ca`, `certificate` and `key`, and joins the last two.
pub fn client_identity(
    node: &Node,
    url: &Url,
    certificate: Option<String>,
    key: Option<String>,
) -> Result<Option<String>> {
    let tls = ["ca", "certificate", "key"].map(|key| node.get(key));
    if let Some(unused) = tls.iter().find(|key| key.is_set() && url.scheme() != "https") {
        return Err(unused.error("has no effect without TLS; use an https:// URL, or remove it"));
    }
    match (node.get("certificate").is_set(), node.get("key").is_set()) {
        (true, false) => Err(node.get("key").missing("\"client.key\"")),
        (false, true) => Err(node.get("certificate").missing("\"client.pem\"")),
        _ => Ok(certificate.zip(key).map(|(certificate, key)| format!("{certificate}\n{key}\n"))),
    }
}

/// Like a secret, except that plain text is a path unless it is itself PEM.
pub fn pem(label: &'static str) -> Reader<Option<String>> {
    secret().takes("PEM").then(move |text, node| {
        let directory = &node.document.directory;
        let pem = match node.value {
            Some(Value::String(path)) if !path.contains("-----BEGIN ") => {
                // Not quoted, since it may be a key that lacks its first line.
                let read = read_secret(node, &directory.join(path)).map_err(|error| {
                    format!("cannot read this file: {error}; relative paths start at {}", directory.display())
                });
                unless_unread(node, read)?
            }
            _ => text,
        };
        if pem.as_ref().is_some_and(|pem| !pem.contains(&format!("{label}-----"))) {
            let label = label.to_lowercase();
            return Err(node.error(format!("holds no {label} in PEM format; name a file that does")));
        }
        Ok(pem)
    })
}

pub fn reference() -> Reader<Option<String>> {
    let mut reference = table! {
        /// The environment variable that holds the value.
        env: text().optional(),
        /// The file that holds the value.
        file: path().optional(),
        => |node| {
            let read = match (env, file) {
                (Some(name), None) => variable(node, &name),
                (None, Some(path)) => read_secret(node, &path)
                    .map_err(|error| format!("cannot read {}: {error}; check the path", path.display())),
                _ => return Err(node.error("needs exactly one of `env` and `file`")),
            };
            // Editors and `echo` end a file with a line break that is no part of the secret.
            let trimmed = read.and_then(|text| match text.trim_end_matches(['\r', '\n']) {
                "" => Err("names a variable or file that is empty; put the value there".to_owned()),
                text => Ok(text.to_owned()),
            });
            unless_unread(node, trimmed)
        }
    };
    reference.shape.schema["minProperties"] = 1.into();
    reference.shape.schema["maxProperties"] = 1.into();
    reference.unlisted()
}

/// Notes what the file held, so that a host can tell when it has changed.
fn read_secret(node: &Node, path: &Path) -> io::Result<String> {
    let text = read_text(path)?;
    node.document.secret_files.borrow_mut().push((path.to_owned(), text.clone()));
    Ok(text)
}

fn variable(node: &Node, name: &str) -> Result<String, String> {
    node.document.environment.get(name).map(str::to_owned).ok_or_else(|| {
        // Anything else may be the secret itself, pasted where its variable's name belongs.
        let is_usual_name = name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
        let shown = if is_usual_name { name } else { "that `env` names" };
        format!("the environment variable {shown} is not set; set it before starting Weir")
    })
}

/// A lenient load notes a secret that could not be read, and goes on without it.
fn unless_unread(node: &Node, read: Result<String, String>) -> Result<Option<String>> {
    match (read, &node.document.unread_secrets) {
        (Ok(text), _) => Ok(Some(text)),
        (Err(problem), Some(unread)) => {
            unread.borrow_mut().push((node.keys.clone(), node.error(problem)));
            Ok(None)
        }
        (Err(problem), None) => Err(node.error(problem)),
    }
}
