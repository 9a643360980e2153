//! A channel's state, which its requests and the connection's reader share.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{
    Content, Fault, Spool,
    spool::Spooled,
    wire::{self, Cursor, Method, MethodId},
};

pub struct Line {
    pub number: u16,
    unsent: mpsc::UnboundedSender<Vec<u8>>,
    spool: Option<Arc<Spool>>,
    pub state: Mutex<State>,
    /// The broker is done with the channel, and has taken back its messages.
    pub ended: CancellationToken,
}

#[derive(Default)]
pub struct State {
    /// Why nothing more may be sent.
    pub fault: Option<Fault>,
    awaits_close_ok: bool,
    /// The broker answers the requests of one method in their order. Another's answer may overtake them.
    pub answers: VecDeque<(MethodId, oneshot::Sender<Vec<u8>>)>,
    /// Each holds a prefetch at most.
    pub consumers: HashMap<Box<[u8]>, mpsc::UnboundedSender<Delivery>>,
    /// When each delivery came.
    pub unacknowledged: BTreeMap<u64, Instant>,
    pub groups_acks: bool,
    pub content_frames: u64,
    pub published: u64,
    pub unconfirmed: BTreeMap<u64, oneshot::Sender<bool>>,
    /// The routing keys of publishes that reached no queue.
    pub unrouted: BTreeSet<Box<[u8]>>,
    incoming: Option<Incoming>,
}

pub struct Delivery {
    pub tag: u64,
    pub is_redelivered: bool,
    pub message: Spooled,
}

/// A delivery whose content is still arriving.
struct Incoming {
    consumer: mpsc::UnboundedSender<Delivery>,
    tag: u64,
    is_redelivered: bool,
    content: Content,
    body_bytes: Option<usize>,
}

impl Line {
    pub fn new(number: u16, unsent: mpsc::UnboundedSender<Vec<u8>>, spool: Option<Arc<Spool>>) -> Self {
        Self { number, unsent, spool, state: Mutex::default(), ended: CancellationToken::new() }
    }

    /// Taking the state keeps the frames in the order of the changes made to it.
    pub fn send(&self, state: &State, frames: Vec<u8>) -> Result<(), Fault> {
        match &state.fault {
            Some(fault) => Err(fault.clone()),
            None => self.unsent.send(frames).map_err(|_| Fault::new("the connection was closed")),
        }
    }

    pub fn fault(&self) -> Option<Fault> {
        self.state.lock().fault.clone()
    }

    pub fn close(&self, why: Fault) {
        let state = &mut *self.state.lock();
        state.awaits_close_ok |=
            self.send(state, Method::close(wire::CHANNEL_CLOSE).frame(self.number)).is_ok();
        state.fail(why);
    }

    pub fn end(&self, why: Fault) {
        self.state.lock().fail(why);
        self.ended.cancel();
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    /// An error ends the connection.
    pub async fn receive(&self, kind: u8, payload: Cursor<'_>) -> Result<(), Fault> {
        let whole = {
            let state = &mut *self.state.lock();
            let read = match kind {
                wire::METHOD => self.on_method(state, payload),
                _ => state.on_content(kind, payload),
            };
            read.ok_or_else(Fault::garbled)?;
            state.incoming.take_if(|it| it.body_bytes.is_some_and(|bytes| it.content.body.len() >= bytes))
        };
        if let Some((Incoming { consumer, tag, is_redelivered, content, .. }, spool)) =
            whole.zip(self.spool.as_ref())
        {
            match spool.keep(content).await {
                Ok(message) => _ = consumer.send(Delivery { tag, is_redelivered, message }),
                Err(fault) => self.close(fault),
            }
        }
        Ok(())
    }

    fn on_method(&self, state: &mut State, mut arguments: Cursor) -> Option<()> {
        match arguments.method()? {
            wire::BASIC_DELIVER => {
                let (consumer, tag, is_redelivered) =
                    (arguments.short()?, arguments.u64()?, arguments.u8()? & 1 != 0);
                state.unacknowledged.insert(tag, Instant::now());
                state.incoming = state.consumers.get(consumer).filter(|it| !it.is_closed()).map(|consumer| {
                    let content = Content { head: arguments.0.to_vec(), body: Vec::new() };
                    Incoming { consumer: consumer.clone(), tag, is_redelivered, content, body_bytes: None }
                });
            }
            method @ (wire::BASIC_ACK | wire::BASIC_NACK) => {
                let (last, is_multiple) = (arguments.u64()?, arguments.u8()? & 1 != 0);
                let first = if is_multiple { 0 } else { last };
                for (_, confirm) in state.unconfirmed.extract_if(first..=last, |_, _| true) {
                    let _ = confirm.send(method == wire::BASIC_ACK);
                }
            }
            wire::BASIC_RETURN => {
                let (_code, _text, _exchange) = (arguments.u16()?, arguments.short()?, arguments.short()?);
                state.unrouted.insert(arguments.short()?.into());
            }
            wire::BASIC_CANCEL => _ = state.consumers.remove(arguments.short()?),
            wire::CHANNEL_CLOSE => {
                let _ = self.unsent.send(Method::new(wire::CHANNEL_CLOSE_OK).frame(self.number));
                state.fail(Fault::closed(arguments));
                if !state.awaits_close_ok {
                    self.ended.cancel();
                }
            }
            wire::TX_COMMIT_OK => {}
            wire::CHANNEL_CLOSE_OK => self.ended.cancel(),
            method => {
                let first = state.answers.iter().position(|(awaited, _)| *awaited == method);
                if let Some((_, answer)) = first.and_then(|index| state.answers.remove(index)) {
                    let _ = answer.send(arguments.0.to_vec());
                }
            }
        }
        Some(())
    }
}

impl State {
    fn on_content(&mut self, kind: u8, mut payload: Cursor) -> Option<()> {
        self.content_frames += 1;
        let Some(Incoming { content, body_bytes, .. }) = &mut self.incoming else { return Some(()) };
        if kind == wire::HEADER {
            let (_class_and_weight, bytes) = (payload.u32()?, usize::try_from(payload.u64()?).ok()?);
            content.body.reserve_exact(*body_bytes.insert((bytes <= wire::MAX_BYTES).then_some(bytes)?));
            content.head.extend(payload.0);
        } else {
            content.body.extend(payload.0);
        }
        Some(())
    }

    /// Those who wait find their senders gone, and then the fault.
    fn fail(&mut self, why: Fault) {
        self.fault.get_or_insert(why);
        self.answers.clear();
        self.consumers.clear();
        self.unconfirmed.clear();
        self.incoming = None;
    }
}
