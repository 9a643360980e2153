//! What the TLS clients for RabbitMQ and RocketMQ share.

use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore,
    client::WantsClientCert,
    pki_types::{CertificateDer, pem::PemObject},
};

pub fn system_certificates() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

/// Leaves out what cannot be read.
pub fn certificates_in(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
}

/// A client that trusts these authorities, and no other.
pub fn trusting(authorities: Vec<CertificateDer<'_>>) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    #[expect(deprecated, reason = "it picks ring, the only provider that Weir builds")]
    ClientConfig::builder().with_root_certificates(roots)
}
