//! Group commit: whatever queued up during one round goes to the database in the next, as one
//! settlement and then one claim. It runs until the last handle of the log is dropped.

use std::{sync::Arc, time::Duration};

use foldhash::{HashMap, HashMapExt};
use tokio::sync::mpsc::UnboundedReceiver;
use weir_engine::MessageId;

use super::{Claim, ClaimRequest, Claims, Reply, Request};
use crate::{
    StoreError,
    backend::{Backend, GENERATIONS_PER_KEEP, Hold, LogName},
};

/// A round takes no further request once it has this many ids.
const ROUND_IDS: usize = 16_384;
/// Past this many, claims that could not be released are left to their leases.
const MAX_UNRELEASED: usize = 65_536;

pub(super) async fn run(backend: Arc<dyn Backend>, name: LogName, requests: UnboundedReceiver<Request>) {
    let writer = Writer { backend: &*backend, name: &name, unreleased: Vec::new(), unwritten: Vec::new() };
    tokio::select! {
        () = writer.serve(requests) => {}
        () = expire_for_ever(&*backend, &name) => {}
    }
}

async fn expire_for_ever(backend: &dyn Backend, name: &LogName) {
    let pause = (name.keep / GENERATIONS_PER_KEEP).clamp(Duration::from_millis(100), Duration::from_secs(60));
    loop {
        if let Err(error) = backend.expire(name).await {
            tracing::warn!(group = name.group, %error, "old ids were not expired; trying again later");
        }
        tokio::time::sleep(pause).await;
    }
}

#[derive(Default)]
struct Round {
    done: Vec<MessageId>,
    released: Vec<Hold>,
    finishers: Vec<Reply<()>>,
    claims: Vec<ClaimRequest>,
    ids: usize,
}

impl Round {
    fn add(&mut self, request: Request) {
        match request {
            Request::Claim(claim) if claim.reply.sender.is_closed() => {}
            Request::Claim(claim) => {
                self.ids += claim.ids.len();
                self.claims.push(claim);
            }
            Request::Settle { done, released, reply } => {
                self.ids += done.len().max(released.len());
                self.done.extend(done);
                self.released.extend(released);
                self.finishers.extend(reply);
            }
        }
    }
}

struct Writer<'a> {
    backend: &'a dyn Backend,
    name: &'a LogName,
    /// Claims that a failed call may have left behind. The next round releases them.
    unreleased: Vec<Hold>,
    /// Ids whose effects happened and whose write failed. They go with the release of their claims, or a
    /// twin would run. No claim is granted until they are written, which bounds them.
    unwritten: Vec<MessageId>,
}

impl Writer<'_> {
    async fn serve(mut self, mut requests: UnboundedReceiver<Request>) {
        while let Some(first) = requests.recv().await {
            let (done, released) =
                (std::mem::take(&mut self.unwritten), std::mem::take(&mut self.unreleased));
            let mut round = Round { done, released, ..Round::default() };
            round.add(first);
            while round.ids < ROUND_IDS
                && let Ok(next) = requests.try_recv()
            {
                round.add(next);
            }
            let settled = self.settle(round.done, round.released).await;
            for reply in round.finishers {
                let _ = reply.sender.send(settled.clone());
            }
            match settled {
                Ok(()) => self.claim(round.claims).await,
                Err(error) => refuse(round.claims, &error),
            }
            self.unreleased.truncate(MAX_UNRELEASED);
        }
    }

    async fn settle(&mut self, done: Vec<MessageId>, released: Vec<Hold>) -> Result<(), StoreError> {
        if done.is_empty() && released.is_empty() {
            return Ok(());
        }
        self.backend
            .settle(self.name, done.clone(), released.clone())
            .await
            .inspect_err(|_| (self.unwritten, self.unreleased) = (done, released))
    }

    async fn claim(&mut self, requests: Vec<ClaimRequest>) {
        if requests.is_empty() {
            return;
        }
        let mut wanted = Vec::new();
        let mut place_of = HashMap::with_capacity(requests.iter().map(|request| request.ids.len()).sum());
        let mut places = Vec::new();
        for request in &requests {
            for &id in &request.ids {
                places.push(*place_of.entry(id).or_insert_with(|| {
                    wanted.push((Hold { id, holder: request.holder }, request.lease));
                    wanted.len() - 1
                }));
            }
        }
        let mut unspent = match self.backend.claim(self.name, wanted.clone()).await {
            Ok(answers) => answers,
            Err(error) => {
                self.unreleased.extend(wanted.into_iter().map(|(hold, _)| hold));
                return refuse(requests, &error);
            }
        };
        let mut places = places.into_iter();
        for ClaimRequest { ids, holder, log, reply, .. } in requests {
            let mut claims = Claims { answers: Vec::with_capacity(ids.len()), granted: Vec::new(), log };
            for (id, place) in ids.into_iter().zip(&mut places) {
                let answer = unspent[place];
                if answer == Claim::Granted {
                    unspent[place] = Claim::Busy;
                    claims.granted.push(Hold { id, holder });
                }
                claims.answers.push(answer);
            }
            // If the caller has gone, dropping the claims releases them.
            let _ = reply.sender.send(Ok(claims));
        }
    }
}

fn refuse(requests: Vec<ClaimRequest>, error: &StoreError) {
    for request in requests {
        let _ = request.reply.sender.send(Err(error.clone()));
    }
}
