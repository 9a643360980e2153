//! Reads the properties that AWS documents for Java clients, and leaves those that librdkafka needs.

use std::collections::BTreeMap;

use crate::BrokerError;

pub const REGION: &str = "aws.region";
const MECHANISM: &str = "AWS_MSK_IAM";
const MECHANISM_NAMES: [&str; 2] = ["sasl.mechanism", "sasl.mechanisms"];
const JAAS: &str = "sasl.jaas.config";
const HANDLERS: [&str; 2] = ["sasl.client.callback.handler.class", "sasl.login.callback.handler.class"];
const JAVA_PACKAGE: &str = "software.amazon.msk.auth.iam.";
/// They tune Java's library, and do not change who logs in.
const IGNORED_OPTIONS: [&str; 4] =
    ["awsAddDefaultProviders", "awsDebugCreds", "awsMaxBackOffTimeMs", "awsMaxRetries"];
const DOMAINS: [&str; 4] = [".amazonaws.com", ".amazonaws.com.cn", ".api.aws", ".on.aws"];

pub struct Settings {
    pub region: Option<String>,
    pub profile: Option<String>,
    pub role: Option<Role>,
}

pub struct Role {
    pub arn: String,
    pub session_name: Option<String>,
    pub external_id: Option<String>,
    pub sts_region: Option<String>,
}

