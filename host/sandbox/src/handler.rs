//! Calls a handler, and holds what it answers to the pipeline's grants and limits.

use std::time::Duration;

use weir_core::{Contacts, Delivery, Header, Outcome, Publish, Reason};
use weir_sql::Transaction;

use crate::{
    Compiled, Digest, Fault, HeldResults, LoadError, PluginOptions, Sandbox,
    bindings::weir::worker::types as wit,
    capabilities::{
        origin::Origin,
        outcome::{Call, Kind},
    },
    limits::{MAX_PUBLISH_BYTES, MAX_PUBLISH_RECORDS},
    linker,
    linker::World,
    packed,
    pool::Pool,
    wire,
};

pub struct Handler {
    pool: Pool<(&'static [wire::Message<'static>],), (Vec<wit::Outcome>,)>,
    digest: Digest,
    reaches_out: bool,
}

#[derive(Debug)]
pub struct Handled {
    /// One for each message, in order.
    pub outcomes: Vec<Outcome>,
    /// Time spent computing, without waits and without starting an instance.
    pub busy: Duration,
    /// Time spent waiting for HTTP requests and SQL statements.
    pub downstream: Duration,
    /// Time spent in line for an instance, before the call began.
    pub queued: Duration,
    /// Counts the records to publish against the memory budget, until it is dropped.
    pub held: HeldResults,
}

