//! The `[admin]` table.

use std::{collections::HashSet, net::SocketAddr, path::PathBuf};

use crate::{
    reader::{Reader, list_of, map_of, table},
    secret::{Secret, bearer_token},
    values::{choice, path, text},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Admin {
    pub listen: SocketAddr,
    pub token: Option<Secret>,
    pub read_token: Option<Secret>,
    pub tokens: Vec<NamedToken>,
    pub tls: Option<AdminTls>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NamedToken {
    pub name: String,
    /// `None` if a lenient load could not read it.
    pub token: Option<Secret>,
    pub role: TokenRole,
    /// `None` for all.
    pub pipelines: Option<Vec<String>>,
}

/// Each may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TokenRole {
    Viewer,
    Operator,
    Deployer,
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
        /// More tokens, by the name that the journal gives them.
        tokens: named_tokens(),
        /// Serves [HTTPS](operating.md#tokens-and-tls) in place of HTTP.
        tls: tls().optional().unless_set("off"),
        => |node| {
            if token.is_some() && token == read_token {
                return Err(node.get("read_token").error("is the same as admin.token; give it another value"));
            }
            let mut seen = HashSet::<&str>::from_iter([&token, &read_token].into_iter().flatten().map(|it| &*it.0));
            if let Some(twice) = tokens.iter().find(|it| it.token.as_ref().is_some_and(|token| !seen.insert(&token.0))) {
                let problem = "is the same as another token; give it a value of its own";
                return Err(node.get("tokens").get(&twice.name).get("token").error(problem));
            }
            Ok(Admin { listen, token, read_token, tokens, tls })
        }
    }
}

fn named_tokens() -> Reader<Vec<NamedToken>> {
    const ROLES: [(&str, TokenRole); 3] =
        [("viewer", TokenRole::Viewer), ("operator", TokenRole::Operator), ("deployer", TokenRole::Deployer)];
    const LONGEST_NAME: usize = 64;
    let one = table! {
        /// [What it may do](releasing.md#tokens).
        role: choice(&ROLES).required("\"operator\""),
        /// Its value. Use printable ASCII without spaces.
        token: bearer_token().required("{ env = \"ONCALL_TOKEN\" }"),
        /// The pipelines for which it has that role. For the others it is a viewer.
        pipelines: list_of(text()).optional().unless_set("all"),
        => |node| {
            let name = node.name().to_owned();
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-@".contains(c);
            if !(1..=LONGEST_NAME).contains(&name.len()) || !name.chars().all(is_allowed) {
                return Err(node.error(format!("a token's name has up to {LONGEST_NAME} letters, digits and `._-@`")));
            }
            Ok(NamedToken { name, token: token.map(Secret), role, pipelines })
        }
    };
    map_of(one).map(|tokens| tokens.into_iter().map(|(_, token)| token).collect())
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
