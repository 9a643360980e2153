//! Copies the messages of a time range in the source topics.

use anyhow::Result;
use jiff::Timestamp;
use weir_core::Offset;

use super::{
    copier::Copier,
    horizon::Horizon,
    reading::{Reading, in_milliseconds},
};

pub async fn copy(
    copier: &mut Copier<'_>,
    since: Timestamp,
    until: Timestamp,
    mut horizon: Option<Horizon<'_>>,
) -> Result<()> {
    let (broker, period) = (copier.broker, in_milliseconds(since, until));
    let mut topics = Vec::new();
    let mut expected = 0_u64;
    let names = copier.pipeline.topics.clone();
    for topic in &names {
        let kept = broker.stretches(topic, None).await?;
        let from_start = broker.stretches(topic, Some(period.start)).await?;
        let from_end = broker.stretches(topic, Some(period.end)).await?;
        for ((kept, from_start), from_end) in kept.iter().zip(&from_start).zip(&from_end) {
            let (first, start) = (kept.offsets.start, from_start.offsets.start);
            copier.tally.truncated_partitions += u64::from(first > Offset(0) && start <= first);
            expected += start.until(from_end.offsets.start.max(start));
        }
        topics.push((topic, from_start));
    }
    copier.progress.expect(expected);

    for (topic, stretches) in topics {
        let mut reading = Reading::start(copier, topic, &stretches, period.clone()).await?;
        while let Some((partition, record)) = reading.next(copier).await? {
            if let Some(horizon) = &mut horizon {
                horizon.check_record(record.timestamp_ms).await?;
            }
            copier.add(topic, partition, &record).await?;
        }
    }
    copier.flush().await
}
