//! Group commit: whatever queued up during one round goes to the database in the next, as one
//! settlement, one renewal and then one claim. It runs until the last handle of the log is dropped.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, timeout_at},
};
use weir_core::MessageId;

use super::{ClaimRequest, Claims, Reply, Request, leases::Leases};
use crate::{
    Claim, StoreError,
    backend::{Backend, Hold, LogName},
};

/// A round takes no further request once it has this many ids.
const ROUND_IDS: usize = 16_384;
/// Past this many, claims that could not be released are left to their leases.
const MAX_UNRELEASED: usize = 65_536;

pub(super) async fn run(backend: Arc<dyn Backend>, name: Arc<LogName>, requests: UnboundedReceiver<Request>) {
    let (backend, name, leases) = (&*backend, &*name, Leases::default());
    Writer { backend, name, leases, unreleased: Vec::new(), unwritten: Vec::new() }.serve(requests).await;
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
    leases: Leases,
    /// Claims that a failed call may have left behind. The next round releases them.
    unreleased: Vec<Hold>,
    /// Ids whose effects happened and whose write failed. They go with the release of their claims, or a
    /// duplicate would run. No claim is granted until they are written, which bounds them.
    unwritten: Vec<MessageId>,
}

impl Writer<'_> {
    async fn serve(mut self, mut requests: UnboundedReceiver<Request>) {
        loop {
            let first = match self.leases.next() {
                Some(renewal) => timeout_at(renewal, requests.recv()).await,
                None => Ok(requests.recv().await),
            };
            let (done, released) =
                (std::mem::take(&mut self.unwritten), std::mem::take(&mut self.unreleased));
            let mut round = Round { done, released, ..Round::default() };
            match first {
                Ok(Some(request)) => round.add(request),
                Ok(None) => return,
                Err(_renewal_is_due) => {}
            }
            while round.ids < ROUND_IDS
                && let Ok(next) = requests.try_recv()
            {
                round.add(next);
            }
            self.leases.remove(&round.released);
            let settled = self.settle(round.done, round.released).await;
            for reply in round.finishers {
                let _ = reply.sender.send(settled.clone());
            }
            match self.renew(settled).await {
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

    /// Comes before any claim, so that after an outage no duplicate of this host takes a running call's id.
    async fn renew(&mut self, settled: Result<(), StoreError>) -> Result<(), StoreError> {
        let now = Instant::now();
        if !self.leases.needs_renewal(now) {
            return settled;
        }
        let due = self.leases.due(now);
        let renewed = if settled.is_err() || due.is_empty() {
            settled
        } else {
            self.backend.renew(self.name, due).await
        };
        self.leases.note_renewal(now, renewed.is_ok());
        renewed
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
        let asked = Instant::now();
        let mut unspent = match self.backend.claim(self.name, wanted.clone()).await {
            Ok(answers) => answers,
            Err(error) => {
                self.unreleased.extend(wanted.into_iter().map(|(hold, _)| hold));
                return refuse(requests, &error);
            }
        };
        let mut places = places.into_iter();
        for ClaimRequest { ids, lease, holder, log, reply } in requests {
            let mut claims = Claims { answers: Vec::with_capacity(ids.len()), granted: Vec::new(), log };
            for (id, place) in ids.into_iter().zip(&mut places) {
                let answer = unspent[place];
                if answer == Claim::Granted {
                    unspent[place] = Claim::Busy;
                    claims.granted.push(Hold { id, holder });
                }
                claims.answers.push(answer);
            }
            self.leases.add(&claims.granted, lease, asked);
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
