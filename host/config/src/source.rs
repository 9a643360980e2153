//! `handler`, `degraded_handler` and `policy`: a path or a URL, alone or in a table that can pin it.

use serde_json::Value;

use super::node::{Node, Result};
use crate::plugin::{Place, Source, parse_digest};

pub(super) fn source(node: &Node) -> Result<Option<Source>> {
    if !matches!(node.value, Some(Value::Object(_))) {
        let Some(text) = node.text()? else { return Ok(None) };
        let place = Place::parse(text, &node.document.directory).map_err(|problem| node.error(problem))?;
        return Ok(Some(Source { place: existing(node, place)?, sha256: None, ca_pem: None }));
    }
    node.only(&["path", "url", "sha256", "ca"])?;
    let (path, url, sha256, ca) = (node.get("path"), node.get("url"), node.get("sha256"), node.get("ca"));
    let place = match (path.path()?, url.secret()?) {
        (Some(_), None) if ca.is_set() => return Err(ca.error("has no effect without `url`; remove it")),
        (Some(file), None) => existing(&path, Place::File(file))?,
        (None, Some(text)) => Place::url(&text).map_err(|problem| url.error(problem))?,
        _ => return Err(node.error("needs exactly one of `path` and `url`")),
    };
    let pin = sha256.text()?.map(parse_digest).transpose().map_err(|problem| sha256.error(problem))?;
    Ok(Some(Source { place, sha256: pin, ca_pem: ca.pem("CERTIFICATE")? }))
}

fn existing(node: &Node, place: Place) -> Result<Place> {
    let problem = match place.path().map(std::fs::metadata) {
        Some(Err(error)) => error.to_string(),
        Some(Ok(found)) if !found.is_file() => "it is not a file".to_owned(),
        _ => return Ok(place),
    };
    let mend = "name a built .wasm component (relative paths start at the configuration file)";
    Err(node.error(format!("cannot read {place}: {problem}; {mend}")))
}
