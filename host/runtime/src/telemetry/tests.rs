//! What the variables are taken to mean. Nothing here connects.

use super::{
    otlp::{Destination, Signal},
    traces::Settings,
    variables::Variables,
};

/// From `NAME=value` lines, where `~` stands for `OTEL_EXPORTER_OTLP_`.
fn variables(lines: &[&str]) -> Variables {
    let lines = lines.iter().map(|line| line.replace('~', "OTEL_EXPORTER_OTLP_"));
    Variables::from_iter(lines.map(|line| line.split_once('=').map(|(a, b)| (a.into(), b.into())).unwrap()))
}

/// Of traces and of metrics.
fn endpoints(lines: &[&str]) -> [String; 2] {
    let to = |signal| Destination::read(&variables(lines), signal).unwrap();
    [Signal::Traces, Signal::Metrics]
        .map(|signal| to(signal).map(|to| to.endpoint.into()).unwrap_or_default())
}

#[test]
fn a_signal_is_exported_only_if_it_has_an_endpoint_or_an_exporter() {
    assert_eq!(endpoints(&[]), ["", ""]);
    assert_eq!(endpoints(&["~ENDPOINT= ", "OTEL_SERVICE_NAME=shop"]), ["", ""]);
    assert_eq!(endpoints(&["~ENDPOINT=http://c", "OTEL_SDK_DISABLED=True"]), ["", ""]);
    assert_eq!(endpoints(&["~ENDPOINT=http://c", "OTEL_TRACES_EXPORTER=none"]), ["", "http://c/v1/metrics"]);
    assert_eq!(
        endpoints(&["~ENDPOINT=http://c", "OTEL_METRICS_EXPORTER=prometheus"]),
        ["http://c/v1/traces", ""]
    );
    assert_eq!(
        endpoints(&["OTEL_METRICS_EXPORTER=otlp, prometheus"]),
        ["", "http://localhost:4318/v1/metrics"]
    );
}

#[test]
fn only_the_shared_endpoint_of_http_gets_a_path() {
    let shared = "~ENDPOINT=https://c:1/base/\n";
    assert_eq!(
        endpoints(&[shared, "~TRACES_ENDPOINT=http://t/in"]),
        ["http://t/in", "https://c:1/base/v1/metrics"]
    );
    let grpc = ["~ENDPOINT=c:4317", "~PROTOCOL=GRPC", "~METRICS_INSECURE=true"];
    assert_eq!(endpoints(&grpc), ["https://c:4317/", "http://c:4317/"]);
}

#[test]
fn a_bad_value_names_its_variable_and_no_secret() {
    for bad in [
        "~ENDPOINT=c:4318",
        "~ENDPOINT=https://user:s3cret@c",
        "~TRACES_PROTOCOL=thrift",
        "~HEADERS=authorization: s3cret",
        "~HEADERS=a=1,bad name=s3cret",
        "~TIMEOUT=10s",
        "~COMPRESSION=zstd",
        "~INSECURE=1",
        "~CERTIFICATE=Cargo.toml",
        "~CLIENT_KEY=s3cret",
        "~CERTIFICATE=s3cret",
        "OTEL_SDK_DISABLED=yes",
        "OTEL_TRACES_EXPORTER=jaeger",
        "OTEL_TRACES_SAMPLER=xray",
        "OTEL_TRACES_SAMPLER_ARG=1%",
        "OTEL_TRACES_SAMPLER_ARG=5",
        "OTEL_TRACES_SAMPLER_ARG=NaN",
        "OTEL_BSP_MAX_QUEUE_SIZE=0",
        "OTEL_BSP_MAX_QUEUE_SIZE=99999999999",
        "OTEL_RESOURCE_ATTRIBUTES=team",
    ] {
        let all = variables(&["~ENDPOINT=http://c", "OTEL_TRACES_SAMPLER=traceidratio", bad]);
        let error = Settings::read(&all).err().unwrap_or_else(|| panic!("{bad} was taken")).to_string();
        let name = bad.split('=').next().unwrap().replace('~', "OTEL_EXPORTER_OTLP_");
        assert!(error.starts_with(&format!("{name}: ")) && !error.contains("s3cret"), "{bad}: {error}");
    }
}
