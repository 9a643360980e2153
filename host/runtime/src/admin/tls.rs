//! The certificate of the admin address.

use std::{path::Path, sync::Arc};

use axum_server::tls_rustls::RustlsConfig;
use rustls::{
    ServerConfig,
    pki_types::{
        CertificateDer, PrivateKeyDer,
        pem::{self, PemObject},
    },
};
use weir_config::{AdminTls, ConfigError};

pub fn load(tls: &AdminTls) -> Result<RustlsConfig, ConfigError> {
    let chain = CertificateDer::pem_file_iter(&tls.certificate)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) })
        .map_err(|error| unreadable("certificate", &tls.certificate, &error))?;
    let key = PrivateKeyDer::from_pem_file(&tls.key).map_err(|error| unreadable("key", &tls.key, &error))?;
    #[expect(deprecated, reason = "it picks ring, the only provider that Weir builds")]
    let builder = ServerConfig::builder();
    let config = builder.with_no_client_auth().with_single_cert(chain, key).map_err(|error| {
        ConfigError::at("admin.tls", format!("{error}; name a certificate and the key that belongs to it"))
    })?;
    Ok(RustlsConfig::from_config(Arc::new(config)))
}

/// The parser's own message may quote a line of the key.
fn unreadable(what: &str, path: &Path, error: &pem::Error) -> ConfigError {
    let problem = match error {
        pem::Error::Io(error) => format!("cannot read {}: {error}; check the path", path.display()),
        _ => format!("{} holds no {what} in PEM format; name a file that does", path.display()),
    };
    ConfigError::at(format!("admin.tls.{what}"), problem)
}
