//! Where a pipeline's group begins. `start` applies only if it has never committed.

use weir_brokers::{Broker, BrokerError, Start, StartingPoint};
use weir_config::ConfigError;
use weir_core::side::SideTopic;

pub struct Starts {
    /// For each partition of the source topics.
    pub points: Vec<(String, StartingPoint)>,
    /// What holds for a partition with no commit.
    pub start: Start,
    /// The broker has a commit of the group, or of its side group.
    pub has_committed: bool,
}

impl Starts {
    pub async fn ask(broker: &dyn Broker, config: &weir_config::Pipeline) -> Result<Self, BrokerError> {
        let from_first = Self::under(Start::Earliest, broker, config).await?;
        let mut has_committed = from_first.has_commits();
        // A missing right on the side group must refuse the start, not strand what is retried or deferred.
        for group in config.broker.groups(&config.group).iter().skip(1) {
            // Its commit there outlasts a source topic that is deleted.
            let replay = config.side_topic(SideTopic::Replay);
            let known = broker.describe(&replay).await?.map(|_| &replay);
            let Some(topic) = known.or(config.topics.first()) else { continue };
            let points = broker.starting_points(group, topic, Start::Earliest).await?;
            has_committed |= points.iter().any(|point| point.committed.is_some());
        }
        if has_committed || config.start == Start::Earliest {
            return Ok(Self { has_committed, ..from_first });
        }
        Self::under(config.start, broker, config).await
    }

    async fn under(
        start: Start,
        broker: &dyn Broker,
        config: &weir_config::Pipeline,
    ) -> Result<Self, BrokerError> {
        let mut points = Vec::new();
        for topic in &config.topics {
            let of_topic = broker.starting_points(&config.group, topic, start).await?;
            points.extend(of_topic.into_iter().map(|point| (topic.clone(), point)));
        }
        Ok(Self { points, start, has_committed: false })
    }

    pub fn has_commits(&self) -> bool {
        self.points.iter().any(|(_, point)| point.committed.is_some())
    }

    /// Refuses a group that is new, if `start` is not to guess.
    pub fn check(&self, config: &weir_config::Pipeline) -> Result<(), ConfigError> {
        let Some((topic, point)) = self.points.iter().find(|(_, point)| point.start.is_none()) else {
            return Ok(());
        };
        let problem = format!(
            r#"group {:?} has no commit on {topic}/{}; correct `group`, or set start to "earliest" or "latest""#,
            config.group, point.partition
        );
        Err(ConfigError::at(config.key("start"), problem))
    }
}
