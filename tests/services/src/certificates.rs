//! A throwaway CA, and its certificate for a database server on `127.0.0.1`.

use std::{path::Path, process::Command};

use anyhow::Result;

use crate::{install, process::run};

pub const CA: &str = "ca.pem";
pub const CERTIFICATE: &str = "server.pem";
pub const KEY: &str = "server.key";

pub fn write(dir: &Path) -> Result<()> {
    let openssl = install::program("openssl", "openssl")?;
    let common = "req -x509 -nodes -days 3650 -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    let ca = format!("{common} -subj /CN=weir-test-ca -keyout ca.key -out {CA}");
    let server = format!(
        "{common} -subj /CN=127.0.0.1 -keyout {KEY} -out {CERTIFICATE} -CA {CA} -CAkey ca.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    );
    for step in [ca, server] {
        run(Command::new(&openssl).current_dir(dir).args(step.split(' ')))?;
    }
    Ok(())
}
