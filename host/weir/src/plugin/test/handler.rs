//! Calls a handler as its pipeline would, but once for each message: nothing is retried or published.

use std::{collections::HashSet, slice, sync::Arc};

use anyhow::{Context, Result};
use weir_config::Pipeline;
use weir_core::{Contacts, EffectKind, MessageId};
use weir_engine::Ordering;
use weir_formats::Registry;
use weir_runtime::pipeline::encode;
use weir_sandbox::{CallContext, Handled, Handler};
use weir_sql::{Database, SqlError};

use super::{
    answer::{Answer, Cost, Kind},
    messages::Sample,
    report::Report,
    stubs::Otherwise,
};

pub struct Harness<'a> {
    pub handler: &'a Handler,
    pub pipeline: &'a Pipeline,
    /// If the handler may write to it.
    pub database: Option<Arc<Database>>,
    /// What the handler publishes must fit its schemas.
    pub registry: Option<Registry>,
    pub commits: bool,
    pub otherwise: Otherwise,
}

impl Harness<'_> {
    pub async fn run(&self, mut samples: &[Sample], report: &mut Report) -> Result<()> {
        if self.database.is_some() && !self.commits {
            eprintln!("note: SQL writes are rolled back after each call; --commit-sql keeps them");
        }
        let mut done = HashSet::new();
        while let Some(first) = samples.first() {
            let (batch, answers) = match self.without_a_call(first, &done) {
                Some(answer) => (&samples[..1], vec![answer]),
                None => {
                    let batch = self.next_batch(samples, &done);
                    (batch, self.answers(batch).await?)
                }
            };
            for (sample, answer) in batch.iter().zip(answers) {
                if answer.kind == Kind::Done && self.pipeline.idempotency.is_some() {
                    done.insert(sample.delivery.message.id);
                }
                report.add(sample, &answer)?;
            }
            samples = &samples[batch.len()..];
        }
        Ok(())
    }

    fn without_a_call(&self, sample: &Sample, done: &HashSet<MessageId>) -> Option<Answer> {
        let refused = sample.refusal.as_ref().map(|(kind, reason)| Answer::because(*kind, reason));
        refused.or_else(|| done.contains(&sample.delivery.message.id).then(|| Answer::plain(Kind::Duplicate)))
    }

    /// Up to `batch.max` messages in a row, of which no two share a lane or an id.
    fn next_batch<'a>(&self, samples: &'a [Sample], done: &HashSet<MessageId>) -> &'a [Sample] {
        let (mut lanes, mut ids) = (HashSet::new(), HashSet::new());
        let fits = |sample: &&'a Sample| {
            let message = &*sample.delivery.message;
            let key = match self.pipeline.ordering {
                Ordering::Key => message.record.key.as_deref(),
                Ordering::Partition => Some([].as_slice()),
                Ordering::None => None,
            };
            let partition = message.position.map(|(partition, _)| partition);
            key.is_none_or(|key| lanes.insert((&message.topic, partition, key)))
                && ids.insert(message.id)
                && self.without_a_call(sample, done).is_none()
        };
        let most = self.pipeline.batch.map_or(1, |batch| batch.max);
        &samples[..samples.iter().take(most).take_while(fits).count()]
    }

    /// A batch that fails as a whole is rerun singly, to find the culprit.
    async fn answers(&self, batch: &[Sample]) -> Result<Vec<Answer>> {
        let mut answers = self.call(batch).await?;
        let spoils = |answer: &Answer| match self.database {
            Some(_) => answer.kind != Kind::Done,
            None => answer.kind == Kind::Fault,
        };
        if batch.len() > 1 && answers.iter().any(spoils) {
            answers.clear();
            for sample in batch {
                answers.extend(self.call(slice::from_ref(sample)).await?);
            }
        }
        Ok(answers)
    }

    async fn call(&self, batch: &[Sample]) -> Result<Vec<Answer>> {
        let stubs = Vec::from_iter(batch.iter().flat_map(|sample| sample.stubs.clone()));
        let tape = self.otherwise.tape(stubs.clone());
        let answers = self.call_on(batch, &tape).await?;
        let effects = tape.take().map(|all| Vec::from_iter(all.into_iter().map(|exchange| exchange.effect)));
        let unanswered = effects.iter().flatten().find_map(|effect| self.otherwise.refusal(&stubs, effect));
        let requests: Option<Arc<[_]>> =
            effects.map(|all| all.into_iter().filter(|effect| effect.kind == EffectKind::Request).collect());
        let complete =
            |answer| Answer { requests: requests.clone(), unanswered: unanswered.clone(), ..answer };
        Ok(answers.into_iter().map(complete).collect())
    }

    async fn call_on(&self, batch: &[Sample], tape: &Arc<weir_sandbox::Tape>) -> Result<Vec<Answer>> {
        let deliveries: Vec<_> = batch.iter().map(|sample| sample.delivery.clone()).collect();
        let transaction = match &self.database {
            // With no ids, so the idempotency log is neither created nor read nor written.
            Some(database) => {
                let (transaction, _) = database.begin(&self.pipeline.group, &[]).await?;
                transaction.claim().await.context("cannot use allow.sql")?;
                Some(transaction)
            }
            None => None,
        };
        let context = CallContext { transaction: transaction.as_ref(), tape: Some(tape) };
        let mut answers = match self.handler.call_noting(&deliveries, context, &mut Contacts::default()).await
        {
            Ok(handled) => priced(handled),
            Err(fault) => batch.iter().map(|_| Answer::failed(Kind::Fault, &fault.reason())).collect(),
        };
        for answer in &mut answers {
            // On a copy, so that the report and `expect` have the JSON.
            if let Some(registry) = &self.registry
                && let Err(failure) = encode(registry, &mut answer.published.clone()).await
            {
                *answer = Answer { cost: answer.cost, ..failure.into() };
            }
        }
        let Some(transaction) = transaction else { return Ok(answers) };
        let all_done = answers.iter().all(|answer| answer.kind == Kind::Done);
        let failure = if all_done && self.commits {
            transaction.commit().await.err()
        } else {
            let broken = transaction.broken().filter(|error| all_done || error.is_unavailable());
            transaction.rollback().await;
            broken
        };
        if let Some(error) = failure {
            answers.iter_mut().for_each(|answer| *answer = Answer { cost: answer.cost, ..undone(&error) });
        }
        Ok(answers)
    }
}

/// Each message bears an equal part of its call.
fn priced(Handled { outcomes, busy, downstream, .. }: Handled) -> Vec<Answer> {
    let messages = outcomes.len() as u32;
    let cost = Some(Cost { computing: busy / messages, waiting: downstream / messages });
    outcomes.into_iter().map(|outcome| Answer { cost, ..outcome.into() }).collect()
}

fn undone(error: &SqlError) -> Answer {
    Answer::failed(if error.is_blameless() { Kind::Unavailable } else { Kind::Retry }, &error.reason())
}
