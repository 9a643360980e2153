//! Plugins in a registry, in the layout that the CNCF gives Wasm: a manifest with one layer, the component.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures_util::StreamExt;
use oci_client::{
    Client, Reference, RegistryOperation,
    client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol},
    errors::{OciDistributionError, OciErrorCode},
    manifest::{OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, OciDescriptor},
    secrets::RegistryAuth,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{task::spawn_blocking, time::timeout};
use url::{Host, Position, Url};
use weir_sandbox::{Digest, MAX_PLUGIN_BYTES, Marks};

use super::{
    signature::{Document, MAX_SIGNATURES_BYTES, Signature},
    timeouts::{CONNECT_TIMEOUT, SILENCE_TIMEOUT},
};

const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_TYPE: &str = "application/wasm";
const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";
const SIGNATURE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";
/// Of each of cosign's two layouts.
const MOST_SIGNATURES: usize = 16;
const CREDENTIAL_HELPER_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Repository {
    client: Client,
    reference: Reference,
    login: RegistryAuth,
    /// Why there is none, if so.
    no_login: &'static str,
}

/// A manifest, or an index of them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Listing {
    layers: Vec<OciDescriptor>,
    manifests: Vec<Value>,
}

impl Repository {
    /// One on this machine is spoken to without TLS, as Docker does, unless `ca_pem` is given.
    pub async fn open(url: &Url, ca_pem: Option<&str>) -> Result<Self> {
        let (registry, name) =
            (&url[Position::BeforeHost..Position::AfterPort], url.path().trim_matches('/'));
        let named = Reference::try_from(format!("registry.invalid/{name}")).map_err(|error| {
            anyhow!("it is no reference such as oci://registry.example.com/orders:1.2 ({error})")
        })?;
        let (registry, repository) = (registry.to_owned(), named.repository().to_owned());
        let reference = match named.digest() {
            Some(digest) => Reference::with_digest(registry, repository, digest.to_owned()),
            None => Reference::with_tag(registry, repository, named.tag().unwrap_or("latest").to_owned()),
        };
        let is_local = match Host::parse(url.host_str().unwrap_or_default())? {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(address) => address.is_loopback(),
            Host::Ipv6(address) => address.is_loopback(),
        };
        let root = |pem: &str| Certificate { encoding: CertificateEncoding::Pem, data: pem.into() };
        let client = Client::try_from(ClientConfig {
            protocol: if is_local && ca_pem.is_none() { ClientProtocol::Http } else { ClientProtocol::Https },
            extra_root_certificates: Vec::from_iter(ca_pem.map(root)),
            use_monolithic_push: true,
            connect_timeout: Some(CONNECT_TIMEOUT),
            read_timeout: Some(SILENCE_TIMEOUT),
            user_agent: concat!("weir/", env!("CARGO_PKG_VERSION")),
            ..ClientConfig::default()
        })?;
        let (login, no_login) = login(reference.resolve_registry()).await?;
        Ok(Self { client, reference, login, no_login })
    }

    /// The component, and its manifest.
    pub async fn pull(&self) -> Result<(Arc<[u8]>, String)> {
        let manifest = self.manifest(&self.reference).await?.context("the registry has no such plugin")?;
        let layers = listing(&manifest).layers;
        let [layer] = Vec::from_iter(layers.iter().filter(|layer| layer.media_type == LAYER_TYPE))[..] else {
            bail!(
                "it does not have exactly one layer of the type {LAYER_TYPE}; push it with `weir plugin push`"
            );
        };
        Ok((self.blob(layer, MAX_PLUGIN_BYTES).await?.into(), manifest))
    }

