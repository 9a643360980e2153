//! The `[admin]` table.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use super::{
    node::{Node, Result},
    secret::Secret,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Admin {
    pub listen: SocketAddr,
    pub token: Option<Secret>,
    pub read_token: Option<Secret>,
    pub tls: Option<AdminTls>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AdminTls {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// What commands trust, if not the system's roots.
    pub ca: Option<PathBuf>,
}

impl Admin {
    pub(super) fn read(node: &Node) -> Result<Self> {
        node.only(&["listen", "token", "read_token", "tls"])?;
        let (token, read_token) = (token(&node.get("token"))?, token(&node.get("read_token"))?);
        if token.is_some() && token == read_token {
            return Err(node.get("read_token").error("is the same as admin.token; give it another value"));
        }
        let tls = node.get("tls");
        Ok(Self {
            listen: listen(&node.get("listen"))?,
            token,
            read_token,
            tls: tls.is_set().then(|| AdminTls::read(&tls)).transpose()?,
        })
    }
}

impl AdminTls {
    fn read(node: &Node) -> Result<Self> {
        node.only(&["certificate", "key", "ca"])?;
        let required = |key, example| node.get(key).path()?.ok_or_else(|| node.get(key).missing(example));
        Ok(Self {
            certificate: required("certificate", "\"admin.pem\"")?,
            key: required("key", "\"admin.key\"")?,
            ca: node.get("ca").path()?,
        })
    }
}

fn listen(node: &Node) -> Result<SocketAddr> {
    let Some(text) = node.text()? else { return Ok((Ipv4Addr::LOCALHOST, 9470).into()) };
    let address = text.replace("localhost:", "127.0.0.1:").parse();
    address.map_err(|_| {
        node.error(format!("{text:?} is not an IP address and port, such as \"127.0.0.1:9470\""))
    })
}

fn token(node: &Node) -> Result<Option<Secret>> {
    match node.secret()? {
        Some(token) if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) => {
            Err(node.error("cannot go in an Authorization header; use printable ASCII without spaces"))
        }
        token => Ok(token.map(Secret)),
    }
}
