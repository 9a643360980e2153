//! A socket that fails once a single reply grows too large.
//!
//! The client library holds a whole row in memory before anyone sees it, and a row may have a
//! gigabyte. Only beneath the library can a plugin's query be kept from filling the host's memory.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpStream, UnixStream},
};
use tokio_postgres::config::Host;

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

pub(super) struct Metered {
    socket: Box<dyn Socket>,
    max_reply_bytes: usize,
    /// Read since the last write.
    reply_bytes: usize,
    pub overflowed: Arc<AtomicBool>,
}

impl Metered {
    pub async fn connect(host: &Host, port: u16, max_reply_bytes: usize) -> io::Result<Self> {
        let socket: Box<dyn Socket> = match host {
            Host::Tcp(name) => {
                let socket = TcpStream::connect((name.as_str(), port)).await?;
                socket.set_nodelay(true)?;
                Box::new(socket)
            }
            Host::Unix(dir) => Box::new(UnixStream::connect(dir.join(format!(".s.PGSQL.{port}"))).await?),
        };
        Ok(Self { socket, max_reply_bytes, reply_bytes: 0, overflowed: Arc::default() })
    }
}

impl AsyncRead for Metered {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.reply_bytes > self.max_reply_bytes {
            self.overflowed.store(true, Ordering::Release);
            return Poll::Ready(Err(io::Error::other("the reply is too large")));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        self.reply_bytes += buffer.filled().len() - before;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.reply_bytes = 0;
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
