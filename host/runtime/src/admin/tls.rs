//! The certificate of the admin address.

use std::{path::Path, sync::Arc, time::Duration};

use axum_server::tls_rustls::RustlsConfig;
use rustls::{
    ServerConfig,
    pki_types::{
        CertificateDer, PrivateKeyDer,
        pem::{self, PemObject},
    },
};
use tokio::{fs, time::sleep};
use tracing::{info, warn};
use weir_config::{AdminTls, ConfigError};

const LOOK_INTERVAL: Duration = Duration::from_secs(2);

/// Serves the files anew whenever they have changed. Runs until it is dropped.
pub async fn keep_current(files: AdminTls, served: RustlsConfig) {
    let (mut seen, mut is_first) = (None, true);
    loop {
        let contents = tokio::try_join!(fs::read(&files.certificate), fs::read(&files.key)).ok();
        if contents != seen {
            seen = contents;
            // The two files do not change at the same moment, so a pair that does not match may soon do so.
            match load(&files) {
                Ok(renewed) => {
                    served.reload_from_config(renewed.get_inner());
                    if !is_first {
                        info!("serving the renewed admin certificate");
                    }
                }
                Err(error) => warn!(%error, "still serving the earlier admin certificate"),
            }
        }
        is_first = false;
        sleep(LOOK_INTERVAL).await;
    }
}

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
