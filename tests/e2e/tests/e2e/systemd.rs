//! The unit file, as systemd reads it.

use std::{fs, process::Command};

use weir_services::install;
use weir_test_support::{output_of, weir_binary};

const UNIT: &str = include_str!("../../../../config/systemd/weir.service");

#[test]
fn systemd_takes_the_unit_without_a_complaint() {
    let dir = tempfile::tempdir().unwrap();
    let unit = dir.path().join("weir.service");
    // It also checks that the programs are there.
    install::program("kill", "procps").unwrap();
    fs::write(&unit, UNIT.replace("/usr/local/bin/weir", &weir_binary().display().to_string())).unwrap();
    let mut verify = Command::new(install::program("systemd-analyze", "systemd").unwrap());
    verify.args(["verify", "--recursive-errors=no"]).arg(unit);
    let output = output_of(verify);
    assert!(output.code == Some(0) && !output.text().contains("weir.service"), "{}", output.text());
}
