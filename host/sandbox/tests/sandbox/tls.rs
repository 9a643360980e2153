//! A server with a private CA that demands a client certificate. The keys are made by `openssl` for each run.

use std::{fs, net::TcpListener, path::Path, process::Command, sync::Arc};

use axum::Router;
use axum_server::tls_rustls::RustlsConfig;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use weir_sandbox::HttpGrant;

use crate::{
    http::{fetcher, post},
    support::*,
};

const SIGNED: &str =
    "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";

/// The certificate and its key.
fn issue(folder: &Path, name: &str, signing: &str) -> (Vec<u8>, Vec<u8>) {
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2 \
         -subj /CN={name} -out {name}.pem -keyout {name}.key {signing}"
    );
    let output = Command::new("openssl").args(arguments.split_whitespace()).current_dir(folder).output();
    let output = output.expect("openssl is installed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let read = |extension| fs::read(folder.join(name).with_extension(extension)).unwrap();
    (read("pem"), read("key"))
}

#[expect(deprecated, reason = "the builders pick ring, the only provider that Weir builds")]
fn serve(ca: &[u8], (certificate, key): (Vec<u8>, Vec<u8>)) -> String {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca).unwrap()).unwrap();
    let config = ServerConfig::builder()
        .with_client_cert_verifier(WebPkiClientVerifier::builder(roots.into()).build().unwrap())
        .with_single_cert(
            vec![CertificateDer::from_pem_slice(&certificate).unwrap()],
            PrivateKeyDer::from_pem_slice(&key).unwrap(),
        )
        .unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let server = axum_server::from_tcp_rustls(listener, RustlsConfig::from_config(Arc::new(config))).unwrap();
    tokio::spawn(server.serve(Router::new().fallback(async || "ok").into_make_service()));
    url
}

#[tokio::test]
async fn a_grant_brings_its_own_ca_and_client_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let (ca, _) = issue(folder.path(), "ca", "");
    let (other_ca, _) = issue(folder.path(), "other", "");
    let url = serve(&ca, issue(folder.path(), "server", SIGNED));
    let identity = <[_; 2]>::from(issue(folder.path(), "client", SIGNED)).concat();
    let try_with = async |ca: Option<&[u8]>, identity: Option<&[u8]>| {
        let grant =
            HttpGrant { ca_pem: ca.map(Vec::from), identity_pem: identity.map(Vec::from), ..grant(&url) };
        post(&fetcher("fetch", vec![grant]).await, &url).await
    };

    assert_eq!(try_with(Some(&ca), Some(&identity)).await, "200 ok");
    assert_says(try_with(None, Some(&identity)).await, "UnknownIssuer");
    assert_says(try_with(Some(&other_ca), Some(&identity)).await, "UnknownIssuer");
    assert_says(try_with(Some(&ca), None).await, "Error::");
}
