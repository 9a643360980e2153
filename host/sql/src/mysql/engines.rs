//! Refuses a write to a table that cannot roll back, such as a MyISAM one, before it takes effect.
//!
//! The server has no setting for that. So the host follows a statement through the views, triggers
//! and routines that its user can see, and keeps what it has looked up for a few seconds.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use mysql_async::{Conn, Opts, Params, Row, prelude::Queryable};
use tokio::sync::Mutex;

use super::{
    mode::Mode,
    targets::{Action, Target, tables_of_view, targets},
    tokens::tokens,
};
use crate::{SqlError, limits};

const KEEP: Duration = Duration::from_secs(5);
/// For one statement. The cache holds up to twice as many.
const MAX_TARGETS: usize = 1_000;
/// Longer names exist on no server.
const MAX_NAME_CHARS: usize = 64;

const ENGINE: &str = "
    SELECT t.engine FROM information_schema.tables t JOIN information_schema.engines e ON e.engine = t.engine
    WHERE t.table_schema = ? AND t.table_name = ? AND e.transactions = 'NO' AND t.table_type <> 'SEQUENCE'";
const VIEW: &str =
    "SELECT view_definition FROM information_schema.views WHERE table_schema = ? AND table_name = ?";
const TRIGGERS: &str = "
    SELECT action_statement FROM information_schema.triggers
    WHERE event_object_schema = ? AND event_object_table = ? AND event_manipulation = ?";
const ROUTINES: &str = "SELECT routine_definition FROM information_schema.routines WHERE routine_schema = ? AND routine_name = ?";

pub(super) struct Engines {
    /// The pool's, which change with its URL.
    options: Arc<parking_lot::Mutex<Opts>>,
    cache: Mutex<Cache>,
}

struct Cache {
    since: Instant,
    entries: HashMap<Target, Entry>,
}

enum Entry {
    /// With the name of the engine.
    CannotRollBack(String),
    LeadsTo(Vec<Target>),
}

impl Engines {
    pub fn new(options: Arc<parking_lot::Mutex<Opts>>) -> Self {
        Self { options, cache: Mutex::new(Cache { since: Instant::now(), entries: HashMap::new() }) }
    }

    fn options(&self) -> Opts {
        self.options.lock().clone()
    }

    pub async fn forget(&self) {
        self.cache.lock().await.entries.clear();
    }

    /// Looks up on a connection of its own. On the transaction's, MySQL would take the snapshot for the
    /// guest's later reads too early, so `own` serves only when the server is full.
    pub async fn check(&self, text: &str, mode: &Mode, own: &mut Conn) -> Result<(), SqlError> {
        let mut pending = targets(&tokens(text, mode), self.options().db_name().unwrap_or_default());
        if pending.is_empty() {
            return Ok(());
        }
        let mut cache = self.cache.lock().await;
        if cache.since.elapsed() >= KEEP || cache.entries.len() > MAX_TARGETS {
            *cache = Cache { since: Instant::now(), entries: HashMap::new() };
        }
        let (mut seen, mut spare) = (HashSet::new(), None);
        while let Some(target) = pending.pop() {
            let can_exist = [&target.schema, &target.name].iter().all(|name| is_name(name));
            if !can_exist || !seen.insert(target.clone()) {
                continue;
            }
            if seen.len() > MAX_TARGETS {
                let limit = format!("it may reach {MAX_TARGETS} tables and routines");
                return Err(SqlError::plain(SqlError::Limit, limit));
            }
            if !cache.entries.contains_key(&target) {
                if spare.is_none() {
                    spare = Some(self.connect().await.ok());
                }
                let conn = spare.as_mut().and_then(Option::as_mut).unwrap_or(&mut *own);
                cache.entries.insert(target.clone(), look_up(conn, &target, mode).await?);
            }
            match &cache.entries[&target] {
                Entry::LeadsTo(next) => pending.extend_from_slice(next),
                Entry::CannotRollBack(engine) => {
                    let Target { schema, name, .. } = target;
                    let why = format!(
                        "{schema}.{name} is a {engine} table, which cannot roll back; make it InnoDB"
                    );
                    return Err(SqlError::plain(SqlError::Denied, why));
                }
            }
        }
        Ok(())
    }

    async fn connect(&self) -> Result<Conn, SqlError> {
        limits::promptly(async {
            let mut conn = Conn::new(self.options()).await?;
            conn.query_drop(format!(
                "SET NAMES utf8mb4, lock_wait_timeout = {}",
                limits::LOCK_WAIT.as_secs()
            ))
            .await?;
            Ok(conn)
        })
        .await
    }
}

/// The catalogue holds only characters of up to three bytes, and refuses to compare others.
fn is_name(name: &str) -> bool {
    name.chars().count() <= MAX_NAME_CHARS && name.chars().all(|letter| letter.len_utf8() <= 3)
}

async fn look_up(conn: &mut Conn, target: &Target, mode: &Mode) -> Result<Entry, SqlError> {
    let Target { schema, name, action } = target;
    let within = |bodies: Vec<String>| -> Vec<_> {
        bodies.iter().flat_map(|body| targets(&tokens(body, mode), schema)).collect()
    };
    let event = match action {
        Action::Call => {
            return Ok(Entry::LeadsTo(within(texts(conn, ROUTINES, (schema, name).into()).await?)));
        }
        Action::Insert => "INSERT",
        Action::Update => "UPDATE",
        Action::Delete => "DELETE",
    };
    if let Some(engine) = texts(conn, ENGINE, (schema, name).into()).await?.pop() {
        return Ok(Entry::CannotRollBack(engine));
    }
    let mut next = within(texts(conn, TRIGGERS, (schema, name, event).into()).await?);
    for view in texts(conn, VIEW, (schema, name).into()).await? {
        next.extend(tables_of_view(&tokens(&view, mode), schema, *action));
    }
    Ok(Entry::LeadsTo(next))
}

/// The first column, but for NULLs, which stand for what the user may not see.
async fn texts(conn: &mut Conn, query: &str, params: Params) -> Result<Vec<String>, SqlError> {
    let rows: Vec<Row> = conn.exec(query, params).await?;
    Ok(rows.iter().filter_map(|row| row.get_opt(0)?.ok()).collect())
}
