//! Finds the region and the credentials where AWS's own tools look, in their order.
//!
//! Each load starts afresh, because the SDK reads a profile's files only once.

use std::{env, error::Error, iter, time::Duration};

use aws_config::{
    BehaviorVersion, Region, SdkConfig,
    ecs::EcsCredentialsProvider,
    environment::EnvironmentVariableCredentialsProvider,
    imds::credentials::ImdsCredentialsProvider,
    profile::ProfileFileCredentialsProvider,
    provider_config::ProviderConfig,
    sts::AssumeRoleProvider,
    web_identity_token::{StaticConfiguration, WebIdentityTokenCredentialsProvider},
};
use aws_credential_types::{
    Credentials,
    provider::{self, ProvideCredentials, error::CredentialsError},
};
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};

use super::settings::{REGION, Role, Settings, is_region};
use crate::BrokerError;

const PATIENCE: Duration = Duration::from_secs(30);
/// A broker refuses to renew a session under another name, and the SDK's own names hold the time.
const SESSION_NAME: &str = "weir";
const MAX_CAUSE_CHARS: usize = 400;

pub struct Identity {
    pub credentials: Credentials,
    pub region: String,
    /// Completes "from …".
    pub source: String,
}

#[derive(Clone, Copy)]
enum Source {
    Environment,
    Profile,
    WebIdentity,
    Container,
    Instance,
}

pub struct Loader {
    settings: Settings,
    /// Only the one that answered is asked again, so that a file which is being rewritten does not
    /// make Weir log in as the machine.
    sources: Vec<Source>,
    /// Completes "no answer from …".
    asking: String,
}

impl Loader {
    pub fn new(settings: Settings) -> Self {
        use Source::*;
        let sources = match settings.profile {
            Some(_) => vec![Profile],
            None => vec![Environment, Profile, WebIdentity, Container, Instance],
        };
        Self { settings, sources, asking: String::new() }
    }

    /// Blocks, for [`PATIENCE`] at most.
    pub fn load(&mut self) -> Result<Identity, BrokerError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| failure("any source", &error))?;
        let loaded = runtime.block_on(async { tokio::time::timeout(PATIENCE, self.identity()).await });
        // A name lookup that hangs is not waited for.
        runtime.shutdown_background();
        loaded.unwrap_or_else(|_| Err(failure(&self.asking, &CredentialsError::provider_timed_out(PATIENCE))))
    }

    async fn identity(&mut self) -> Result<Identity, BrokerError> {
        self.asking = Source::Instance.name().into();
        let sdk = self.sdk_config().await;
        let region = sdk.region().map(Region::to_string).filter(|region| is_region(region)).ok_or_else(|| {
            BrokerError::Config(format!(
                "the IAM login needs an AWS region, and neither `broker.servers` nor AWS's settings name one; \
                 set the property `{REGION}` or the variable AWS_REGION to a name such as eu-west-1"
            ))
        })?;
        self.settings.region = Some(region.clone());
        let mut credentials = self.first_found(&sdk).await?;
        if let Some(role) = &self.settings.role {
            self.asking = format!("STS, for the role {}", role.arn);
            credentials =
                assume(role, credentials, &sdk).await.map_err(|error| failure(&self.asking, &error))?;
        }
        Ok(Identity { credentials, region, source: self.asking.clone() })
    }

    async fn sdk_config(&self) -> SdkConfig {
        let http = aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring));
        let mut loader =
            aws_config::defaults(BehaviorVersion::latest()).http_client(http.build_https()).no_credentials();
        if let Some(region) = &self.settings.region {
            loader = loader.region(Region::new(region.clone()));
        }
        if let Some(profile) = &self.settings.profile {
            loader = loader.profile_name(profile);
        }
        loader.load().await
    }

    async fn first_found(&mut self, sdk: &SdkConfig) -> Result<Credentials, BrokerError> {
        let mut config = ProviderConfig::without_region()
            .with_behavior_version(sdk.behavior_version())
            .with_region(sdk.region().cloned())
            .with_use_fips(sdk.use_fips())
            .with_use_dual_stack(sdk.use_dual_stack());
        if let Some(http) = sdk.http_client() {
            config = config.with_http_client(http);
        }
        let mut misses = Vec::new();
        for source in self.sources.clone() {
            self.asking = source.name().into();
            match source.ask(&config, self.settings.profile.as_deref()).await {
                Ok(credentials) => {
                    self.sources = vec![source];
                    return Ok(credentials);
                }
                Err(CredentialsError::CredentialsNotLoaded(_))
                    if let Some(profile) = &self.settings.profile =>
                {
                    misses.push(format!("the AWS profile {profile:?}, which is missing or has none"));
                }
                Err(miss @ CredentialsError::CredentialsNotLoaded(_)) => {
                    misses.push(format!(
                        "{} ({})",
                        source.name(),
                        miss.source().map_or("none".into(), cause)
                    ));
                }
                Err(error) => return Err(failure(source.name(), &error)),
            }
        }
        Err(BrokerError::Unavailable(format!("found no AWS credentials; looked in {}", misses.join(", "))))
    }
}