impl Handler {
    /// Links the component, checks its world, and runs `init` on a first instance.
    pub async fn load(
        sandbox: &Sandbox,
        compiled: &Compiled,
        options: PluginOptions,
    ) -> Result<Self, LoadError> {
        let reaches_out = linker::reaches_out(&compiled.component, &options.grants);
        let pool = Pool::load(sandbox, compiled, World::Handler, options).await?;
        Ok(Self { pool, digest: compiled.digest(), reaches_out })
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// What one of its instances costs, on average.
    pub fn instance_bytes(&self) -> usize {
        self.pool.instance_bytes()
    }

    /// Whether calls spend time waiting: on an outward grant, or, once that was seen, on a clock.
    pub fn waits(&self) -> bool {
        self.reaches_out || self.pool.has_waited()
    }

    /// Dropping the future stops the guest and discards its instance.
    pub async fn call(
        &self,
        batch: &[Delivery],
        transaction: Option<&Transaction>,
    ) -> Result<Handled, Fault> {
        self.call_noting(batch, transaction, &mut Contacts::default()).await
    }

    /// The same, and tells which downstreams the call turned to, even if it ends in a fault.
    pub async fn call_noting(
        &self,
        batch: &[Delivery],
        transaction: Option<&Transaction>,
        contacts: &mut Contacts,
    ) -> Result<Handled, Fault> {
        let mut lease = self.pool.lease().await?;
        let state = lease.instance.store.data_mut();
        (state.transaction, state.downstream) = (transaction.cloned(), Duration::ZERO);
        state.allowance.renew(batch.len());
        // What `init` met says nothing of these messages.
        state.answers.take();
        let packed = lease.instance.entries.packed.and_then(|entry| Some((entry, packed::pack(batch)?)));
        let answered = match packed {
            Some((entry, bytes)) => lease.call(entry, (bytes.as_slice(),)).await,
            None => {
                let names = wire::header_names(batch);
                let headers = wire::headers(batch, &names);
                let messages = wire::messages(batch, &headers);
                lease.call(lease.instance.entries.plain, (messages.as_slice(),)).await
            }
        };
        let state = lease.instance.store.data_mut();
        let (downstream, queued) = (state.downstream + state.wasi_http.end_call(), lease.queued);
        let mut call = Call { record: state.answers.take(), messages: batch.len(), failed: batch.len() };
        *contacts = call.record.contacts;
        let ((answers,), busy) =
            match answered.and_then(|answered| state.allowance.check().map(|()| answered)) {
                Ok(answered) => answered,
                Err(fault) => {
                    // Had the lone message raised an exception, the call would have ended with it.
                    if batch.len() == 1 && matches!(fault, Fault::Timeout(_)) {
                        state.instance_log.release([]);
                    }
                    let outcomes = vec![call.excuse(&fault).ok_or(fault)?];
                    return Ok(Handled {
                        outcomes,
                        busy: Duration::ZERO,
                        downstream,
                        queued,
                        held: self.pool.hold_results(0),
                    });
                }
            };
        state.instance_log.release(answers.iter().filter_map(possible_exception));
        lease.finish(batch.len(), answers.len())?;

        call.failed = answers.iter().filter(|answer| !matches!(answer, wit::Outcome::Done(_))).count();
        let granted = &self.pool.grants().publish;
        let outcomes: Vec<_> = answers.into_iter().map(|answer| outcome(answer, &call, granted)).collect();
        let held = self.pool.hold_results(outcomes.iter().map(Outcome::published_bytes).sum());
        Ok(Handled { outcomes, busy, downstream, queued, held })
    }
}

/// An uncaught exception becomes a `retry`. An SDK that marks a reason's origin has not logged it.
fn possible_exception(answer: &wit::Outcome) -> Option<&str> {
    let wit::Outcome::Retry(failure) = answer else { return None };
    let (words, origin) = Origin::split(&failure.reason);
    origin.is_none().then_some(words)
}

fn outcome(answer: wit::Outcome, call: &Call, granted: &[String]) -> Outcome {
    let delay = |failure: &wit::Failure| failure.after_ms.map(|ms| Duration::from_millis(ms.into()));
    match answer {
        wit::Outcome::Done(records) => match refusal(&records, granted) {
            None => Outcome::Done(records.into_iter().map(publish).collect()),
            Some(reason) => Outcome::Retry { reason, after: None },
        },
        wit::Outcome::Retry(failure) => call.outcome(Kind::Retry, &failure.reason, delay(&failure)),
        wit::Outcome::Unavailable(failure) => {
            call.outcome(Kind::Unavailable, &failure.reason, delay(&failure))
        }
        wit::Outcome::Reject(reason) => call.outcome(Kind::Reject, &reason, None),
    }
}

/// Why these records may not be published, if so.
fn refusal(records: &[wit::Publish], granted: &[String]) -> Option<Reason> {
    let count = records.len();
    if count > MAX_PUBLISH_RECORDS {
        return Some(Reason::new(
            "the plugin published too many records",
            format!(
                "the plugin published {count} records for one message; the limit is {MAX_PUBLISH_RECORDS}"
            ),
        ));
    }
    if let Some(record) = records.iter().find(|record| !granted.contains(&record.topic)) {
        let topic: String = record.topic.escape_debug().take(255).collect();
        return Some(Reason::new(
            "the plugin published to a topic that is not in allow.publish",
            format!("the plugin published to \"{topic}\", which is not in allow.publish"),
        ));
    }
    let bytes: usize = records.iter().map(weight).sum();
    (bytes > MAX_PUBLISH_BYTES).then(|| {
        Reason::new(
            "the plugin published too many bytes",
            format!("the plugin published {bytes} bytes for one message; the limit is {MAX_PUBLISH_BYTES}"),
        )
    })
}

fn weight(record: &wit::Publish) -> usize {
    let len = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len);
    let header_weight = |header: &wit::Header| size_of::<Header>() + header.name.len() + len(&header.value);
    len(&record.key) + len(&record.payload) + record.headers.iter().map(header_weight).sum::<usize>()
}

fn publish(record: wit::Publish) -> Publish {
    let header = |header: wit::Header| Header {
        name: header.name.into_bytes().into(),
        value: header.value.map(Into::into),
    };
    Publish {
        topic: record.topic,
        key: record.key.map(Into::into),
        payload: record.payload.map(Into::into),
        headers: record.headers.into_iter().map(header).collect(),
    }
}
