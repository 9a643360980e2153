//! A pipeline's `allow` table: all that its plugin may reach. What is not granted is denied.

use std::{fmt, time::Duration};

use reqwest::header::{HeaderName, HeaderValue};
use serde_json::Value;
use url::Url;
use weir_brokers::BrokerKind;
use weir_sandbox::HttpGrant;
use weir_sql::SqlGrant;

use super::{
    node::{Node, Result},
    secret,
    topics::topic_list,
    units::{GIB, HOUR, KIB, MIB, SECOND},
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
    pub(super) fn read(node: &Node, broker: BrokerKind) -> Result<Self> {
        node.only(&["http", "max_response", "publish", "sql", "kv", "reorder"])?;
        let sql = node.get("sql");
        Ok(Self {
            http: node.get("http").items().iter().map(http_grant).collect::<Result<_>>()?,
            max_response: node.get("max_response").size(KIB..=GIB)?.unwrap_or(4 * MIB),
            publish: topic_list(&node.get("publish"), broker)?,
            sql: sql.is_set().then(|| sql_grant(&sql)).transpose()?,
            kv: node.get("kv").flag()?,
            reorder: node.get("reorder").flag()?,
        })
    }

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

/// A grant is its URL alone, or a table with a `url` among these keys.
fn url_of_grant<'a>(grant: &Node<'a>, keys: &[&str]) -> Result<Node<'a>> {
    match grant.value {
        Some(Value::Object(table)) if !secret::is_reference(table) => {
            grant.only(keys).map(|()| grant.get("url"))
        }
        _ => Ok(grant.clone()),
    }
}

fn http_grant(node: &Node) -> Result<HttpGrant> {
    let url = http_url(&url_of_grant(node, &["url", "headers", "ca", "certificate", "key"])?)?;
    let (ca, certificate, key) = (node.get("ca"), node.get("certificate"), node.get("key"));
    if let Some(unused) =
        [&ca, &certificate, &key].into_iter().find(|tls| tls.is_set() && url.scheme() != "https")
    {
        return Err(unused.error("has no effect without TLS; use an https:// URL, or remove it"));
    }
    let identity = match (certificate.pem("CERTIFICATE")?, key.pem("PRIVATE KEY")?) {
        (Some(certificate), Some(key)) => Some(format!("{certificate}\n{key}\n")),
        (Some(_), None) => return Err(key.missing("\"client.key\"")),
        (None, Some(_)) => return Err(certificate.missing("\"client.pem\"")),
        (None, None) => None,
    };
    let headers = node.get("headers").entries()?;
    Ok(HttpGrant {
        url,
        headers: headers.iter().map(|(name, value)| header(name, value)).collect::<Result<_>>()?,
        ca_pem: ca.pem("CERTIFICATE")?.map(String::into_bytes),
        identity_pem: identity.map(String::into_bytes),
    })
}

fn http_url(node: &Node) -> Result<Url> {
    const EXAMPLE: &str = "\"https://api.example.com/v1\"";
    let text = node.secret()?.ok_or_else(|| node.missing(EXAMPLE))?;
    let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url =
        url.ok_or_else(|| node.error(format!("expected an http:// or https:// URL, such as {EXAMPLE}")))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(
            node.error("holds credentials; move them to an Authorization header in the grant's `headers`")
        );
    }
    if url.query().is_some() || url.fragment().is_some() {
        return Err(node.error("a grant covers a host and a path; remove the part from `?` or `#` on"));
    }
    if url.as_str().contains('*') {
        return Err(node.error("a grant has no wildcards; list each host, and end a path before the `*`"));
    }
    Ok(url)
}

pub(super) fn header(name: &str, node: &Node) -> Result<(String, String)> {
    if HeaderName::try_from(name).is_err() {
        return Err(node.error("is not a header name; use letters, digits and dashes"));
    }
    let value = node.secret()?.unwrap_or_default();
    if HeaderValue::try_from(&value).is_err() {
        return Err(node.error("the value has a line break or a control character; remove it"));
    }
    Ok((name.to_owned(), value))
}

fn sql_grant(node: &Node) -> Result<SqlGrant> {
    const MAX_POOL: usize = 10_000;
    let url = url_of_grant(node, &["url", "read_only", "pool_min", "pool_max", "warm_up"])?;
    let pool_max = node.get("pool_max").count(1..=MAX_POOL)?;
    let most = pool_max.unwrap_or(SqlGrant::DEFAULT_POOL_MAX);
    let pool_min = node.get("pool_min").count(1..=MAX_POOL)?.unwrap_or(most.min(20));
    if pool_min > most {
        return Err(node
            .get("pool_min")
            .error(format!("is above pool_max ({most}); lower it, or raise that")));
    }
    Ok(SqlGrant {
        url: database_url(&url, &["postgres", "postgresql", "mysql", "mariadb"])?,
        read_only: node.get("read_only").flag()?,
        pool_min,
        pool_max,
        warm_up: node.get("warm_up").duration(Duration::ZERO..=HOUR)?.unwrap_or(30 * SECOND),
    })
}

/// Only the scheme is checked here: each driver has a URL dialect of its own.
pub(super) fn database_url(node: &Node, schemes: &[&str]) -> Result<String> {
    let text = node.secret()?.ok_or_else(|| node.missing("\"postgres://user@host/database\""))?;
    match text.trim().split_once("://") {
        Some((scheme, _)) if schemes.contains(&scheme) => Ok(text.trim().to_owned()),
        _ => Err(node.error(format!("expected a URL that begins with {}://", schemes.join(":// or ")))),
    }
}
