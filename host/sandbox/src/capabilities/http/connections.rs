//! The connections of one grant. They are kept in pools that are given up whole: after a fixed life, so that
//! a change in DNS is followed, and when one connection proves dead, since the others then mostly are too.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use reqwest::Client;

/// The longest that a pool takes new requests. Each gets between half and all of it, so that they end apart.
const LIFE: Duration = Duration::from_secs(30);
/// Bounds how many connections are made anew at one moment.
const REQUESTS_PER_POOL: usize = 256;
/// A network may have forgotten a connection that carried nothing for this long.
const IDLE: Duration = Duration::from_secs(1);

type Build = Arc<dyn Fn() -> Result<Client, String> + Send + Sync>;

pub(super) struct Connections {
    build: Build,
    life: Duration,
    /// Each running request holds a clone of one.
    pools: Mutex<Vec<Arc<Pool>>>,
    building: tokio::sync::Mutex<()>,
}

pub(super) struct Pool {
    pub client: Client,
    expires: Instant,
    last_answer: Mutex<Option<Instant>>,
}

impl Connections {
    /// Builds a first client, to find what is wrong with the grant.
    pub fn new(build: impl Fn() -> Result<Client, String> + Send + Sync + 'static) -> Result<Self, String> {
        Self::with_life(Arc::new(build), LIFE)
    }

    fn with_life(build: Build, life: Duration) -> Result<Self, String> {
        let pools = Mutex::new(vec![Pool::new(build()?, life)]);
        Ok(Self { build, life, pools, building: tokio::sync::Mutex::default() })
    }

    pub async fn pool(&self) -> Result<Arc<Pool>, String> {
        if let Some(pool) = self.with_room() {
            return Ok(pool);
        }
        let _one_at_a_time = self.building.lock().await;
        if let Some(pool) = self.with_room() {
            return Ok(pool);
        }
        // It reads the system's root certificates.
        let build = self.build.clone();
        let client =
            tokio::task::spawn_blocking(move || build()).await.map_err(|error| error.to_string())??;
        let pool = Pool::new(client, self.life);
        self.pools.lock().push(pool.clone());
        Ok(pool)
    }

    /// Gives up every pool, unless an earlier failure already gave up this one.
    pub fn clear(&self, failed: &Arc<Pool>) {
        let mut pools = self.pools.lock();
        if pools.iter().any(|pool| Arc::ptr_eq(pool, failed)) {
            pools.clear();
        }
    }

    fn with_room(&self) -> Option<Arc<Pool>> {
        let (now, mut pools) = (Instant::now(), self.pools.lock());
        pools.retain(|pool| pool.expires > now);
        pools.iter().find(|pool| Arc::strong_count(pool) <= REQUESTS_PER_POOL).cloned()
    }
}

impl Pool {
    fn new(client: Client, life: Duration) -> Arc<Self> {
        let expires = Instant::now() + life.mul_f64(0.5 + fastrand::f64() / 2.0);
        Arc::new(Self { client, expires, last_answer: Mutex::default() })
    }

    pub fn note_answer(&self) {
        *self.last_answer.lock() = Some(Instant::now());
    }

    /// Whether it has kept connections that were idle before this moment, and none has answered since.
    pub fn was_idle_at(&self, moment: Instant) -> bool {
        self.last_answer.lock().is_some_and(|answered| answered + IDLE < moment)
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use axum::Router;
    use reqwest::dns::{Addrs, Name, Resolve, Resolving};
    use tokio::net::TcpListener;

    use super::*;

    struct Dns(Mutex<SocketAddr>);

    impl Resolve for Dns {
        fn resolve(&self, _: Name) -> Resolving {
            let address = *self.0.lock();
            Box::pin(async move { Ok(Box::new([address].into_iter()) as Addrs) })
        }
    }

    async fn serve(name: &'static str) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, Router::new().fallback(async move || name)).into_future());
        address
    }

    #[tokio::test]
    async fn a_change_in_dns_is_followed_under_steady_traffic() {
        let dns = Arc::new(Dns(Mutex::new(serve("old").await)));
        let resolver = dns.clone();
        let build = move || {
            let builder = Client::builder().no_proxy().tls_built_in_root_certs(false);
            builder.dns_resolver(resolver.clone()).build().map_err(|error| error.to_string())
        };
        let connections = Connections::with_life(Arc::new(build), Duration::from_millis(500)).unwrap();
        let ask = async || {
            let response = connections.pool().await.unwrap().client.get("http://shop.test").send().await;
            response.unwrap().text().await.unwrap()
        };
        assert_eq!(ask().await, "old");
        *dns.0.lock() = serve("new").await;
        let followed = async {
            while ask().await != "new" {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(20), followed).await.expect("the new address is used");
    }
}
