//! Where private servers and hosts live.

use std::{
    net::TcpListener,
    path::Path,
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
};

use tempfile::TempDir;

/// A directory and a port for one server. The directory is deleted on drop, so make it before the server.
pub struct Site {
    dir: TempDir,
    port: u16,
}

impl Site {
    pub fn reserve() -> Self {
        let dir = tempfile::Builder::new().prefix("weir-test-").tempdir().expect("a temporary directory");
        Self { dir, port: free_port() }
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn port(&self) -> u16 {
        self.port
    }
}

/// A loopback address on which nothing listens.
pub fn free_address() -> String {
    format!("127.0.0.1:{}", free_port())
}

/// Below the ephemeral range, so that no outgoing connection takes it while its server is down.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(20_000..30_000)));
    (0..1000)
        .map(|_| NEXT.fetch_add(1, Ordering::Relaxed))
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .expect("a free port")
}
