//! Where traces and metrics go, and how. Exporters are built inside the runtime, and connect on first use.

use std::time::Duration;

use anyhow::Context;
use http::{HeaderName, HeaderValue};
use opentelemetry::KeyValue;
use opentelemetry_otlp::{
    Compression, MetricExporter, Protocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig,
    tonic_types::transport::{Certificate, ClientTlsConfig, Identity},
};
use opentelemetry_sdk::{
    Resource,
    resource::{EnvResourceDetector, TelemetryResourceDetector},
};
use url::Url;
use weir_config::ConfigError;

use super::{
    http_client::Client,
    variables::{Variable, Variables},
};

pub(super) const LONGEST_WAIT_MS: u64 = 3_600_000;
const DEFAULT_TIMEOUT_MS: u64 = 10_000;
const PROTOCOLS: [(&str, Protocol); 3] =
    [("http/protobuf", Protocol::HttpBinary), ("http/json", Protocol::HttpJson), ("grpc", Protocol::Grpc)];

type Pem = Vec<u8>;

#[derive(Clone, Copy)]
pub(super) enum Signal {
    Traces,
    Metrics,
}

/// One signal's collector. Not `Debug`: it may hold a key. The exporter reads the headers itself.
pub(super) struct Destination {
    pub endpoint: Url,
    pub protocol: Protocol,
    pub timeout: Duration,
    compression: Option<Compression>,
    /// It takes the place of the system's roots.
    authority: Option<Pem>,
    /// A certificate and its key.
    identity: Option<(Pem, Pem)>,
}

/// `None` unless the variables ask for metrics by OTLP.
pub fn metric_exporter() -> anyhow::Result<Option<MetricExporter>> {
    let variables = Variables::of_process();
    let Some(to) = Destination::read(&variables, Signal::Metrics)? else { return Ok(None) };
    if let Some(temporality) = variables.get("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE") {
        temporality.choice(&[("cumulative", ()), ("delta", ()), ("lowmemory", ())])?;
    }
    let exporter = match to.protocol {
        Protocol::Grpc => to.over_grpc(MetricExporter::builder().with_tonic()).build(),
        _ => to.over_http(MetricExporter::builder().with_http())?.build(),
    };
    Ok(Some(exporter.context("cannot export metrics")?))
}

/// Who sends. `host` is its name in the fleet. The variables override every attribute.
pub fn resource(host: &str) -> Resource {
    let name = Variables::of_process().get("OTEL_SERVICE_NAME").map(|name| name.value.to_owned());
    Resource::builder_empty()
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_attributes([
            KeyValue::new("service.name", "weir"),
            KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
            KeyValue::new("service.instance.id", host.to_owned()),
            KeyValue::new("host.name", gethostname::gethostname().display().to_string()),
        ])
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(name.map(|name| KeyValue::new("service.name", name)))
        .build()
}

impl Signal {
    fn name(self) -> &'static str {
        match self {
            Self::Traces => "TRACES",
            Self::Metrics => "METRICS",
        }
    }

    /// `OTEL_EXPORTER_OTLP_<SIGNAL>_<KEY>`, or else the variable that all signals share.
    fn option<'a>(self, variables: &'a Variables, key: &str) -> Option<Variable<'a>> {
        let own = variables.get(&format!("OTEL_EXPORTER_OTLP_{}_{key}", self.name()));
        own.or_else(|| variables.get(&format!("OTEL_EXPORTER_OTLP_{key}")))
    }

    fn is_exported(self, variables: &Variables) -> Result<bool, ConfigError> {
        if variables.get("OTEL_SDK_DISABLED").map_or(Ok(false), Variable::flag)? {
            return Ok(false);
        }
        let Some(exporters) = variables.get(&format!("OTEL_{}_EXPORTER", self.name())) else {
            return Ok(self.option(variables, "ENDPOINT").is_some());
        };
        let known: &[_] = match self {
            Self::Traces => &[("otlp", true), ("none", false)],
            // `/metrics` is served in any case.
            Self::Metrics => &[("otlp", true), ("prometheus", false), ("none", false)],
        };
        exporters.items().try_fold(false, |any, exporter| Ok(any | exporter.choice(known)?))
    }

    fn endpoint(self, variables: &Variables, protocol: Protocol) -> Result<Url, ConfigError> {
        let is_grpc = protocol == Protocol::Grpc;
        let default = Variable {
            name: "OTEL_EXPORTER_OTLP_ENDPOINT",
            value: if is_grpc { "http://localhost:4317" } else { "http://localhost:4318" },
        };
        let given = self.option(variables, "ENDPOINT").unwrap_or(default);
        let is_insecure = self.option(variables, "INSECURE").map_or(Ok(false), Variable::flag)?;
        let scheme = match (is_grpc && !given.value.contains("://"), is_insecure) {
            (false, _) => "",
            (true, false) => "https://",
            (true, true) => "http://",
        };
        let url = Url::parse(&format!("{scheme}{}", given.value)).ok();
        let mut url = url.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
            given.error("expected an http:// or https:// URL, such as http://collector:4318")
        })?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(given.error("holds credentials; move them to OTEL_EXPORTER_OTLP_HEADERS"));
        }
        if !is_grpc && given.name == default.name {
            let base = url.path().trim_end_matches('/');
            url.set_path(&format!("{base}/v1/{}", self.name().to_lowercase()));
        }
        Ok(url)
    }
}