impl Source {
    fn name(self) -> &'static str {
        match self {
            Self::Environment => "the variables AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            Self::Profile => "the AWS profile",
            Self::WebIdentity => "the web identity's role",
            Self::Container => "the container's credential endpoint",
            Self::Instance => "EC2's instance metadata",
        }
    }

    async fn ask(self, config: &ProviderConfig, profile: Option<&str>) -> provider::Result {
        match self {
            Self::Environment => EnvironmentVariableCredentialsProvider::new().provide_credentials().await,
            Self::Profile => {
                let mut builder = ProfileFileCredentialsProvider::builder().configure(config);
                if let Some(profile) = profile {
                    builder = builder.profile_name(profile);
                }
                builder.build().provide_credentials().await
            }
            Self::WebIdentity => {
                let mut builder = WebIdentityTokenCredentialsProvider::builder().configure(config);
                if let Some(named) = web_identity() {
                    builder = builder.static_configuration(named);
                }
                builder.build().provide_credentials().await
            }
            Self::Container => {
                EcsCredentialsProvider::builder().configure(config).build().provide_credentials().await
            }
            Self::Instance => {
                ImdsCredentialsProvider::builder().configure(config).build().provide_credentials().await
            }
        }
    }
}

fn web_identity() -> Option<StaticConfiguration> {
    Some(StaticConfiguration {
        web_identity_token_file: env::var_os("AWS_WEB_IDENTITY_TOKEN_FILE")?.into(),
        role_arn: env::var("AWS_ROLE_ARN").ok()?,
        session_name: env::var("AWS_ROLE_SESSION_NAME").unwrap_or_else(|_| SESSION_NAME.into()),
    })
}

async fn assume(role: &Role, base: Credentials, sdk: &SdkConfig) -> provider::Result {
    let name = role.session_name.as_deref().unwrap_or(SESSION_NAME);
    let mut builder = AssumeRoleProvider::builder(&role.arn).configure(sdk).session_name(name);
    if let Some(id) = &role.external_id {
        builder = builder.external_id(id);
    }
    if let Some(region) = &role.sts_region {
        builder = builder.region(Region::new(region.clone()));
    }
    builder.build_from_provider(base).await.provide_credentials().await
}

fn failure(source: &str, error: &(dyn Error + 'static)) -> BrokerError {
    BrokerError::Unavailable(format!("cannot get AWS credentials from {source} ({})", cause(error)))
}

/// The error and its sources on one line, without the SDK's wrappers, which say nothing.
fn cause(error: &(dyn Error + 'static)) -> String {
    let chain = iter::successors(Some(error), |&error| error.source());
    let telling = chain.filter(|error| !error.is::<CredentialsError>() || error.source().is_none());
    let text = Vec::from_iter(telling.map(ToString::to_string)).join(": ");
    // The SDK appends what a failed `credential_process` wrote, which may hold its keys.
    let text = text.split(". Stderr:").next().unwrap_or_default();
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_CAUSE_CHARS).collect()
}
