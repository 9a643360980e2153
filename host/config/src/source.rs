//! `handler`, `degraded_handler` and `policy`: a path or a URL, alone or in a table that can pin it.

use crate::{
    error::Result,
    node::Node,
    plugin::{Place, Source, parse_digest},
    reader::{Reader, table},
    secret::{pem, secret_url},
    values::text,
};

pub fn source() -> Reader<Source> {
    let short = text().takes("path, `https://` or `oci://` URL, `builtin:NAME`").then(|text, node| {
        let place = Place::parse(&text, &node.document.directory).map_err(|problem| node.error(problem))?;
        Ok(existing(node, place)?.into())
    });
    let digest = text().then(|text, node| parse_digest(&text).map_err(|problem| node.error(problem)));
    short.or_table(table! {
        /// The component's file, or `builtin:NAME`. Give this or `url`.
        path: text().takes("path").optional(),
        /// The `https://` or `oci://` URL from which to fetch the component.
        url: secret_url("https").optional(),
        /// The component's SHA-256 digest. Any other content is refused.
        sha256: digest.optional(),
        /// The authority that signed the certificate of `url`.
        ca: pem("CERTIFICATE").unless_set("the system's roots"),
        /// The whole pipeline loads only what [cosign signed](releasing.md#signatures) with this key.
        public_key: pem("PUBLIC KEY"),
        => |node| {
            let place = match (path, url) {
                (Some(_), None) if node.get("ca").is_set() => {
                    return Err(node.get("ca").error("has no effect without `url`; remove it"));
                }
                (Some(text), None) => {
                    let key = node.get("path");
                    match Place::parse(&text, &node.document.directory).map_err(|problem| key.error(problem))? {
                        Place::Url(_) | Place::Oci(_) => return Err(key.error("is an address; give it as `url`")),
                        place => existing(&key, place)?,
                    }
                }
                (None, Some(url)) => Place::url(&url).map_err(|problem| node.get("url").error(problem))?,
                _ => return Err(node.error("needs exactly one of `path` and `url`")),
            };
            Ok(Source { place, sha256, ca_pem: ca, public_key })
        }
    })
}

fn existing(node: &Node, place: Place) -> Result<Place> {
    let problem = match place.path().map(std::fs::metadata) {
        Some(Err(error)) => error.to_string(),
        Some(Ok(found)) if !found.is_file() => "it is not a file".to_owned(),
        _ => return Ok(place),
    };
    let fix = "name a built .wasm component (relative paths start at the configuration file)";
    Err(node.error(format!("cannot read {place}: {problem}; {fix}")))
}
