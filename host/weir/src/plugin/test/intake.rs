//! Does to a message what its pipeline would do before any plugin: decodes it, filters it, and gives it an id and a class.

use std::sync::Arc;

use anyhow::{Result, bail};
use weir_config::Pipeline;
use weir_core::{FormatError, IdSource, Message, Namespace, PriorityRule};
use weir_formats::{Decoder, Registry};

use super::{answer::Kind, messages::Sample};

pub async fn admit(samples: &mut [Sample], pipeline: &Pipeline, registry: Option<&Registry>) -> Result<()> {
    let mut decoder = registry.map(Decoder::patient);
    for Sample { delivery, priority, refusal, file, line, .. } in samples {
        let message = Arc::make_mut(&mut delivery.message);
        if let Some(decoder) = &mut decoder {
            match decoder.decode(&message.topic, &message.record).await {
                Ok(decoded) => message.record.decoded = Some(decoded.into()),
                Err(FormatError::Unavailable(why)) => {
                    bail!("{file}:{line}: cannot decode it: {}", why.detail())
                }
                Err(error) => *refusal = Some((Kind::Reject, error.reason().detail().to_owned())),
            }
        }
        let by_rule = PriorityRule::classify(pipeline.priority.as_ref(), &message.record);
        message.priority = priority.unwrap_or(by_rule);
        *refusal = refusal.take().or_else(|| identify(message, pipeline));
    }
    Ok(())
}

fn identify(message: &mut Message, pipeline: &Pipeline) -> Option<(Kind, String)> {
    if let Some(filter) = pipeline.filter.as_ref().filter(|filter| !filter.wants(&message.record)) {
        let by_value = filter.from.as_ref().filter(|_| filter.tombstones || message.record.payload.is_some());
        let what = by_value.map_or_else(|| "tombstones".to_owned(), |field| format!("its {field}"));
        return Some((Kind::Filtered, format!("the filter does not want {what}")));
    }
    let source = pipeline.idempotency.as_ref().map_or(&IdSource::Position, |idempotency| &idempotency.id);
    let (ids, partition) =
        (Namespace::new(&pipeline.group, &message.topic), message.position.unwrap_or_default().0);
    (message.id, message.lacks_id) = source.identify(&ids, partition, &message.record);
    message.lacks_id.then(|| (Kind::Reject, format!("the message has no idempotency id at {source}")))
}