    /// Cosign 3 attaches bundles as referrers of the manifest, and cosign 2 puts payloads under a tag.
    pub async fn signatures(&self, manifest: &str) -> Result<Vec<Signature>> {
        let digest = Digest::of(manifest.as_bytes());
        let mut layers = Vec::new();
        let referrers = self.referrers(digest).await?.into_iter().rev().take(MOST_SIGNATURES);
        for holder in referrers
            .map(|it| self.reference.clone_with_digest(it))
            .chain([self.tag(format!("sha256-{digest}.sig"))])
        {
            layers
                .extend(listing(&self.manifest(&holder).await?.unwrap_or_default()).layers.into_iter().rev());
        }
        let annotated =
            |layer: &OciDescriptor| layer.annotations.as_ref()?.get(SIGNATURE_ANNOTATION).cloned();
        // Other referrers, such as a list of dependencies, are larger and sign nothing.
        layers.retain(|layer| layer.size <= MAX_SIGNATURES_BYTES as i64);
        layers.retain(|layer| layer.media_type.starts_with(BUNDLE_TYPE) || annotated(layer).is_some());
        let mut signatures = Vec::new();
        for layer in layers.iter().take(2 * MOST_SIGNATURES) {
            let text = String::from_utf8_lossy(&self.blob(layer, MAX_SIGNATURES_BYTES).await?).into_owned();
            signatures.extend(match annotated(layer) {
                Some(signature) => {
                    vec![Signature {
                        signature,
                        document: Some(Document { is_statement: false, text, manifest: None }),
                    }]
                }
                None => Signature::parse(&text).unwrap_or_default(),
            });
        }
        for document in signatures.iter_mut().flat_map(|signature| &mut signature.document) {
            document.manifest = Some(manifest.to_owned());
        }
        Ok(signatures)
    }

    /// `interfaces` is the `component` of the layout's configuration. Gives the reference with the manifest's digest.
    pub async fn push(&self, component: &[u8], interfaces: Value) -> Result<String> {
        ensure!(
            self.reference.digest().is_none(),
            "give a tag, since the digest follows from what is pushed"
        );
        let (client, reference, identity) = (&self.client, &self.reference, Marks::of(component).identity());
        let digest = |bytes: &[u8]| format!("sha256:{}", Digest::of(bytes));
        let config = json!({
            "created": format!("{:.0}", jiff::Timestamp::now()), "architecture": "wasm", "os": "wasip2",
            "layerDigests": [digest(component)], "component": interfaces,
        })
        .to_string();
        let title = format!("{}.wasm", identity.as_ref().map_or("plugin", |it| &it.name).replace('/', "-"));
        let labels = identity.into_iter().flat_map(|it| [("version", it.version), ("revision", it.commit)]);
        let labels =
            labels.filter_map(|(name, value)| Some((format!("org.opencontainers.image.{name}"), value?)));
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": OCI_IMAGE_MEDIA_TYPE,
            "config": { "mediaType": CONFIG_TYPE, "digest": digest(config.as_bytes()), "size": config.len() },
            "layers": [{
                "mediaType": LAYER_TYPE, "digest": digest(component), "size": component.len(),
                "annotations": { "org.opencontainers.image.title": title },
            }],
            "annotations": Value::from_iter(labels),
        })
        .to_string();
        let pushed = async {
            client.auth(reference, &self.login, RegistryOperation::Push).await?;
            for blob in [component, config.as_bytes()] {
                client.push_blob(reference, blob, &digest(blob)).await?;
            }
            let media_type = http::HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE);
            client.push_manifest_raw(reference, manifest.clone().into(), media_type).await
        };
        pushed.await.map_err(|error| self.explain(error))?;
        Ok(format!("{}/{}@{}", reference.registry(), reference.repository(), digest(manifest.as_bytes())))
    }

    /// A registry without the API for this has an index under a tag.
    async fn referrers(&self, manifest: Digest) -> Result<Vec<String>> {
        let subject = self.reference.clone_with_digest(format!("sha256:{manifest}"));
        match self.client.pull_referrers(&subject, None).await {
            Ok(index) => return Ok(index.manifests.into_iter().map(|entry| entry.digest).collect()),
            Err(
                error @ (OciDistributionError::RequestError(_)
                | OciDistributionError::ServerError { code: 500 | 502.., .. }),
            ) => {
                return Err(self.explain(error));
            }
            Err(_) => {}
        }
        let index = self.manifest(&self.tag(format!("sha256-{manifest}"))).await?.unwrap_or_default();
        Ok(listing(&index)
            .manifests
            .iter()
            .filter_map(|entry| Some(entry["digest"].as_str()?.to_owned()))
            .collect())
    }

    fn tag(&self, tag: String) -> Reference {
        Reference::with_tag(self.reference.registry().to_owned(), self.reference.repository().to_owned(), tag)
    }

    async fn manifest(&self, reference: &Reference) -> Result<Option<String>> {
        let is_unknown = |code: &OciErrorCode| {
            matches!(code, OciErrorCode::ManifestUnknown | OciErrorCode::NameUnknown | OciErrorCode::NotFound)
        };
        let types = [OCI_IMAGE_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE];
        match self.client.pull_manifest_raw(reference, &self.login, &types).await {
            Ok((bytes, _)) => Ok(Some(String::from_utf8(bytes).context("the manifest is not text")?)),
            Err(OciDistributionError::RegistryError { envelope, .. })
                if envelope.errors.iter().any(|error| is_unknown(&error.code)) =>
            {
                Ok(None)
            }
            Err(OciDistributionError::ServerError { code: 404, .. }) => Ok(None),
            Err(error) => Err(self.explain(error)),
        }
    }

    async fn blob(&self, layer: &OciDescriptor, most_bytes: usize) -> Result<Vec<u8>> {
        let too_large = || format!("a layer is larger than {}", bytesize::ByteSize(most_bytes as u64));
        ensure!(layer.size <= most_bytes as i64, too_large());
        let digest =
            weir_config::plugin::parse_digest(&layer.digest).context("a layer's digest is no SHA-256")?;
        let chunks = self.client.pull_blob_stream(&self.reference, layer.digest.as_str()).await;
        let (mut chunks, mut bytes) = (chunks.map_err(|error| self.explain(error))?, Vec::new());
        while let Some(chunk) = chunks.next().await {
            bytes.extend(chunk.map_err(|error| {
                anyhow!("a layer is cut short or was altered: {}", anyhow!(error).root_cause())
            })?);
            ensure!(bytes.len() <= most_bytes, too_large());
        }
        ensure!(
            Digest::of(&bytes) == digest,
            "a layer was altered: it does not have the digest in its manifest"
        );
        Ok(bytes)
    }

    fn explain(&self, error: OciDistributionError) -> anyhow::Error {
        use OciDistributionError::*;
        let registry = self.reference.registry();
        let is_refusal = match &error {
            UnauthorizedError { .. } | AuthenticationFailure(_) | ServerError { code: 401 | 403, .. } => true,
            RegistryError { envelope, .. } => envelope
                .errors
                .iter()
                .any(|it| matches!(it.code, OciErrorCode::Unauthorized | OciErrorCode::Denied)),
            RequestError(error) => error.status().is_some_and(|status| matches!(status.as_u16(), 401 | 403)),
            _ => false,
        };
        match error {
            _ if is_refusal && self.login == RegistryAuth::Anonymous => {
                anyhow!("{registry} wants a login, and {}; run `docker login {registry}`", self.no_login)
            }
            _ if is_refusal => {
                anyhow!("{registry} refuses the login in Docker's credentials, or gives it no right to this")
            }
            // The innermost cause says what happened, and holds no address with a token in it.
            RequestError(error) => {
                anyhow!(
                    "the registry {registry} does not answer: {}",
                    anyhow!(error.without_url()).root_cause()
                )
            }
            other => anyhow!(
                "{}",
                weir_core::text::printable(weir_core::side::clip_reason(&other.to_string()).as_bytes())
            ),
        }
    }
}

