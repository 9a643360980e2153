//! The C toolchain and headers that librdkafka's build needs.

use std::process::Command;

use anyhow::Result;
use weir_services::{install, process::run};

const PROGRAMS: [(&str, &str); 3] = [("c++", "g++"), ("make", "make"), ("pkg-config", "pkg-config")];
const LIBRARIES: [(&str, &str); 3] =
    [("openssl", "libssl-dev"), ("libcurl", "libcurl4-openssl-dev"), ("zlib", "zlib1g-dev")];

pub fn install_missing() -> Result<()> {
    for (program, package) in PROGRAMS {
        install::program(program, package)?;
    }
    for (library, package) in LIBRARIES {
        if run(Command::new("pkg-config").args(["--exists", library])).is_err() {
            install::debian_packages(&[package])?;
        }
    }
    Ok(())
}
