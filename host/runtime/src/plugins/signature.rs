//! Checks that cosign signed a plugin with a pipeline's key. No certificate and no transparency log is asked.
//!
//! Cosign signs a file's bytes, or a document that names a registry's manifest, which in turn names those bytes.

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use ring::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use rustls::pki_types::{SubjectPublicKeyInfoDer, pem::PemObject};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_sandbox::Digest;

/// They travel in a header.
pub const MAX_SIGNATURES_BYTES: usize = 32 << 10;
/// How the DER of every P-256 key begins, before its point.
const P256: &[u8] = b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";
const IN_TOTO: &str = "application/vnd.in-toto+json";
/// Any other statement, such as the result of a scan, approves of nothing.
const SIGNING_STATEMENT: &str = "https://sigstore.dev/cosign/sign/v1";

/// A stored format: a swap keeps the one that held.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signature {
    /// DER, in base64.
    pub signature: String,
    /// What was signed in place of the plugin's bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub document: Option<Document>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Document {
    /// A statement of in-toto, or else cosign's older "simple signing" payload.
    pub is_statement: bool,
    pub text: String,
    /// The manifest that it should name, as the registry serves it.
    pub manifest: Option<String>,
}

/// The points of the keys. With none, anything is admitted.
#[derive(Clone, Default, PartialEq)]
pub struct PublicKeys(Vec<Vec<u8>>);

impl Signature {
    /// Reads a list of these, a bundle of either of cosign's layouts, or a bare signature.
    pub fn parse(text: &str) -> Result<Vec<Self>> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if let Ok(list) = serde_json::from_str(text) {
            return Ok(list);
        }
        let read = || {
            let Ok(bundle) = serde_json::from_str::<Value>(text) else {
                return STANDARD
                    .decode(text)
                    .is_ok()
                    .then(|| Self { signature: text.to_owned(), document: None });
            };
            let at = |pointer| bundle.pointer(pointer).and_then(Value::as_str);
            if let Some(signature) = at("/messageSignature/signature").or(at("/base64Signature")) {
                return Some(Self { signature: signature.to_owned(), document: None });
            }
            let text = String::from_utf8(STANDARD.decode(at("/dsseEnvelope/payload")?).ok()?).ok()?;
            let document = Some(Document { is_statement: true, text, manifest: None });
            Some(Self { signature: at("/dsseEnvelope/signatures/0/sig")?.to_owned(), document })
        };
        read().map(|it| vec![it]).context("the signature is neither a bundle of cosign nor base64")
    }

    /// As many of the first as fit a header, in ASCII.
    pub fn to_text(mut signatures: &[Self]) -> String {
        loop {
            let json = serde_json::json!(signatures).to_string();
            let escaped = |unit: u16| match u8::try_from(unit) {
                Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
                _ => format!("\\u{unit:04x}"),
            };
            let text = String::from_iter(json.encode_utf16().map(escaped));
            match signatures {
                [rest @ .., _] if text.len() > MAX_SIGNATURES_BYTES => signatures = rest,
                _ => return text,
            }
        }
    }
}

impl Document {
    fn signed_bytes(&self) -> Vec<u8> {
        let Self { is_statement, text, .. } = self;
        let envelope = || format!("DSSEv1 {} {IN_TOTO} {} {text}", IN_TOTO.len(), text.len());
        if *is_statement { envelope() } else { text.clone() }.into()
    }

    fn names(&self, plugin: Digest) -> bool {
        let json = |text: &str| serde_json::from_str::<Value>(text).unwrap_or_default();
        let (document, manifest) = (json(&self.text), self.manifest.as_deref().unwrap_or_default());
        let subject = match self.is_statement {
            true if document["predicateType"] == SIGNING_STATEMENT => {
                &document["subject"][0]["digest"]["sha256"]
            }
            true => return false,
            false => &document["critical"]["image"]["docker-manifest-digest"],
        };
        let subject = subject.as_str().and_then(|text| weir_config::plugin::parse_digest(text).ok());
        let layers = json(manifest)["layers"].take();
        subject == Some(Digest::of(manifest.as_bytes()))
            && layers
                .as_array()
                .into_iter()
                .flatten()
                .any(|layer| layer["digest"] == format!("sha256:{plugin}"))
    }
}

impl PublicKeys {
    pub fn from_pem<'a>(files: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let mut points = Vec::new();
        for pem in files {
            let before = points.len();
            for key in SubjectPublicKeyInfoDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes())
            {
                let point = key.ok().and_then(|key| Some(key.strip_prefix(P256)?.to_vec()));
                points.push(
                    point.context("it is not an ECDSA P-256 key, which `cosign generate-key-pair` makes")?,
                );
            }
            ensure!(points.len() > before, "it holds no public key; name cosign.pub");
        }
        Ok(Self(points))
    }

    pub fn are_set(&self) -> bool {
        !self.0.is_empty()
    }

    /// Gives the signature that holds, as text, if one is needed.
    pub fn admit(&self, plugin: &[u8], signatures: &[Signature]) -> Result<Option<String>> {
        if !self.are_set() {
            return Ok(None);
        }
        ensure!(
            !signatures.is_empty(),
            "it is not signed, and the pipeline has a `public_key`; sign it with `cosign sign` in a registry, \
             or with `cosign sign-blob --bundle FILE.sigstore.json` beside its file"
        );
        let (digest, mut is_of_another) = (Digest::of(plugin), false);
        for candidate in signatures {
            let signed = candidate.document.as_ref().map(Document::signed_bytes);
            let der = STANDARD.decode(&candidate.signature).unwrap_or_default();
            let verifies = |point: &Vec<u8>| {
                let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, point);
                key.verify(signed.as_deref().unwrap_or(plugin), &der).is_ok()
            };
            if self.0.iter().any(verifies) {
                if candidate.document.as_ref().is_none_or(|document| document.names(digest)) {
                    return Ok(Some(serde_json::json!([candidate]).to_string()));
                }
                is_of_another = true;
            }
        }
        if is_of_another {
            bail!(
                "what the pipeline's key signed is not this plugin, whose SHA-256 is {digest}; sign this one"
            );
        }
        bail!(
            "its signature does not match the pipeline's `public_key`: another key made it, or the plugin was altered"
        )
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const FROZEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/frozen");

    /// Cosign 3 made them: for a file, and for a manifest in each of its layouts.
    #[test]
    fn the_frozen_signatures_hold_for_their_plugin_alone() {
        let text = |file| fs::read_to_string(format!("{FROZEN}/0.2.0-dev.1/{file}")).unwrap();
        let plugin = |file| fs::read(format!("{FROZEN}/0.1.0/{file}")).unwrap();
        let (signed, other) = (plugin("policy.wasm"), plugin("handler.wasm"));
        let keys = PublicKeys::from_pem([&*text("cosign.pub").replace('\n', "\r\n")]).unwrap();
        let lines = text("signatures.jsonl");
        assert_eq!(lines.lines().count(), 3);
        for line in lines.lines() {
            let mut signatures =
                Signature::parse(&Signature::to_text(&Signature::parse(line).unwrap())).unwrap();
            assert!(keys.admit(&signed, &signatures).unwrap().is_some());
            assert!(keys.admit(&other, &signatures).is_err());
            if let Some(Document { manifest: Some(manifest), .. }) = &mut signatures[0].document {
                *manifest =
                    manifest.replace(&Digest::of(&signed).to_string(), &Digest::of(&other).to_string());
                assert!(keys.admit(&other, &signatures).is_err());
            }
        }
    }
}
