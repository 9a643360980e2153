//! librdkafka's mock cluster. It keeps only the last 5 MiB of a partition, so it is for the demo alone.

use std::{ffi::CStr, sync::Arc, time::Duration};

use rdkafka::{
    ClientConfig,
    types::{RDKafkaApiKey, RDKafkaRespErr as Answer},
};

use super::{Client, Role, c_string, check, millis, sys, text};
use crate::{BrokerError, kafka::observer::Observer};

const BROKER_ID: i32 = 1;
/// The mock refuses by count, so a refusal that lasts is this many.
const LASTING: usize = 1000;

/// A broker on loopback that lives in this process, until it is dropped.
pub struct EmbeddedCluster {
    raw: *mut sys::rd_kafka_mock_cluster_t,
    _client: Arc<Client>,
}

// SAFETY: calls are handed to the cluster's own thread, or take its lock.
unsafe impl Send for EmbeddedCluster {}
unsafe impl Sync for EmbeddedCluster {}

impl EmbeddedCluster {
    pub fn start() -> Result<Self, BrokerError> {
        let failed = |why: &str| BrokerError::Unavailable(format!("cannot start the embedded broker: {why}"));
        let client =
            Client::new(Role::Producer, ClientConfig::new().set("log_level", "0"), Observer::default())
                .map_err(|fault| failed(&fault.detail))?;
        // SAFETY: the cluster is checked, and is destroyed before its client.
        unsafe {
            let raw = sys::rd_kafka_mock_cluster_new(client.raw(), BROKER_ID);
            if raw.is_null() {
                return Err(failed("it cannot listen on 127.0.0.1"));
            }
            sys::rd_kafka_mock_group_initial_rebalance_delay_ms(raw, 0);
            // With a controller, an admin call that the mock lacks fails at once instead of timing out.
            sys::rd_kafka_mock_set_controller_id(raw, BROKER_ID);
            Ok(Self { raw, _client: client })
        }
    }

    pub fn servers(&self) -> String {
        // SAFETY: the string lives as long as the cluster.
        unsafe { text(sys::rd_kafka_mock_cluster_bootstraps(self.raw)) }
    }

    /// A partition has no leader during an election.
    pub fn lead(&self, topic: &str, partition: i32, leads: bool) -> Result<(), BrokerError> {
        let leader = if leads { BROKER_ID } else { -1 };
        // SAFETY: the name is copied.
        change_topic(topic, "elect a leader for", |name| unsafe {
            sys::rd_kafka_mock_partition_set_leader(self.raw, name.as_ptr(), partition, leader)
        })
    }

    /// As a broker does that hears of its election between two writes. Every answer then takes `delay`.
    pub fn refuse_next_write(&self, delay: Duration) {
        // SAFETY: the cluster is alive.
        unsafe { sys::rd_kafka_mock_broker_set_rtt(self.raw, BROKER_ID, millis(delay)) };
        self.refuse(RDKafkaApiKey::Produce, Answer::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION, 1);
    }

    /// As a broker does once a client has lost its right to read.
    pub fn refuse_fetches(&self, refuses: bool) {
        let refusal = Answer::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
        self.refuse(RDKafkaApiKey::Fetch, refusal, if refuses { LASTING } else { 0 });
    }

    /// As a broker does that will not name a group's coordinator.
    pub fn refuse_groups(&self, refusal: Answer, refuses: bool) {
        self.refuse(RDKafkaApiKey::FindCoordinator, refusal, if refuses { LASTING } else { 0 });
    }

    /// As a service does that limits the rate of commits.
    pub fn refuse_commits(&self, refusal: Answer, times: usize) {
        self.refuse(RDKafkaApiKey::OffsetCommit, refusal, times);
    }

    fn refuse(&self, request: RDKafkaApiKey, refusal: Answer, times: usize) {
        let (request, refusals) = (request as i16, vec![refusal; times]);
        // SAFETY: the refusals are copied.
        unsafe {
            sys::rd_kafka_mock_clear_request_errors(self.raw, request);
            sys::rd_kafka_mock_push_request_errors_array(self.raw, request, times, refusals.as_ptr());
        }
    }

    pub fn create_topic(&self, topic: &str, partitions: i32) -> Result<(), BrokerError> {
        // SAFETY: the name is copied.
        change_topic(topic, "create", |name| unsafe {
            sys::rd_kafka_mock_topic_create(self.raw, name.as_ptr(), partitions, 1)
        })
    }
}

fn change_topic(topic: &str, action: &str, call: impl FnOnce(&CStr) -> Answer) -> Result<(), BrokerError> {
    c_string(topic)
        .and_then(|name| check(call(&name)))
        .map_err(|fault| BrokerError::Refused(format!("cannot {action} topic `{topic}`: {}", fault.detail)))
}

impl Drop for EmbeddedCluster {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { sys::rd_kafka_mock_cluster_destroy(self.raw) }
    }
}
