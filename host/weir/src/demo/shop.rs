//! The flaky web service that the demo's orders go to. It keeps its own record of what it received.

use std::{collections::HashSet, io, net::Ipv4Addr, sync::Arc, time::Duration};

use axum::{Router, body::Bytes, extract::State, http::StatusCode, routing::post};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::orders::Order;

const STUMBLE_ONE_IN: usize = 30;
const SLOWDOWN: Duration = Duration::from_millis(180);

pub struct Shop {
    pub url: String,
    state: Arc<Mutex<Books>>,
    _server: AbortOnDropHandle<io::Result<()>>,
}

/// Grows with the orders, which `--for` bounds.
#[derive(Default)]
struct Books {
    is_slow: bool,
    stumbled: HashSet<usize>,
    answered: HashSet<usize>,
    receipts: Receipts,
}

#[derive(Clone, Default)]
pub struct Receipts {
    /// In the order of acceptance, repeats included.
    pub accepted: Vec<Order>,
    /// Requests answered with a 5xx.
    pub failed_requests: usize,
}

impl Shop {
    pub async fn open() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}/orders", listener.local_addr()?);
        let state = Arc::default();
        let routes = Router::new().route("/orders", post(receive)).with_state(Arc::clone(&state));
        let server = tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self { url, state, _server: AbortOnDropHandle::new(server) })
    }

    pub fn set_slow(&self, is_slow: bool) {
        self.state.lock().is_slow = is_slow;
    }

    /// How many orders it has accepted or refused for good.
    pub fn answered(&self) -> usize {
        self.state.lock().answered.len()
    }

    pub fn receipts(&self) -> Receipts {
        self.state.lock().receipts.clone()
    }
}

async fn receive(State(books): State<Arc<Mutex<Books>>>, body: Bytes) -> (StatusCode, &'static str) {
    let Ok(order) = serde_json::from_slice(&body) else { return (StatusCode::BAD_REQUEST, "not an order") };
    // Uneven delays would shuffle a customer's orders if two ever ran at once.
    let usual = Duration::from_millis(fastrand::u64(2..40));
    let is_slow = books.lock().is_slow;
    tokio::time::sleep(if is_slow { usual + SLOWDOWN } else { usual }).await;
    books.lock().answer(order)
}

impl Books {
    fn answer(&mut self, order: Order) -> (StatusCode, &'static str) {
        if order.number.is_multiple_of(STUMBLE_ONE_IN) && self.stumbled.insert(order.number) {
            self.receipts.failed_requests += 1;
            return (StatusCode::INTERNAL_SERVER_ERROR, "try again");
        }
        self.answered.insert(order.number);
        if order.is_poison() {
            return (StatusCode::UNPROCESSABLE_ENTITY, "the amount is negative");
        }
        self.receipts.accepted.push(order);
        (StatusCode::OK, "thank you")
    }
}
