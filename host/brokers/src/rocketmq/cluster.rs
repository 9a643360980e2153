//! Name servers, the routes that they tell, and connections to the brokers on those routes.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::timeout;

use super::{
    connection::{Connection, Dialler, PATIENCE},
    frame::{Answer, Fault, Request, code, status},
    refusal,
    route::{MAX_QUEUES, Queue, Route},
};
use crate::{BrokerError, BrokerSettings};

/// A system topic.
pub const ON_EVERY_BROKER: &str = "SELF_TEST_TOPIC";
/// Locks must be renewed while name servers are silent.
const REFRESH_PATIENCE: Duration = Duration::from_secs(2);
const MASTER: &str = "0";
const READABLE: u32 = 4;
const WRITABLE: u32 = 2;

#[derive(Clone, PartialEq, Eq)]
pub struct Contact {
    address: String,
    dials: u64,
}

type Socket = Arc<tokio::sync::Mutex<Option<Arc<Connection>>>>;

/// Its tables grow with the topics and servers that it is asked about.
pub struct Cluster {
    /// Shared with those that are [`apart`](Self::apart).
    dialler: Arc<Mutex<Arc<Dialler>>>,
    /// The one that answered last is tried first.
    favourite: AtomicUsize,
    sockets: Mutex<HashMap<String, Socket>>,
    /// How many connections each address has had.
    dials: Mutex<HashMap<String, u64>>,
    masters: Mutex<HashMap<String, String>>,
    routes: Mutex<HashMap<String, (Instant, Arc<Route>)>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RouteData {
    broker_datas: Vec<BrokerData>,
    queue_datas: Vec<QueueData>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BrokerData {
    broker_name: String,
    broker_addrs: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct QueueData {
    broker_name: String,
    perm: u32,
    read_queue_nums: i32,
    write_queue_nums: i32,
}

impl Cluster {
    pub fn new(settings: &BrokerSettings) -> Result<Self, BrokerError> {
        Ok(Self::with(Arc::new(Mutex::new(Arc::new(Dialler::new(settings)?)))))
    }

    fn with(dialler: Arc<Mutex<Arc<Dialler>>>) -> Self {
        let (favourite, sockets, dials, masters, routes) = Default::default();
        Self { dialler, favourite, sockets, dials, masters, routes }
    }

    /// The same cluster, over other connections.
    pub fn apart(&self) -> Self {
        Self::with(self.dialler.clone())
    }

    /// Each request is signed, so new keys need no new connection.
    pub fn renew(&self, settings: &BrokerSettings) -> Result<(), BrokerError> {
        if self.dialler().settings != *settings {
            *self.dialler.lock() = Arc::new(Dialler::new(settings)?);
        }
        Ok(())
    }

    fn dialler(&self) -> Arc<Dialler> {
        self.dialler.lock().clone()
    }

    pub async fn ask(&self, broker: &str, request: Request) -> Result<Answer, Fault> {
        self.call(broker, request, PATIENCE).await?.succeeded()
    }

    /// Any answer will do, but for a refusal of the user.
    pub async fn call(&self, broker: &str, request: Request, patience: Duration) -> Result<Answer, Fault> {
        let address = self.masters.lock().get(broker).cloned();
        let address = address.ok_or_else(|| Fault::new(format!("broker `{broker}` has no master")))?;
        let answer = self.call_at(&address, &request, patience).await?;
        if answer.code != status::NO_PERMISSION {
            return Ok(answer);
        }
        answer.succeeded().map_err(|fault| Fault { advice: Some(refusal::advice(&request)), ..fault })
    }

    /// Changes whenever the broker may have restarted, or been replaced.
    pub fn contact_with(&self, broker: &str) -> Option<Contact> {
        let address = self.masters.lock().get(broker)?.clone();
        let dials = *self.dials.lock().get(&address)?;
        Some(Contact { address, dials })
    }

    pub async fn ask_name_server(&self, request: Request) -> Result<Answer, Fault> {
        let name_servers = &self.dialler().name_servers;
        let (first, count) = (self.favourite.load(Ordering::Relaxed), name_servers.len());
        let mut result = Err(Fault::new("`servers` is empty"));
        for index in (first..first + count).map(|index| index % count) {
            // Should the caller give up on this one, the next call begins with another.
            self.favourite.store(index + 1, Ordering::Relaxed);
            // One that has just started knows no topic yet, so a refusal is not the last word.
            match self.call_at(&name_servers[index], &request, PATIENCE).await.and_then(Answer::succeeded) {
                Ok(answer) => {
                    self.favourite.store(index, Ordering::Relaxed);
                    return Ok(answer);
                }
                Err(_) if result.as_ref().is_err_and(|earlier| earlier.status.is_some()) => {}
                Err(fault) => result = Err(fault),
            }
        }
        result
    }

    async fn call_at(&self, address: &str, request: &Request, patience: Duration) -> Result<Answer, Fault> {
        let socket = self.sockets.lock().entry(address.to_owned()).or_default().clone();
        let connect = async {
            let mut socket = socket.lock().await;
            match socket.as_ref().filter(|connection| connection.is_open()) {
                Some(connection) => Ok(connection.clone()),
                None => {
                    let connection = Arc::new(self.dialler().dial(address).await?);
                    *self.dials.lock().entry(address.to_owned()).or_default() += 1;
                    Ok(socket.insert(connection).clone())
                }
            }
        };
        // Many callers may queue behind one that dials in vain.
        let connected = timeout(PATIENCE * 2, connect).await;
        let connection: Arc<Connection> = connected
            .unwrap_or_else(|_| Err(Fault::new(format!("no connection to RocketMQ at {address}"))))?;
        connection.call(&self.dialler().sign(request), patience).await
    }

    pub async fn route(&self, topic: &str, max_age: Duration) -> Result<Arc<Route>, BrokerError> {
        let missing = || BrokerError::Unavailable(format!("no live broker has a topic `{topic}`"));
        self.find_route(topic, max_age).await?.ok_or_else(missing)
    }

    /// `None` if there is no such topic. While no name server can tell, the last route serves.
    pub async fn find_route(
        &self,
        topic: &str,
        max_age: Duration,
    ) -> Result<Option<Arc<Route>>, BrokerError> {
        let known = self.routes.lock().get(topic).cloned();
        if let Some((_, route)) = known.as_ref().filter(|(at, _)| at.elapsed() < max_age) {
            return Ok(Some(route.clone()));
        }
        let can_do_without = known.is_some() && !max_age.is_zero();
        let fetched =
            timeout(if can_do_without { REFRESH_PATIENCE } else { PATIENCE * 4 }, self.fetch_route(topic))
                .await;
        let route = match (fetched.unwrap_or_else(|_| Err(Fault::new("no name server answers"))), known) {
            (Ok(Some(data)), _) => Arc::new(self.learn(topic, data)?),
            (Ok(None), _) => {
                self.forget_route(topic);
                return Ok(None);
            }
            (Err(_), Some((_, route))) if can_do_without => route,
            (Err(fault), _) => return Err(fault.explain(&format!("find topic `{topic}`"))),
        };
        self.routes.lock().insert(topic.to_owned(), (Instant::now(), route.clone()));
        Ok(Some(route))
    }

    pub fn forget_route(&self, topic: &str) {
        self.routes.lock().remove(topic);
    }

    async fn fetch_route(&self, topic: &str) -> Result<Option<RouteData>, Fault> {
        let ask = |topic| {
            self.ask_name_server(
                Request::new(code::ROUTE).with("topic", topic).with("acceptStandardJsonOnly", true),
            )
        };
        match ask(topic).await {
            Err(Fault { status: Some(status::NO_TOPIC), .. }) => match ask(ON_EVERY_BROKER).await {
                Err(Fault { status: Some(status::NO_TOPIC), .. }) => {
                    Err(Fault::new("the name server knows no broker"))
                }
                // A broker may have registered in between.
                _ => ask(topic).await.ok().map(|answer| answer.json()).transpose(),
            },
            answer => answer?.json().map(Some),
        }
    }

    fn learn(&self, topic: &str, data: RouteData) -> Result<Route, BrokerError> {
        let (mut route, mut masters) = (Route::default(), self.masters.lock());
        for BrokerData { broker_name, mut broker_addrs } in data.broker_datas {
            match broker_addrs.remove(MASTER) {
                Some(address) => masters.insert(broker_name, address),
                None => masters.remove(&broker_name),
            };
        }
        for data in data.queue_datas.iter().filter(|data| masters.contains_key(&data.broker_name)) {
            if data.read_queue_nums.max(data.write_queue_nums) > MAX_QUEUES {
                return Err(BrokerError::Config(format!(
                    "topic `{topic}` has over {MAX_QUEUES} queues on one broker, which is Weir's limit"
                )));
            }
            let queues = |right, count| {
                (0..if data.perm & right == 0 { 0 } else { count })
                    .map(|id| Queue::new(topic, &data.broker_name, id))
            };
            route.readable.extend(queues(READABLE, data.read_queue_nums));
            route.writable.extend(queues(WRITABLE, data.write_queue_nums.min(data.read_queue_nums)));
        }
        route.readable.sort();
        route.writable.sort();
        match route.readable.array_windows().find(|[one, next]| one.partition == next.partition) {
            Some([one, next]) => Err(BrokerError::Config(format!(
                "brokers `{}` and `{}` get the same partition numbers; rename one",
                one.broker, next.broker
            ))),
            None => Ok(route),
        }
    }
}
