//! A pipeline's `allow` table: all that its plugin may reach. What is not granted is denied.

use std::{fmt, time::Duration};

use url::Url;
use weir_sandbox::{HttpGrant, OAuth2};
use weir_sql::SqlGrant;

use crate::{
    reader::{Reader, list_of, map_of, table},
    secret::{client_identity, database_url, headers, pem, secret, web_url},
    topics::topic_list,
    units::{GIB, HOUR, KIB},
    values::{choice, count, duration, flag, size, text},
};

#[derive(Clone, PartialEq)]
pub struct Allow {
    pub http: Vec<HttpGrant>,
    pub max_response: usize,
    pub publish: Vec<String>,
    pub sql: Option<SqlGrant>,
    pub kv: bool,
    /// Messages of one key may overtake each other.
    pub reorder: bool,
}

impl Allow {
    pub fn writes_sql(&self) -> bool {
        self.sql.as_ref().is_some_and(|sql| !sql.read_only)
    }
}

/// Shows no credentials, nor the paths of URLs, where some services keep their tokens.
impl fmt::Debug for Allow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origins: Vec<_> =
            self.http.iter().map(|grant| grant.url.origin().ascii_serialization()).collect();
        f.debug_struct("Allow")
            .field("http", &origins)
            .field("max_response", &self.max_response)
            .field("publish", &self.publish)
            .field("sql", &self.sql.is_some())
            .field("kv", &self.kv)
            .field("reorder", &self.reorder)
            .finish()
    }
}

pub fn allow() -> Reader<Allow> {
    table! {
        /// The addresses that the plugin may call.
        http: list_of(http_grant()).takes("list of secret URLs or tables"),
        /// The largest HTTP response body.
        max_response: size(KIB..=GIB).or("4MiB"),
        /// The topics that the plugin may write. Side topics are refused.
        publish: topic_list(),
        /// The database that the plugin may use.
        sql: sql_grant().optional(),
        /// Gives the plugin the pipeline's key-value space in the store.
        kv: flag().or(false),
        /// Accepts that messages of one key may overtake each other.
        reorder: flag().or(false),
        => |_| Ok(Allow { http, max_response, publish, sql, kv, reorder })
    }
}

fn http_grant() -> Reader<HttpGrant> {
    let grant = table! {
        /// A scheme, a host, a port and the start of a path. No credentials, query or wildcards.
        url: http_url(),
        /// Headers that the host adds to each request. The plugin never sees them.
        headers: headers(),
        /// The certificates to trust for this address.
        ca: pem("CERTIFICATE").unless_set("the system's roots"),
        /// A client certificate. Needs `key`.
        certificate: pem("CERTIFICATE"),
        /// The unencrypted key of the client certificate.
        key: pem("PRIVATE KEY"),
        /// Sends a [bearer token](push.md#oauth2), which the host gets with client credentials.
        oauth2: oauth2().optional().unless_set("off"),
        /// An HTTP proxy for these requests and their tokens. It may hold a user and password.
        proxy: web_url("expected a URL such as \"http://proxy.example.com:3128\"".to_owned()).optional(),
        => |node| {
            let identity = client_identity(node, &url, certificate, key)?;
            if oauth2.is_some() && headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization")) {
                return Err(node.get("oauth2").error("sets the Authorization header, as `headers` does; remove one"));
            }
            let (ca_pem, identity_pem) = (ca.map(String::into_bytes), identity.map(String::into_bytes));
            Ok(HttpGrant { url, headers, ca_pem, identity_pem, oauth2, proxy })
        }
    };
    grant.or_just("url")
}

fn oauth2() -> Reader<OAuth2> {
    const EXAMPLE: &str = "\"https://login.example.com/token\"";
    let required = |example| secret().required(example).map(Option::unwrap_or_default);
    table! {
        /// The identity provider's token endpoint.
        token_url: web_url(format!("expected an http:// or https:// URL, such as {EXAMPLE}")).required(EXAMPLE),
        /// The name that the provider knows Weir by.
        client_id: required("\"weir\""),
        /// Its secret.
        client_secret: required("{ env = \"CLIENT_SECRET\" }"),
        /// The scopes to ask for.
        scopes: list_of(text()),
        /// Further members of the request, as in `{ audience = "https://shop.example.com" }`.
        parameters: map_of(secret().map(Option::unwrap_or_default)).takes("table of secrets"),
        /// Where the id and the secret go. Some providers take them only in the body.
        credentials_in: choice(&[("header", false), ("body", true)]).or("header"),
        /// The certificates to trust for `token_url`.
        ca: pem("CERTIFICATE").unless_set("the system's roots and the grant's `ca`"),
        => |_| {
            let (credentials_in_body, ca_pem) = (credentials_in, ca.map(String::into_bytes));
            Ok(OAuth2 { token_url, client_id, client_secret, scopes, parameters, credentials_in_body, ca_pem })
        }
    }
}

fn http_url() -> Reader<Url> {
    const EXAMPLE: &str = "\"https://api.example.com/v1\"";
    let url = web_url(format!("expected an http:// or https:// URL, such as {EXAMPLE}"));
    url.required(EXAMPLE).then(|url, node| {
        if !url.username().is_empty() || url.password().is_some() {
            return Err(node
                .error("holds credentials; move them to an Authorization header in the grant's `headers`"));
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err(node.error("a grant covers a host and a path; remove the part from `?` or `#` on"));
        }
        if url.as_str().contains('*') {
            return Err(node.error("a grant has no wildcards; list each host, and end a path before the `*`"));
        }
        Ok(url)
    })
}

fn sql_grant() -> Reader<SqlGrant> {
    const MAX_POOL: usize = 10_000;
    let grant = table! {
        /// A `postgres://` or `mysql://` URL.
        url: database_url(&["postgres", "postgresql", "mysql", "mariadb"])
            .required("\"postgres://user@host/database\""),
        /// The plugin may only query.
        read_only: flag().or(false),
        /// The limit on connections at the start. If `pool_max` is lower, the default follows it.
        pool_min: count(1..=MAX_POOL).or(20),
        /// The most connections that this pipeline opens on each host.
        pool_max: count(1..=MAX_POOL).optional().unless_set(format!(
            "a [share of the server](sql.md#connections), up to {}",
            SqlGrant::DEFAULT_POOL_MAX
        )),
        /// The time in which the limit rises from `pool_min` to `pool_max`.
        warm_up: duration(Duration::ZERO..=HOUR).or("30s"),
        => |node| {
            let most = pool_max.unwrap_or(SqlGrant::DEFAULT_POOL_MAX);
            if pool_min > most && node.get("pool_min").is_set() {
                let problem = format!("is above pool_max ({most}); lower it, or raise that");
                return Err(node.get("pool_min").error(problem));
            }
            Ok(SqlGrant { url, read_only, pool_min: pool_min.min(most), pool_max, warm_up })
        }
    };
    grant.or_just("url")
}
