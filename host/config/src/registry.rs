//! The `[schema_registry]` table.

use weir_formats::RegistrySettings;

use crate::{
    reader::{Reader, table},
    secret::{bearer_token, client_identity, pem, secret, web_url},
};

/// `None` if the table is missing or empty.
pub fn schema_registry() -> Reader<Option<RegistrySettings>> {
    const EXAMPLE: &str = "\"https://registry.example.com\"";
    table! {
        /// A registry with Confluent's API. Setting it turns [decoding](formats.md) on.
        url: web_url(format!("expected an http:// or https:// URL, such as {EXAMPLE}")).optional(),
        /// The user for basic authentication, or an API key. Needs `password`.
        username: secret(),
        /// The user's password, or the API key's secret.
        password: secret(),
        /// A bearer token, in place of a user.
        token: bearer_token(),
        /// The certificates to trust for the registry.
        ca: pem("CERTIFICATE").unless_set("the system's roots"),
        /// A client certificate. Needs `key`.
        certificate: pem("CERTIFICATE"),
        /// The unencrypted key of the client certificate.
        key: pem("PRIVATE KEY"),
        => |node| {
            let Some(url) = url else {
                return if node.entries()?.is_empty() { Ok(None) } else { Err(node.get("url").missing(EXAMPLE)) };
            };
            if url.path().contains(',') {
                return Err(node.get("url").error("names several servers; give one, or their load balancer"));
            }
            match ["username", "password", "token"].map(|key| node.get(key).is_set()) {
                [true, false, _] => return Err(node.get("password").missing("{ env = \"REGISTRY_PASSWORD\" }")),
                [false, true, _] => return Err(node.get("username").missing("\"weir\"")),
                [true, _, true] => return Err(node.get("token").error("cannot go with `username`; remove one")),
                _ => {}
            }
            let identity_pem = client_identity(node, &url, certificate, key)?;
            Ok(Some(RegistrySettings { url, login: username.zip(password), token, ca_pem: ca, identity_pem }))
        }
    }
}