impl Settings {
    /// `None` unless the properties ask for the IAM login.
    pub fn take(
        servers: &str,
        properties: &mut BTreeMap<String, String>,
    ) -> Result<Option<Self>, BrokerError> {
        let is =
            |name: &str, value: &str| properties.get(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
        let uses = |mechanism| MECHANISM_NAMES.iter().any(|name| is(name, mechanism));
        let has_handler = HANDLERS
            .iter()
            .filter_map(|name| properties.get(*name))
            .any(|class| class.starts_with(JAVA_PACKAGE));
        if !(uses(MECHANISM) || uses("OAUTHBEARER") && has_handler) {
            return match properties.contains_key(REGION) {
                true => Err(refusal(format!("`{REGION}` needs `sasl.mechanism` = \"{MECHANISM}\""))),
                false => Ok(None),
            };
        }
        if !is("security.protocol", "sasl_ssl") {
            return Err(refusal(
                "the IAM login needs `security.protocol` = \"sasl_ssl\", since whoever reads its token can log in",
            ));
        }
        if let Some(name) = properties.keys().find(|name| name.contains("sasl.oauthbearer.")) {
            return Err(refusal(format!(
                "`{}` does not go with the IAM login; remove it",
                name.escape_debug()
            )));
        }
        for name in HANDLERS {
            if properties.remove(name).is_some_and(|class| !class.starts_with(JAVA_PACKAGE)) {
                return Err(refusal(format!("`{name}` names a Java class that Weir cannot run; remove it")));
            }
        }
        properties.retain(|name, _| !MECHANISM_NAMES.contains(&name.as_str()));
        properties.insert(MECHANISM_NAMES[0].into(), "OAUTHBEARER".into());
        let region = checked_region(REGION, properties.remove(REGION))?;
        let region = region.or_else(|| servers.split(',').find_map(region_of));
        let options = properties.remove(JAAS).map(|line| jaas_options(&line)).transpose()?;
        Self::new(region, options.unwrap_or_default()).map(Some)
    }

    fn new(region: Option<String>, mut options: BTreeMap<String, String>) -> Result<Self, BrokerError> {
        let profile = options.remove("awsProfileName");
        let session_name = options.remove("awsRoleSessionName");
        let external_id = options.remove("awsRoleExternalId");
        let sts_region = checked_region("awsStsRegion", options.remove("awsStsRegion"))?;
        let role =
            options.remove("awsRoleArn").map(|arn| Role { arn, session_name, external_id, sts_region });
        let Some(unknown) = options.keys().find(|name| !IGNORED_OPTIONS.contains(&name.as_str())) else {
            return Ok(Self { region, profile, role });
        };
        // Anything else may be a piece of a secret.
        let is_name = unknown.starts_with("aws") && unknown.chars().all(|c| c.is_ascii_alphabetic());
        Err(refusal(format!(
            "`{JAAS}` has {} that Weir does not know; it knows awsProfileName, awsRoleArn, awsRoleSessionName, \
             awsRoleExternalId and awsStsRegion",
            if is_name { format!("an option `{unknown}`") } else { "an option".to_owned() }
        )))
    }
}

pub fn is_region(name: &str) -> bool {
    name.split('-').count() >= 3
        && name.ends_with(|c: char| c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

fn checked_region(name: &str, region: Option<String>) -> Result<Option<String>, BrokerError> {
    match region {
        Some(region) if !is_region(&region) => {
            Err(refusal(format!("`{name}` must be an AWS region, such as eu-west-1")))
        }
        region => Ok(region),
    }
}

fn region_of(address: &str) -> Option<String> {
    let host = address.trim().split(':').next()?.trim_end_matches('.').to_ascii_lowercase();
    let label = DOMAINS.iter().find_map(|domain| host.strip_suffix(domain))?.rsplit('.').next()?;
    is_region(label).then(|| label.to_owned())
}

/// Of `MODULE required NAME="VALUE" …;`. The quotes may be left out.
fn jaas_options(line: &str) -> Result<BTreeMap<String, String>, BrokerError> {
    let parse = || {
        let line = line.trim().trim_end_matches(';');
        let (module, rest) = line.split_once(char::is_whitespace)?;
        let mut rest =
            rest.trim_start().strip_prefix("required").filter(|_| module.ends_with("LoginModule"))?;
        let mut options = BTreeMap::new();
        while !rest.trim().is_empty() {
            let (name, tail) = rest.split_once('=')?;
            let tail = tail.trim_start();
            let value;
            (value, rest) = match tail.chars().next()? {
                quote @ ('"' | '\'') => tail[1..].split_once(quote)?,
                _ => tail.split_once(char::is_whitespace).unwrap_or((tail, "")),
            };
            options.insert(name.trim().to_owned(), value.to_owned());
        }
        Some(options)
    };
    parse().ok_or_else(|| {
        refusal(format!("write `{JAAS}` as `{JAVA_PACKAGE}IAMLoginModule required NAME=\"VALUE\" …;`"))
    })
}

fn refusal(why: impl AsRef<str>) -> BrokerError {
    BrokerError::Config(format!("broker.properties: {}", why.as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODULE: &str = "software.amazon.msk.auth.iam.IAMLoginModule required";

    fn take(servers: &str, more: &[(&str, &str)]) -> Result<Option<Settings>, BrokerError> {
        let usual = [("security.protocol", "SASL_SSL"), ("sasl.mechanism", MECHANISM)];
        let mut properties =
            usual.iter().chain(more).map(|&(name, value)| (name.into(), value.into())).collect();
        Settings::take(servers, &mut properties)
    }

    #[test]
    fn the_region_is_the_one_that_is_set_or_else_the_brokers() {
        let region = |servers, more| take(servers, more).unwrap().unwrap().region;
        for (servers, expected) in [
            ("b-1.shop.ab12cd.c2.kafka.eu-west-1.amazonaws.com:9098", Some("eu-west-1")),
            ("proxy:9098, boot-ab12.c1.kafka-serverless.us-gov-west-1.amazonaws.com", Some("us-gov-west-1")),
            ("b-2.us-east-1.ab12cd.c2.KAFKA.cn-north-1.amazonaws.com.cn.:9098", Some("cn-north-1")),
            ("ec2-1-2-3-4.compute-1.amazonaws.com:9098", None),
            ("kafka.eu-west-1.internal:9098,[::1]:9098", None),
        ] {
            assert_eq!(region(servers, &[]).as_deref(), expected, "{servers}");
            assert_eq!(region(servers, &[(REGION, "ap-south-2")]).as_deref(), Some("ap-south-2"));
        }
    }

    #[test]
    fn both_of_javas_forms_are_read() {
        let line =
            format!("{MODULE} awsRoleArn=\"arn:a=b c\"\n awsDebugCreds=true awsProfileName = 'shop' ;");
        let handler = "software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler";
        for form in [&[][..], &[("sasl.mechanism", "OAUTHBEARER"), (HANDLERS[1], handler)]] {
            let settings = take("kafka", &[form, &[(JAAS, &line)]].concat()).unwrap().unwrap();
            assert_eq!((&*settings.role.unwrap().arn, &*settings.profile.unwrap()), ("arn:a=b c", "shop"));
        }
        assert!(take("kafka", &[("sasl.mechanism", "OAUTHBEARER")]).unwrap().is_none());
    }

    #[test]
    fn a_mistake_is_named_and_its_value_is_not() {
        for (property, expected) in [
            (("security.protocol", "sasl_plaintext"), "sasl_ssl"),
            ((REGION, "hunter2"), "must be an AWS region"),
            (("sasl.oauthbearer.method", "oidc"), "does not go with"),
            ((HANDLERS[0], "com.hunter2.Handler"), "cannot run"),
            ((JAAS, "hunter2"), "write `sasl.jaas.config` as"),
            ((JAAS, &format!("{MODULE} awsRoleArn=\"hunter2;")), "write `sasl.jaas.config` as"),
            ((JAAS, &format!("{MODULE} awsRoleSecretAccessKey=hunter2;")), "`awsRoleSecretAccessKey`"),
            ((JAAS, &format!("{MODULE} hunter2==;")), "an option that"),
        ] {
            let error = take("kafka", &[property]).err().unwrap().to_string();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }
}
