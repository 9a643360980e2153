//! Reads a plugin and its signatures from a file, an HTTPS address, a registry or the binary.

use std::{
    fs::File,
    io::{ErrorKind, Read},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{Certificate, Client, StatusCode, redirect};
use url::Url;
use weir_config::plugin::{Place, Source, too_large};
use weir_sandbox::MAX_PLUGIN_BYTES;

use super::{
    oci::Repository,
    signature::{MAX_SIGNATURES_BYTES, Signature},
    timeouts::{CONNECT_TIMEOUT, SILENCE_TIMEOUT},
};

/// Added to the name of a plugin's file.
const SIGNATURE_ENDINGS: [&str; 2] = [".sigstore.json", ".sig"];
const DOWNLOAD_TIMEOUT: Duration = Duration::from_mins(2);
const MAX_REDIRECTS: usize = 5;

#[derive(Debug, thiserror::Error)]
#[error("the server answered {0}")]
struct Answered(StatusCode);

/// Not yet [checked](Source::check).
#[derive(Clone)]
pub struct Package {
    pub bytes: Arc<[u8]>,
    pub signatures: Vec<Signature>,
}

pub async fn read(source: &Source, with_signatures: bool) -> Result<Package> {
    let (place, mut signatures) = (&source.place, Vec::new());
    let beside = SIGNATURE_ENDINGS.into_iter().filter(|_| with_signatures);
    let parse = |bytes: &[u8], ending| {
        Signature::parse(&String::from_utf8_lossy(bytes))
            .with_context(|| format!("cannot use {place}{ending}"))
    };
    let bytes = match place {
        Place::Builtin(builtin) => super::builtin::bytes(*builtin).into(),
        Place::File(path) => {
            for ending in beside {
                let mut name = path.clone().into_os_string();
                name.push(ending);
                match read_up_to(name.as_ref(), MAX_SIGNATURES_BYTES) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    read => signatures.extend(parse(
                        &read.with_context(|| format!("cannot read {place}{ending}"))?,
                        ending,
                    )?),
                }
            }
            let is_reference = path.to_string_lossy().contains("@sha256:");
            let hint = if is_reference { " (a registry's address starts with oci://)" } else { "" };
            read_file(path).with_context(|| format!("cannot read the plugin {place}{hint}"))?
        }
        Place::Url(url) => {
            let (unfetched, client) = (|| format!("cannot fetch the plugin {place}"), client(source));
            let client = client.with_context(unfetched)?;
            let bytes = download(&client, url).await.with_context(unfetched)?;
            for ending in beside {
                let mut other = url.clone();
                other.set_path(&format!("{}{ending}", url.path()));
                match download(&client, &other).await {
                    // An object store forbids what it does not have.
                    Err(error)
                        if matches!(
                            error.downcast_ref(),
                            Some(Answered(StatusCode::NOT_FOUND | StatusCode::FORBIDDEN))
                        ) => {}
                    text => signatures.extend(parse(
                        &text.with_context(|| format!("cannot fetch {place}{ending}"))?,
                        ending,
                    )?),
                }
            }
            bytes
        }
        Place::Oci(url) => {
            let pull = async {
                let repository = Repository::open(url, source.ca_pem.as_deref()).await?;
                let (bytes, manifest) = repository.pull().await?;
                if with_signatures {
                    signatures = repository.signatures(&manifest).await?;
                }
                Ok(bytes)
            };
            let pulled = tokio::time::timeout(DOWNLOAD_TIMEOUT, pull).await;
            let pulled = pulled.unwrap_or_else(|_| Err(anyhow!("it takes longer than {DOWNLOAD_TIMEOUT:?}")));
            pulled.with_context(|| format!("cannot fetch the plugin {place}"))?
        }
    };
    Ok(Package { bytes, signatures })
}

async fn download(client: &Client, url: &Url) -> Result<Arc<[u8]>> {
    let mut response = client.get(url.clone()).send().await.map_err(describe)?;
    ensure!(response.status() == StatusCode::OK, Answered(response.status()));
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
    read_up_to(path, MAX_PLUGIN_BYTES)
}

fn read_up_to(path: &Path, most_bytes: usize) -> std::io::Result<Arc<[u8]>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(most_bytes as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

/// The innermost cause says what happened, and holds no address.
fn describe(error: reqwest::Error) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::from(error.without_url()).root_cause())
}
