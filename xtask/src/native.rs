//! The C toolchain that the builds of librdkafka and OpenSSL need.

use anyhow::Result;
use weir_services::install;

const PROGRAMS: [(&str, &str); 2] = [("c++", "build-essential"), ("make", "build-essential")];

pub fn install_missing() -> Result<()> {
    PROGRAMS.into_iter().try_for_each(|(program, package)| install::program(program, package).map(drop))
}
