//! A private broker that is run as a managed service is: with a create-topic policy, quotas, no right
//! that was not granted, and offsets that expire after a minute. It is a cluster of its own.

use anyhow::Result;
use tempfile::TempDir;

use super::{PASSWORD, USER, compile, format_storage, has_started, jars, java_with, log, tool};
use crate::process::{self, Server};

const POLICY: &str = include_str!("ServicePolicy.java");
const CLUSTER_ID: &str = "d2Vpci1tYW5hZ2VkLW9uZQ";

/// Dropping it ends it and deletes its data.
pub struct Managed {
    _server: Server,
    /// With no login and every right.
    pub admin_servers: String,
    /// For [`USER`], over SASL PLAIN without TLS.
    pub user_servers: String,
    _dir: TempDir,
}

impl Managed {
    pub fn start() -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let path = dir.path();
        let [admin, user, controller] = process::free_ports()?;
        let [admin_servers, user_servers] = [admin, user].map(|port| format!("127.0.0.1:{port}"));
        let settings = format!(
            "create.topic.policy.class.name=ServicePolicy\n\
             authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\n\
             super.users=User:ANONYMOUS\n\
             log.retention.ms=604800000\noffsets.retention.minutes=1\noffsets.retention.check.interval.ms=1000\n\
             listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT\n\
             sasl.enabled.mechanisms=PLAIN\nlistener.name.sasl_plaintext.plain.sasl.jaas.config=\
             org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}=\"{PASSWORD}\";\n"
        );
        let listeners = format!("PLAINTEXT://{admin_servers},SASL_PLAINTEXT://{user_servers}");
        format_storage(path, &listeners, controller, &settings, &[format!("--cluster-id={CLUSTER_ID}")])?;
        let mut broker =
            java_with(&[compile("ServicePolicy", POLICY, &jars()?)?], "kafka.Kafka", "384m", "info")?;
        let server =
            Server::start(broker.arg(path.join("server.properties")), &log(path), || has_started(path))?;
        Ok(Self { _server: server, admin_servers, user_servers, _dir: dir })
    }

    /// Gives [`USER`] rights, in the arguments of `kafka-acls.sh`.
    pub fn grant(&self, rights: &str) -> Result<()> {
        let args =
            format!("--bootstrap-server {} --add --allow-principal User:{USER} {rights}", self.admin_servers);
        tool("org.apache.kafka.tools.AclCommand", args.split_whitespace()).map(drop)
    }

    /// Limits the partitions that clients with this `client.id` may create in a second.
    pub fn limit_mutations(&self, client_id: &str, rate: f64) -> Result<()> {
        let args = format!(
            "--bootstrap-server {} --alter --entity-type clients --entity-name {client_id} \
             --add-config controller_mutation_rate={rate}",
            self.admin_servers
        );
        tool("kafka.admin.ConfigCommand", args.split_whitespace()).map(drop)
    }
}
