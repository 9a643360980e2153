//! A failure as librdkafka reports it. [`Observer::explain`](super::observer::Observer::explain) words it.

pub use rdkafka::types::RDKafkaErrorCode as Code;

#[derive(Clone, Debug)]
pub struct Fault {
    pub code: Code,
    pub detail: String,
}

impl Fault {
    pub fn new(code: Code, detail: impl ToString) -> Self {
        Self { code, detail: detail.to_string() }
    }

    pub fn timed_out() -> Self {
        Self::new(Code::OperationTimedOut, "the broker did not answer in time")
    }

    pub fn is_missing_topic(&self) -> bool {
        matches!(self.code, Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::UnknownPartition)
    }

    /// Whether a reader's position is not in the log, or not in the log of its present leader.
    pub fn is_lost_position(&self) -> bool {
        self.code == Code::AutoOffsetReset
    }

    /// The client says the same of a batch that is damaged.
    pub fn is_oversize_batch(&self) -> bool {
        self.code == Code::BadCompression
    }

    /// Whether a service may have answered this for no other reason than the rate of requests.
    pub fn may_be_throttling(&self) -> bool {
        use Code::*;
        matches!(self.code, ThrottlingQuotaExceeded | PolicyViolation | RequestTimedOut | Unknown)
    }

    /// Whether this is only the symptom of a connection that failed.
    pub fn is_silence(&self) -> bool {
        use Code::*;
        matches!(
            self.code,
            OperationTimedOut
                | TimedOutQueue
                | MessageTimedOut
                | BrokerTransportFailure
                | AllBrokersDown
                | WaitingForCoordinator
        )
    }

    /// What an operator must do, if trying again cannot help.
    pub fn fix(&self) -> Option<&'static str> {
        Some(match self.code {
            Code::TopicAuthorizationFailed => "grant this user that right on the topic",
            Code::GroupAuthorizationFailed => "grant this user Read on the group",
            Code::ClusterAuthorizationFailed => "grant this user that right on the cluster",
            Code::TransactionalIdAuthorizationFailed => "grant this user Write on the transactional id",
            Code::InvalidTopic => "a topic's name is 1 to 249 letters, digits, dots, hyphens and underscores",
            Code::InvalidReplicationFactor
            | Code::InvalidPartitions
            | Code::InvalidConfig
            | Code::PolicyViolation => "create the topic yourself, with settings that the cluster accepts",
            Code::InvalidSessionTimeout => "set `session.timeout.ms` within the broker's limits",
            Code::FencedInstanceId | Code::UnreleasedInstanceId => {
                "give each host a `group.instance.id` of its own"
            }
            Code::InconsistentGroupProtocol => {
                "stop the group's other consumers, or set `partition.assignment.strategy` to the one that they use"
            }
            _ => return None,
        })
    }
}
