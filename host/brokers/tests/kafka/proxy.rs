//! A loopback relay in front of a test's own broker, which can be cut.

use std::net::Ipv4Addr;

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};

pub struct Proxy {
    is_cut: watch::Sender<bool>,
}

impl Proxy {
    pub async fn start(port: u16, broker_port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.unwrap();
        let (is_cut, watched) = watch::channel(false);
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let mut watched = watched.clone();
                tokio::spawn(async move {
                    let relay = async {
                        let mut broker = TcpStream::connect((Ipv4Addr::LOCALHOST, broker_port)).await?;
                        copy_bidirectional(&mut client, &mut broker).await
                    };
                    tokio::select! {
                        biased;
                        _ = watched.wait_for(|&is_cut| is_cut) => {}
                        _ = relay => {}
                    }
                });
            }
        });
        Self { is_cut }
    }

    pub fn cut(&self) {
        self.is_cut.send_replace(true);
    }

    pub fn mend(&self) {
        self.is_cut.send_replace(false);
    }
}
