//! A stand-in for Amazon MSK: a real broker whose TLS listener takes only IAM tokens. Also AWS's own signer.

use std::{
    fs,
    process::Command,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::{PASSWORD, certificates, compile, format_storage, has_started, jars, java_with, log};
use crate::{
    install,
    process::{self, Server, run},
};

pub const REGION: &str = "eu-west-1";
const VALIDATOR: &str = include_str!("IamValidator.java");
const REQUIREMENTS: &str = include_str!("requirements.txt");

#[derive(Clone, Debug)]
pub struct Key {
    pub id: String,
    pub secret: String,
    /// Empty for a long-term key.
    pub session_token: String,
}

pub struct Login {
    /// `accepted`, or why not.
    pub verdict: String,
    pub token: String,
}

/// Dropping it ends it and deletes its data.
pub struct Msk {
    _server: Server,
    /// With no login, for the test's own clients.
    pub plain_servers: String,
    pub iam_servers: String,
    dir: TempDir,
}

impl Msk {
    /// A connection must log in again after `session`, or when its key expires.
    pub fn start(session: Duration) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let path = dir.path();
        fs::create_dir(path.join("keys"))?;
        fs::write(path.join("logins"), "")?;
        let [plain, iam, controller] = process::free_ports()?;
        let [plain_servers, iam_servers] = [plain, iam].map(|port| format!("127.0.0.1:{port}"));
        let settings = format!(
            "ssl.keystore.type=PKCS12\nssl.keystore.location={}\nssl.keystore.password={PASSWORD}\n\
             sasl.enabled.mechanisms=OAUTHBEARER\nconnections.max.reauth.ms={}\n\
             listener.name.sasl_ssl.oauthbearer.sasl.server.callback.handler.class=IamValidator\n\
             listener.name.sasl_ssl.oauthbearer.sasl.jaas.config=\
             org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
             unsecuredLoginStringClaim_sub=\"broker\" region=\"{REGION}\" dir=\"{}\";\n",
            certificates()?.join("broker.p12").display(),
            session.as_millis(),
            path.display(),
        );
        let listeners = format!("PLAINTEXT://{plain_servers},SASL_SSL://{iam_servers}");
        format_storage(path, &listeners, controller, &settings, &[])?;
        let mut broker =
            java_with(&[compile("IamValidator", VALIDATOR, &jars()?)?], "kafka.Kafka", "384m", "info")?;
        let server =
            Server::start(broker.arg(path.join("server.properties")), &log(path), || has_started(path))?;
        Ok(Self { _server: server, plain_servers, iam_servers, dir })
    }

    /// Makes a key that the broker takes for `principal` until `expiry`.
    pub fn issue(&self, id: &str, has_session: bool, principal: &str, expiry: SystemTime) -> Result<Key> {
        let session_token = if has_session { format!("hush/session+{id}==") } else { String::new() };
        let key = Key { id: id.to_owned(), secret: format!("hush/secret+{id}"), session_token };
        let expiry = expiry.duration_since(SystemTime::UNIX_EPOCH)?.as_millis();
        let lines = format!("{}\n{}\n{principal}\n{expiry}\n", key.secret, key.session_token);
        fs::write(self.dir.path().join("keys").join(id), lines)?;
        Ok(key)
    }

    pub fn revoke(&self, key: &Key) -> Result<()> {
        Ok(fs::remove_file(self.dir.path().join("keys").join(&key.id))?)
    }

    /// Oldest first.
    pub fn logins(&self) -> Result<Vec<Login>> {
        let text = fs::read_to_string(self.dir.path().join("logins"))?;
        let whole = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')?.split_once(' '));
        Ok(whole.map(|(verdict, token)| Login { verdict: verdict.into(), token: token.into() }).collect())
    }

    pub fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(log(self.dir.path()))?)
    }
}

/// The token that AWS's signer for Python makes at `time`, written as in `X-Amz-Date`.
pub fn token_by_aws(key: &Key, time: &str) -> Result<String> {
    let (python, signer) = install::python_with("msk-signer", REQUIREMENTS)?;
    let mut sign = Command::new(python);
    sign.env_clear().env("PATH", std::env::var_os("PATH").context("set PATH")?);
    sign.env("PYTHONPATH", &signer).env("HOME", &signer).envs([
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ACCESS_KEY_ID", &key.id),
        ("AWS_SECRET_ACCESS_KEY", &key.secret),
        ("AWS_SESSION_TOKEN", &key.session_token),
    ]);
    Ok(run(sign.args(["-c", include_str!("sign.py"), REGION, time]))?.trim().to_owned())
}