fn listing(json: &str) -> Listing {
    serde_json::from_str(json).unwrap_or_default()
}

/// From `config.json` in `DOCKER_CONFIG` or `~/.docker`, or from the helper that it names.
async fn login(registry: &str) -> Result<(RegistryAuth, &'static str)> {
    use CredentialRetrievalError::*;
    let server =
        if registry == "index.docker.io" { "https://index.docker.io/v1/" } else { registry }.to_owned();
    let found = timeout(
        CREDENTIAL_HELPER_TIMEOUT,
        spawn_blocking(move || docker_credential::get_credential(&server)),
    );
    Ok(match found.await.context("Docker's credential helper does not answer")?? {
        Ok(DockerCredential::UsernamePassword(user, password)) => (RegistryAuth::Basic(user, password), ""),
        // As Azure's registries take it.
        Ok(DockerCredential::IdentityToken(token)) => {
            (RegistryAuth::Basic(uuid::Uuid::nil().to_string(), token), "")
        }
        Err(NoCredentialConfigured) => (RegistryAuth::Anonymous, "Docker's config.json has none for it"),
        Err(HelperCommunicationError) => {
            (RegistryAuth::Anonymous, "Docker's credential helper cannot be run")
        }
        Err(HelperFailure { .. } | MalformedHelperResponse) => {
            (RegistryAuth::Anonymous, "Docker's credential helper gives none")
        }
        Err(_) => (RegistryAuth::Anonymous, "Docker's config.json is missing or not valid"),
    })
}
