//! One entry of the allow-list. Each has its own clients, so its certificate and connections serve no other.

use std::{sync::Arc, time::Duration};

use reqwest::{
    Certificate, Client, ClientBuilder, Identity, Proxy,
    header::{HeaderMap, HeaderName, HeaderValue},
    redirect,
};
use url::Url;

use super::{
    connections::Connections,
    failure::{describe, origin},
    oauth2::{OAuth2, Tokens},
};
use crate::LoadError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// Not `Debug`: it holds secrets.
#[derive(Clone, PartialEq)]
pub struct HttpGrant {
    /// An origin, with a path prefix if only part of it is granted.
    pub url: Url,
    /// Set on every request, in place of the guest's own of the same name.
    pub headers: Vec<(String, String)>,
    /// Trusted in place of the system's roots.
    pub ca_pem: Option<Vec<u8>>,
    /// A client certificate and its key.
    pub identity_pem: Option<Vec<u8>>,
    pub oauth2: Option<OAuth2>,
    /// For its tokens too. It may hold a user and a password.
    pub proxy: Option<Url>,
}

impl HttpGrant {
    /// With no credentials.
    pub fn new(url: Url) -> Self {
        Self { url, headers: Vec::new(), ca_pem: None, identity_pem: None, oauth2: None, proxy: None }
    }
}

pub(super) struct Route {
    pub grant: HttpGrant,
    pub tokens: Option<Arc<Tokens>>,
    pub headers: HeaderMap,
    pub connections: Connections,
}

impl Route {
    pub fn new(grant: HttpGrant) -> Result<Self, LoadError> {
        let unusable = |cause| LoadError::HttpGrant { origin: origin(&grant.url), cause };
        check_url(&grant.url).map_err(|cause| unusable(cause.to_owned()))?;
        let headers = secret_headers(&grant.headers).map_err(unusable)?;
        let kept = grant.clone();
        let connections = Connections::new(move || client(&kept)).map_err(unusable)?;
        let tokens =
            grant.oauth2.as_ref().map(|oauth2| tokens(&grant, oauth2)).transpose().map_err(unusable)?;
        Ok(Self { grant, tokens, headers, connections })
    }

    pub fn prefix(&self) -> &str {
        self.grant.url.path().trim_end_matches('/')
    }

    /// The prefix ends at a whole segment: `/v1` covers `/v1/orders` and not `/v10`.
    pub fn covers(&self, url: &Url) -> bool {
        let beneath = |rest: &str| rest.is_empty() || rest.starts_with('/') && !climbs(rest);
        same_origin(&self.grant.url, url)
            && (self.prefix().is_empty() || url.path().strip_prefix(self.prefix()).is_some_and(beneath))
    }
}

pub(super) fn same_origin(one: &Url, other: &Url) -> bool {
    one.scheme() == other.scheme()
        && one.host() == other.host()
        && one.port_or_known_default() == other.port_or_known_default()
}

pub(super) fn has_credentials(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

/// Parsing resolved every plain `..`. Some servers also read `..%2f` and `..;` as one.
fn climbs(path: &str) -> bool {
    let path = path.to_ascii_lowercase().replace("%2e", ".").replace("%2f", "/").replace("%5c", "/");
    path.split(['/', ';']).any(|segment| segment == "..")
}

fn check_url(url: &Url) -> Result<(), &'static str> {
    if !matches!(url.scheme(), "http" | "https") {
        Err("it must start with http:// or https://")
    } else if has_credentials(url) {
        Err("its URL holds a user or password; give the grant an Authorization header instead")
    } else if url.query().is_some() || url.fragment().is_some() {
        Err("its URL has a query or fragment; give only an origin and a path prefix")
    } else {
        Ok(())
    }
}

fn secret_headers(headers: &[(String, String)]) -> Result<HeaderMap, String> {
    let parse = |(name, value): &(String, String)| {
        // A name that does not parse is often a whole header line, secret and all, so it is not shown.
        let name = HeaderName::try_from(name)
            .map_err(|_| "a header's name has a space, colon or other bad character")?;
        let mut value = HeaderValue::try_from(value)
            .map_err(|_| format!("the value of its header {name} has a line break or control code"))?;
        value.set_sensitive(true);
        Ok((name, value))
    };
    headers.iter().map(parse).collect()
}

fn client(grant: &HttpGrant) -> Result<Client, String> {
    let secure = grant.url.scheme() == "https";
    if !secure && (grant.ca_pem.is_some() || grant.identity_pem.is_some()) {
        return Err("it has a CA or client certificate, so it must start with https://".into());
    }
    let mut builder = builder(grant, secure && grant.ca_pem.is_none(), grant.ca_pem.as_deref())?;
    if let Some(pem) = &grant.identity_pem {
        let identity = Identity::from_pem(pem)
            .map_err(|_| "its client identity is not a certificate and an unencrypted key in PEM form")?;
        builder = builder.identity(identity);
    }
    builder.build().map_err(describe)
}

/// The identity provider may be public while the service is not, so both kinds of roots vouch for it.
fn tokens(grant: &HttpGrant, oauth2: &OAuth2) -> Result<Arc<Tokens>, String> {
    let trusts_system = oauth2.token_url.scheme() == "https" && oauth2.ca_pem.is_none();
    let builder = builder(grant, trusts_system, oauth2.ca_pem.as_deref().or(grant.ca_pem.as_deref()))?;
    Ok(Tokens::new(oauth2.clone(), builder.pool_max_idle_per_host(0).build().map_err(describe)?))
}

fn builder(grant: &HttpGrant, trusts_system: bool, ca_pem: Option<&[u8]>) -> Result<ClientBuilder, String> {
    let is_proxy_secure = grant.proxy.as_ref().is_some_and(|proxy| proxy.scheme() == "https");
    let mut builder = Client::builder()
        .no_proxy()
        .redirect(redirect::Policy::none())
        .user_agent(concat!("weir/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT)
        .tls_built_in_root_certs(trusts_system || is_proxy_secure && ca_pem.is_none());
    if let Some(proxy) = &grant.proxy {
        builder = builder.proxy(Proxy::all(proxy.clone()).map_err(|_| "its proxy is not an HTTP address")?);
    }
    if let Some(pem) = ca_pem {
        let roots = Certificate::from_pem_bundle(pem).ok().filter(|roots| !roots.is_empty());
        for root in roots.ok_or("its CA is not a certificate in PEM form")? {
            builder = builder.add_root_certificate(root);
        }
    }
    Ok(builder)
}
