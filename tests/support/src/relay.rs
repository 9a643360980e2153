//! A loopback relay in front of a test's own server, which can be cut, stalled and slowed, and can edit what passes.

use std::{
    io,
    net::Ipv4Addr,
    sync::{Arc, LazyLock},
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    runtime::{Builder, Runtime},
    sync::watch,
    task::AbortHandle,
    time::sleep,
};

use crate::free_port;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime"));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Sound,
    /// Connections are closed, and so are new ones.
    Cut,
    /// Nothing passes and nobody is told. What was sent arrives when the stall is over.
    Stalled,
    /// Each piece waits this long, in both directions.
    Slow(Duration),
}

/// Gets each piece as it was read, and whether it is on its way to the server.
type Editor = Arc<dyn Fn(&mut Vec<u8>, bool) + Send + Sync>;

pub struct Relay {
    port: u16,
    condition: watch::Sender<Condition>,
    accepting: AbortHandle,
}

impl Relay {
    pub fn to(server_port: u16) -> Self {
        Self::editing(server_port, |_, _| {})
    }

    pub fn editing(server_port: u16, editor: impl Fn(&mut Vec<u8>, bool) + Send + Sync + 'static) -> Self {
        let (port, editor): (_, Editor) = (free_port(), Arc::new(editor));
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).expect("a loopback port");
        listener.set_nonblocking(true).expect("a listener");
        let (condition, watched) = watch::channel(Condition::Sound);
        let accepting = RUNTIME.spawn(async move {
            let listener = TcpListener::from_std(listener).expect("a listener");
            loop {
                match listener.accept().await {
                    Ok((client, _)) => {
                        drop(tokio::spawn(relay(client, server_port, watched.clone(), editor.clone())))
                    }
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                }
            }
        });
        Self { port, condition, accepting: accepting.abort_handle() }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn set(&self, condition: Condition) {
        self.condition.send_replace(condition);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

async fn relay(
    mut client: TcpStream,
    server_port: u16,
    condition: watch::Receiver<Condition>,
    editor: Editor,
) {
    let mut watched = condition.clone();
    let both_ways = async {
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::try_join!(
            carry(from_client, to_server, condition.clone(), |piece| editor(piece, true)),
            carry(from_server, to_client, condition, |piece| editor(piece, false))
        )
    };
    tokio::select! {
        biased;
        _ = watched.wait_for(|condition| *condition == Condition::Cut) => {}
        _ = both_ways => {}
    }
}

async fn carry(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut condition: watch::Receiver<Condition>,
    edit: impl Fn(&mut Vec<u8>),
) -> io::Result<()> {
    let mut piece = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut piece).await?;
        let now = *condition.wait_for(|now| *now != Condition::Stalled).await.map_err(io::Error::other)?;
        if let Condition::Slow(delay) = now {
            sleep(delay).await;
        }
        if length == 0 {
            return to.shutdown().await;
        }
        let mut edited = piece[..length].to_vec();
        edit(&mut edited);
        to.write_all(&edited).await?;
    }
}
