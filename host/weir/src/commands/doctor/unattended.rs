//! What the broker alone can tell of a group, from two looks at its commits and the logs' ends.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use url::Url;
use weir_api::{Examination, Examinations};
use weir_brokers::{Ability, Broker, BrokerError};
use weir_config::{Config, Pipeline};
use weir_core::{Offset, side::SideTopic};
use weir_insight::{GroupFigures, doctor};
use weir_runtime::pipeline::{Starts, with_source_topics};

/// Between the looks: two of the pipeline's commit intervals, within these.
const WAITS: (Duration, Duration) = (Duration::from_secs(3), Duration::from_secs(20));

struct Look {
    at: Instant,
    commits: Vec<Option<Offset>>,
    written: u64,
    lag: u64,
}

/// `None` if the broker answers. A host that waits for it cannot say so itself.
pub async fn unreachable(config: &Config, only: Option<&str>) -> Result<Option<Examinations>> {
    let pipelines = pipelines(config, only)?;
    let Some(topic) = pipelines.first().map(|pipeline| pipeline.side_topic(SideTopic::DeadLetters)) else {
        return Ok(None);
    };
    let Err(BrokerError::Unavailable(why)) = weir_runtime::connect(config)?.describe(&topic).await else {
        return Ok(None);
    };
    let examine = |pipeline: &Pipeline| Examination {
        pipeline: pipeline.name.clone(),
        diagnosis: doctor::unreachable(vec![why.clone()]),
        advice: None,
        hosts: Vec::new(),
        notes: vec!["no host gave a diagnosis, so this command asked the broker itself".to_owned()],
    };
    Ok(Some(Examinations { pipelines: pipelines.into_iter().map(examine).collect() }))
}

pub async fn examine(config: &Config, only: Option<&str>, address: &Url) -> Result<Examinations> {
    let broker = weir_runtime::connect(config)?;
    let examinations =
        pipelines(config, only)?.into_iter().map(|pipeline| examine_group(&*broker, pipeline, address));
    let pipelines =
        try_join_all(examinations).await.with_context(|| format!("no host answers at {address}"))?;
    Ok(Examinations { pipelines })
}

fn pipelines<'a>(config: &'a Config, only: Option<&str>) -> Result<Vec<&'a Pipeline>> {
    Ok(match only {
        Some(name) => vec![config.pipeline(name)?],
        None => config.pipelines.values().collect(),
    })
}

async fn examine_group(broker: &dyn Broker, pipeline: &Pipeline, address: &Url) -> Result<Examination> {
    let pipeline = &*with_source_topics(broker, pipeline).await?;
    let (first, group) = (look(broker, pipeline).await?, &pipeline.group);
    let wait = (pipeline.commit_interval * 2).clamp(WAITS.0, WAITS.1);
    tokio::time::sleep(wait).await;
    let last = look(broker, pipeline).await?;
    ensure!(
        first.commits == last.commits,
        "group {group:?} is committing, so it has a consumer elsewhere; name that host with --admin"
    );
    let produced_per_second =
        last.written.saturating_sub(first.written) as f64 / (last.at - first.at).as_secs_f64();
    let mut retentions = Vec::new();
    for topic in &pipeline.topics {
        let Some(info) = broker.describe(topic).await? else { continue };
        ensure!(info.consumers == 0, "{topic:?} has a consumer elsewhere; name that host with --admin");
        retentions.extend(info.retention);
    }
    let figures = GroupFigures {
        produced_per_second,
        lag: Some(last.lag),
        net_drain_per_second: 0.0 - produced_per_second,
        sla: pipeline.sla,
        retention: retentions.into_iter().min(),
        partitions: last.commits.len(),
        ..GroupFigures::default()
    };
    let evidence = vec![
        format!("no host answers at {address}"),
        match pipeline.broker.can(Ability::KeepLog) {
            true => format!("the commits of group {group:?} did not move in {} s", wait.as_secs()),
            false => "the broker counts no consumer, so all that is unfinished is ready".to_owned(),
        },
    ];
    let note = "only the broker was asked: the lag is counted from the commits, the oldest message's age is not \
                known, and a host elsewhere that commits nothing is not seen";
    Ok(Examination {
        pipeline: pipeline.name.clone(),
        diagnosis: doctor::unattended(figures, evidence),
        advice: None,
        hosts: Vec::new(),
        notes: vec![note.to_owned()],
    })
}

async fn look(broker: &dyn Broker, pipeline: &Pipeline) -> Result<Look> {
    let points =
        Vec::from_iter(Starts::ask(broker, pipeline).await?.points.into_iter().map(|(_, point)| point));
    Ok(Look {
        at: Instant::now(),
        commits: points.iter().map(|point| point.committed).collect(),
        written: points.iter().map(|point| Offset(0).until(point.end)).sum(),
        lag: points.iter().map(|point| point.lag()).sum(),
    })
}
