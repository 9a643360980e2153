//! A token is a presigned URL for the action `kafka-cluster:Connect`, in base64. Nobody calls that URL.

use std::{
    error::Error,
    time::{Duration, SystemTime},
};

use aws_sigv4::{
    http_request::{self, SignableBody, SignableRequest, SignatureLocation, SigningSettings},
    sign::v4::SigningParams,
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use super::credentials::Identity;
use crate::{BrokerError, kafka::bearer::Token};

const LIFE: Duration = Duration::from_secs(900);
const USER_AGENT: &str = concat!("weir/", env!("CARGO_PKG_VERSION"));

pub fn sign(identity: &Identity, now: SystemTime) -> Result<Token, BrokerError> {
    let url = signed_url(identity, now)
        .map_err(|error| BrokerError::Config(format!("cannot sign an IAM token: {error}")))?;
    let advice = format!(
        "check that the credentials from {}, in region {}, may `kafka-cluster:Connect`, that the port is the one for \
         IAM, and this machine's clock",
        identity.source, identity.region
    );
    Ok(Token { text: URL_SAFE_NO_PAD.encode(url), expires: now + LIFE, extensions: Vec::new(), advice })
}

fn signed_url(identity: &Identity, now: SystemTime) -> Result<String, Box<dyn Error>> {
    let mut url = format!("https://kafka.{}.amazonaws.com/?Action=kafka-cluster%3AConnect", identity.region);
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(LIFE);
    let signer = identity.credentials.clone().into();
    let params = SigningParams::builder()
        .identity(&signer)
        .region(&identity.region)
        .name("kafka-cluster")
        .time(now)
        .settings(settings)
        .build()?;
    let request = SignableRequest::new("GET", &url, std::iter::empty(), SignableBody::empty())?;
    let (instructions, _) = http_request::sign(request, &params.into())?.into_parts();
    let signed = instructions.params().iter().map(|(name, value)| (*name, value.as_ref()));
    // MSK leaves the user agent out of the signature.
    for (name, value) in signed.chain([("User-Agent", USER_AGENT)]) {
        url += &format!("&{name}={}", percent_encode(value));
    }
    Ok(url)
}

fn percent_encode(value: &str) -> String {
    let encode = |byte: u8| match byte {
        b'-' | b'.' | b'_' | b'~' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    value.bytes().map(encode).collect()
}

#[cfg(test)]
mod tests {
    use aws_credential_types::Credentials;

    use super::*;

    /// The signatures are those of aws-msk-iam-sasl-signer-python 1.0.2.
    #[test]
    fn signatures_are_those_of_the_signer_of_aws() {
        for (session, signature) in [
            (None, "ba3b03bba431ff56867e8f6ad52f97972370d19260849e5672f2367921fc90ba"),
            (Some("a/session+token=="), "fa5b38d28d83e71ea604b814c0a3b4dafb80784155aec6effb6ca96d3c073af6"),
        ] {
            let credentials =
                Credentials::new("KEYID", "a/secret+key", session.map(Into::into), None, "test");
            let identity = Identity { credentials, region: "eu-west-1".into(), source: String::new() };
            let token = sign(&identity, SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000));
            let url = String::from_utf8(URL_SAFE_NO_PAD.decode(token.unwrap().text).unwrap()).unwrap();
            assert!(url.contains(&format!("&X-Amz-Signature={signature}&")), "{url}");
            assert_eq!(url.contains("&X-Amz-Security-Token=a%2Fsession%2Btoken%3D%3D&"), session.is_some());
        }
    }
}