impl Destination {
    /// `None` if the signal is not to be exported.
    pub fn read(variables: &Variables, signal: Signal) -> Result<Option<Self>, ConfigError> {
        if !signal.is_exported(variables)? {
            return Ok(None);
        }
        let option = |key| signal.option(variables, key);
        if let Some(attributes) = variables.get("OTEL_RESOURCE_ATTRIBUTES") {
            attributes.check_pairs(|name, _| !name.is_empty())?;
        }
        if let Some(headers) = option("HEADERS") {
            headers.check_pairs(|name, value| {
                HeaderName::try_from(name).is_ok() && HeaderValue::try_from(value).is_ok()
            })?;
        }
        let protocol = option("PROTOCOL").map_or(Ok(Protocol::HttpBinary), |name| name.choice(&PROTOCOLS))?;
        let timeout_ms = option("TIMEOUT")
            .map_or(Ok(DEFAULT_TIMEOUT_MS), |ms| ms.number("milliseconds", 1..=LONGEST_WAIT_MS))?;
        let compressions = [("gzip", Some(Compression::Gzip)), ("none", None)];
        Ok(Some(Self {
            endpoint: signal.endpoint(variables, protocol)?,
            protocol,
            timeout: Duration::from_millis(timeout_ms),
            compression: option("COMPRESSION").map_or(Ok(None), |name| name.choice(&compressions))?,
            authority: option("CERTIFICATE").map(certificates).transpose()?,
            identity: identity(option("CLIENT_CERTIFICATE"), option("CLIENT_KEY"))?,
        }))
    }

    pub fn protocol_name(&self) -> &'static str {
        PROTOCOLS.iter().find(|(_, protocol)| *protocol == self.protocol).map_or("", |&(name, _)| name)
    }

    pub fn span_exporter(&self) -> anyhow::Result<SpanExporter> {
        let exporter = match self.protocol {
            Protocol::Grpc => self.over_grpc(SpanExporter::builder().with_tonic()).build(),
            _ => self.over_http(SpanExporter::builder().with_http())?.build(),
        };
        exporter.context("cannot export traces")
    }

    fn seek<Builder: WithExportConfig>(&self, builder: Builder) -> Builder {
        builder.with_endpoint(self.endpoint.as_str()).with_protocol(self.protocol).with_timeout(self.timeout)
    }

    fn over_grpc<Builder: WithExportConfig + WithTonicConfig>(&self, builder: Builder) -> Builder {
        let mut builder = self.seek(builder);
        if let Some(compression) = self.compression {
            builder = builder.with_compression(compression);
        }
        if self.endpoint.scheme() == "http" {
            return builder;
        }
        let mut tls = match &self.authority {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some((certificate, key)) = &self.identity {
            tls = tls.identity(Identity::from_pem(certificate, key));
        }
        builder.with_tls_config(tls.timeout(self.timeout))
    }

    fn over_http<Builder: WithExportConfig + WithHttpConfig>(
        &self,
        builder: Builder,
    ) -> anyhow::Result<Builder> {
        // A redirect would take the headers, which hold credentials, to another server.
        let mut client = reqwest::Client::builder()
            .timeout(self.timeout)
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .tls_built_in_root_certs(self.endpoint.scheme() == "https" && self.authority.is_none());
        if let Some(pem) = &self.authority {
            for root in reqwest::Certificate::from_pem_bundle(pem)? {
                client = client.add_root_certificate(root);
            }
        }
        if let Some((certificate, key)) = &self.identity {
            client = client.identity(client_identity(certificate, key)?);
        }
        let client = client.build().context("cannot use the certificates for the OpenTelemetry collector")?;
        let builder = self.seek(builder).with_http_client(Client::new(client));
        Ok(match self.compression {
            Some(compression) => builder.with_compression(compression),
            None => builder,
        })
    }
}

fn certificates(path: Variable) -> Result<Pem, ConfigError> {
    let pem = path.file()?;
    match reqwest::Certificate::from_pem_bundle(&pem) {
        Ok(found) if !found.is_empty() => Ok(pem),
        _ => Err(path.error("its file holds no certificate in PEM form")),
    }
}

fn identity(certificate: Option<Variable>, key: Option<Variable>) -> Result<Option<(Pem, Pem)>, ConfigError> {
    match (certificate, key) {
        (None, None) => Ok(None),
        (Some(certificate), None) => Err(certificate.error("needs OTEL_EXPORTER_OTLP_CLIENT_KEY as well")),
        (None, Some(key)) => Err(key.error("needs OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE as well")),
        (Some(certificate), Some(key)) => {
            let (certificate, pem) = (certificates(certificate)?, key.file()?);
            client_identity(&certificate, &pem)
                .map_err(|_| key.error("its file holds no unencrypted private key in PEM form"))?;
            Ok(Some((certificate, pem)))
        }
    }
}

fn client_identity(certificate: &[u8], key: &[u8]) -> reqwest::Result<reqwest::Identity> {
    reqwest::Identity::from_pem(&[certificate, key].join(&b'\n'))
}
