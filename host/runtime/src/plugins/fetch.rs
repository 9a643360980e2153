//! Reads a plugin's bytes from a file, an HTTPS address or the binary.

use std::{fs::File, io::Read, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{Certificate, Client, StatusCode, redirect};
use url::Url;
use weir_config::plugin::{Place, Source, too_large};
use weir_sandbox::MAX_PLUGIN_BYTES;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(15);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_mins(2);
const MAX_REDIRECTS: usize = 5;

/// The bytes, not yet [checked](Source::check).
pub async fn read(source: &Source) -> Result<Arc<[u8]>> {
    match &source.place {
        Place::File(path) => {
            read_file(path).with_context(|| format!("cannot read the plugin {}", source.place))
        }
        Place::Builtin(builtin) => Ok(super::builtin::bytes(*builtin).into()),
        Place::Url(url) => {
            download(source, url).await.with_context(|| format!("cannot fetch the plugin {}", source.place))
        }
    }
}

async fn download(source: &Source, url: &Url) -> Result<Arc<[u8]>> {
    let mut response = client(source)?.get(url.clone()).send().await.map_err(describe)?;
    ensure!(response.status() == StatusCode::OK, "the server answered {}", response.status());
    ensure!(response.content_length().unwrap_or(0) <= MAX_PLUGIN_BYTES as u64, "it {}", too_large());
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        ensure!(bytes.len() + chunk.len() <= MAX_PLUGIN_BYTES, "it {}", too_large());
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes.into())
}

fn client(source: &Source) -> Result<Client> {
    let redirects = redirect::Policy::custom(|attempt| match attempt.url().scheme() {
        "https" if attempt.previous().len() <= MAX_REDIRECTS => attempt.follow(),
        "https" => attempt.error(format!("more than {MAX_REDIRECTS} redirects")),
        _ => attempt.error("the server redirects to an address without TLS"),
    });
    let mut builder = Client::builder()
        .no_proxy()
        .redirect(redirects)
        .referer(false)
        .user_agent(concat!("weir/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(SILENCE_TIMEOUT)
        .timeout(DOWNLOAD_TIMEOUT)
        .tls_built_in_root_certs(source.ca_pem.is_none());
    if let Some(pem) = &source.ca_pem {
        let roots = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|roots| !roots.is_empty());
        for root in roots.context("its CA is not a certificate in PEM form")? {
            builder = builder.add_root_certificate(root);
        }
    }
    builder.build().map_err(describe)
}

/// Reads no more than it takes to see that a file is too large.
pub fn read_file(path: &Path) -> std::io::Result<Arc<[u8]>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_PLUGIN_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

/// The innermost cause says what happened, and holds no address.
fn describe(error: reqwest::Error) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::from(error.without_url()).root_cause())
}
