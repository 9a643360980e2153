//! One connection, and the task that carries its frames. It does not recover: a channel that dies
//! must take its delivery tags with it.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use amq_protocol_uri::AMQPUri;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, BufWriter},
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Fault, PATIENCE, Spool,
    handshake::{Tuning, shake},
    line::Line,
    wire::{self, Cursor, Method},
};

const BUFFER_BYTES: usize = 64 << 10;

/// Dropping it, and its channels, closes it.
pub struct Connection {
    shared: Arc<Shared>,
    tuning: Tuning,
}

struct Shared {
    /// Bounded by those who write: each waits for the broker's answer, or acknowledges what was delivered.
    unsent: mpsc::UnboundedSender<Vec<u8>>,
    lines: Mutex<Lines>,
    is_blocked: watch::Sender<bool>,
    closing: CancellationToken,
    ended: CancellationToken,
    fault: OnceLock<Fault>,
}

#[derive(Default)]
struct Lines {
    by_number: HashMap<u16, Arc<Line>>,
    last_number: u16,
}

impl Connection {
    pub async fn open(
        mut stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        uri: &AMQPUri,
        name: &str,
    ) -> Result<Arc<Self>, Fault> {
        let tuning = shake(&mut stream, uri, name).await?;
        let (unsent, to_send) = mpsc::unbounded_channel();
        let (lines, is_blocked, closing, ended, fault) = Default::default();
        let shared = Arc::new(Shared { unsent, lines, is_blocked, closing, ended, fault });
        tokio::spawn(shared.clone().carry(stream, to_send, tuning.heartbeat));
        Ok(Arc::new(Self { shared, tuning }))
    }

    pub(super) fn add_line(&self, spool: Option<Arc<Spool>>) -> Result<Arc<Line>, Fault> {
        let lines = &mut *self.shared.lines.lock();
        if let Some(fault) = self.shared.fault.get() {
            return Err(fault.clone());
        }
        let mut numbers =
            (lines.last_number..self.tuning.channel_max).chain(0..lines.last_number).map(|n| n + 1);
        let number = numbers.find(|number| !lines.by_number.contains_key(number));
        lines.last_number =
            number.ok_or_else(|| Fault::new("the broker's `channel_max` allows no more channels"))?;
        let line = Arc::new(Line::new(lines.last_number, self.shared.unsent.clone(), spool));
        lines.by_number.insert(lines.last_number, line.clone());
        Ok(line)
    }

    pub fn is_open(&self) -> bool {
        !self.shared.closing.is_cancelled() && self.shared.fault.get().is_none()
    }

    pub fn heartbeat(&self) -> Option<Duration> {
        self.tuning.heartbeat
    }

    pub(super) fn frame_max(&self) -> usize {
        self.tuning.frame_max
    }

    /// Ends once the broker reads nothing more from this connection, for want of memory or disk.
    pub async fn blocked(&self) {
        let _ = self.shared.is_blocked.subscribe().wait_for(|is_blocked| *is_blocked).await;
    }

    /// Cuts it off, with all that it holds.
    pub fn abort(&self) {
        self.shared.end(Fault::new("the broker stopped answering"));
    }

    pub async fn close(&self) {
        self.shared.closing.cancel();
        self.shared.ended.cancelled().await;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.shared.closing.cancel();
    }
}

impl Shared {
    async fn carry(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite,
        to_send: mpsc::UnboundedReceiver<Vec<u8>>,
        heartbeat: Option<Duration>,
    ) {
        let (reader, writer) = tokio::io::split(stream);
        let heartbeat = heartbeat.unwrap_or(Duration::MAX / 2);
        let close = async {
            self.closing.cancelled().await;
            let _ = self.unsent.send(Method::close(wire::CONNECTION_CLOSE).frame(0));
            sleep(PATIENCE).await;
        };
        let result = tokio::select! {
            result = self.read(reader, heartbeat * 2) => result,
            result = write(writer, to_send, heartbeat / 2) => result,
            () = close => Ok(()),
            () = self.ended.cancelled() => Ok(()),
        };
        self.end(result.err().unwrap_or_else(|| Fault::new("the connection was closed")));
    }

    fn end(&self, fault: Fault) {
        let mut lines = self.lines.lock();
        let fault = self.fault.get_or_init(|| fault);
        lines.by_number.drain().for_each(|(_, line)| line.end(fault.clone()));
        self.ended.cancel();
    }

    async fn read(&self, reader: impl AsyncRead + Unpin, silence: Duration) -> Result<(), Fault> {
        let (mut reader, mut payload) = (BufReader::with_capacity(BUFFER_BYTES, reader), Vec::new());
        loop {
            let frame = timeout(silence, wire::read_frame(&mut reader, &mut payload)).await;
            let (kind, number) = frame.map_err(|_| Fault::new(format!("no heartbeat in {silence:?}")))??;
            let mut arguments = Cursor(&payload);
            let line = self.lines.lock().by_number.get(&number).cloned();
            if let Some(line) = line {
                line.receive(kind, arguments).await?;
                if line.has_ended() {
                    self.lines.lock().by_number.remove(&number);
                }
            } else if (kind, number) == (wire::METHOD, 0) {
                match arguments.method() {
                    Some(wire::CONNECTION_CLOSE) => return Err(Fault::closed(arguments)),
                    Some(wire::CONNECTION_CLOSE_OK) => return Ok(()),
                    Some(wire::CONNECTION_BLOCKED) => _ = self.is_blocked.send_replace(true),
                    Some(wire::CONNECTION_UNBLOCKED) => _ = self.is_blocked.send_replace(false),
                    _ => {}
                }
            }
        }
    }
}

async fn write(
    writer: impl AsyncWrite + Unpin,
    mut to_send: mpsc::UnboundedReceiver<Vec<u8>>,
    silence: Duration,
) -> Result<(), Fault> {
    let (mut writer, mut heartbeat) = (BufWriter::with_capacity(BUFFER_BYTES, writer), Vec::new());
    wire::put_frame(&mut heartbeat, wire::HEARTBEAT, 0, &[]);
    while let Some(frames) =
        timeout(silence, to_send.recv()).await.unwrap_or_else(|_| Some(heartbeat.clone()))
    {
        writer.write_all(&frames).await?;
        if to_send.is_empty() {
            writer.flush().await?;
        }
    }
    Ok(())
}
