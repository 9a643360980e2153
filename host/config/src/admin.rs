//! The `[admin]` table.

use std::{net::SocketAddr, path::PathBuf};

use crate::{
    reader::{Reader, table},
    secret::{Secret, bearer_token},
    values::{path, text},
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

pub fn admin() -> Reader<Admin> {
    table! {
        /// The IP address and port of the admin API and the dashboard.
        listen: address().or("127.0.0.1:9470"),
        /// The token that may change things. Use printable ASCII without spaces.
        token: token(),
        /// The token that may only read. It must differ from `token`.
        read_token: token(),
        /// Serves [HTTPS](operating.md#tokens-and-tls) in place of HTTP.
        tls: tls().optional().unless_set("off"),
        => |node| {
            if token.is_some() && token == read_token {
                return Err(node.get("read_token").error("is the same as admin.token; give it another value"));
            }
            Ok(Admin { listen, token, read_token, tls })
        }
    }
}

fn tls() -> Reader<AdminTls> {
    table! {
        /// The host's certificate, as a PEM file.
        certificate: path().required("\"admin.pem\""),
        /// The certificate's key, as a PEM file.
        key: path().required("\"admin.key\""),
        /// The authority that commands trust beside the system's roots, as a PEM file.
        ca: path().optional().unless_set("the certificate itself"),
        => |_| Ok(AdminTls { certificate, key, ca })
    }
}

fn address() -> Reader<SocketAddr> {
    text().then(|text, node| {
        text.replace("localhost:", "127.0.0.1:").parse().map_err(|_| {
            node.error(format!("{text:?} is not an IP address and port, such as \"127.0.0.1:9470\""))
        })
    })
}

fn token() -> Reader<Option<Secret>> {
    bearer_token().unless_set("generated in `data_dir`").map(|token| token.map(Secret))
}
