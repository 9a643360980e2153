//! Keeps the user and the password of every live client up to date, for PLAIN and SCRAM.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::native::Client;
use crate::BrokerSettings;

pub const PROPERTIES: [&str; 2] = ["sasl.username", "sasl.password"];

#[derive(Default)]
pub struct Logins(Mutex<State>);

#[derive(Default)]
struct State {
    clients: Vec<Weak<Client>>,
    /// The user and the password, once they have changed.
    renewed: Option<(String, String)>,
}

impl Logins {
    pub fn serve(&self, client: &Arc<Client>) {
        let mut state = self.0.lock();
        state.clients.retain(|client| client.strong_count() > 0);
        state.clients.push(Arc::downgrade(client));
        // They may have changed while the client was being made.
        if let Some((user, password)) = &state.renewed {
            client.set_login(user, password);
        }
    }

    pub fn renew(&self, settings: &BrokerSettings) {
        let [Some(user), Some(password)] = PROPERTIES.map(|name| settings.properties.get(name)) else {
            return;
        };
        let clients = {
            let mut state = self.0.lock();
            state.renewed = Some((user.clone(), password.clone()));
            state.clients.clone()
        };
        // Outside the lock: this may be the last holder of a client, which is slow to end.
        for client in clients.iter().filter_map(Weak::upgrade) {
            client.set_login(user, password);
        }
    }
}
