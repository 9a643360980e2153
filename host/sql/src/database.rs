//! One pipeline's database, and the idempotency log that lives in it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use weir_core::MessageId;

use crate::{
    Answer, Dialect, GrantError, SqlError, SqlGrant, Statement, Transaction,
    connection::{Access, Begin, Connector},
    guard, limits,
    lookup::{Found, Lookup},
    mysql::MysqlConnector,
    pool::{Pool, PoolUse, Turn},
    postgres::Postgres,
    transaction::Terms,
};

const MAX_POOL: usize = 10_000;
const MAX_GROUP_BYTES: usize = 255;
/// Expiry deletes in small transactions, and leaves what remains after these rounds to its next run.
const EXPIRY_ROUND_IDS: u64 = 500;
const EXPIRY_ROUNDS: usize = 20_000;
/// A longer `keep` would reach back past the dates that the servers can hold.
const LONGEST_KEEP: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub struct Database {
    connector: Arc<dyn Connector>,
    pool: Arc<Pool>,
    /// One connection for `init` under a grant that writes, so that an instance can start while the pool is full.
    for_init: Arc<Pool>,
    lookup: Arc<Lookup>,
    idle_limit: Duration,
    read_only: bool,
}

impl Database {
    /// Connects on first use.
    pub fn new(grant: SqlGrant) -> Result<Self, GrantError> {
        let pool_max = grant.pool_max.unwrap_or(SqlGrant::DEFAULT_POOL_MAX);
        if grant.pool_min == 0 || grant.pool_min > pool_max || pool_max > MAX_POOL {
            return Err(GrantError(format!("the pool needs 1 <= min <= max <= {MAX_POOL}")));
        }
        let connector: Arc<dyn Connector> = match for_driver(&grant.url)? {
            (Dialect::Postgres, url) => Arc::new(Postgres::new(&url)?),
            (Dialect::Mysql, url) => Arc::new(MysqlConnector::new(&url)?),
        };
        let for_init =
            Pool::new(connector.clone(), &SqlGrant { pool_min: 1, pool_max: Some(1), ..grant.clone() });
        let pool = Arc::new(Pool::new(connector.clone(), &grant));
        Ok(Self {
            connector,
            lookup: Lookup::new(pool.clone()),
            pool,
            for_init: Arc::new(for_init),
            idle_limit: limits::IDLE,
            read_only: grant.read_only,
        })
    }

    /// How long a transaction may go without a statement before the server ends it: 60 s unless set.
    /// It frees the locks of a frozen host, and should exceed a call's timeout plus the wait to publish.
    pub fn with_idle_limit(mut self, limit: Duration) -> Self {
        self.idle_limit = limit.clamp(Duration::from_secs(1), Duration::from_secs(24 * 3600));
        self
    }

    /// New connections use this URL. Those that are open stay, since the server may not know a new password yet.
    pub fn renew(&self, url: &str) -> Result<(), GrantError> {
        match for_driver(url)? {
            (dialect, url) if dialect == self.dialect() => self.connector.renew(&url),
            _ => Err(GrantError("the new URL is of another kind of database, which needs a restart".into())),
        }
    }

    pub fn pool_use(&self) -> PoolUse {
        self.pool.usage()
    }

    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    pub fn dialect(&self) -> Dialect {
        self.pool.dialect()
    }

    /// Checks a guest's statement, which is the only way to run one. A refusal aborts the transaction.
    pub fn admit<'a>(
        &'a self,
        statement: &'a Statement<'a>,
        transaction: Option<&'a Transaction>,
    ) -> Result<Admitted<'a>, SqlError> {
        let checked = (statement.check_size())
            .and_then(|()| guard::check(statement.text, self.dialect(), transaction.is_some()));
        if let (Err(refusal), Some(transaction)) = (&checked, transaction) {
            transaction.abort(refusal);
        }
        checked?;
        let operation = guard::operation(statement.text, self.dialect());
        Ok(Admitted { database: self, statement, transaction, operation })
    }

    /// Says of each of the distinct `ids` whether it is new, and gives a transaction for those that are.
    /// That holds nothing until its first statement, when it may find them taken: see [`Transaction::unclaimed`].
    pub async fn begin(&self, group: &str, ids: &[MessageId]) -> Result<(Transaction, Vec<bool>), SqlError> {
        if self.read_only {
            return Err(SqlError::plain(SqlError::Denied, "the grant is read-only"));
        }
        if group.len() > MAX_GROUP_BYTES {
            return Err(SqlError::plain(
                SqlError::Limit,
                format!("a group's name may have {MAX_GROUP_BYTES} bytes"),
            ));
        }
        let Found { is_new, waited } = self.lookup.find(group, ids).await?;
        let mut new: Vec<_> =
            ids.iter().zip(&is_new).filter_map(|(id, is_new)| is_new.then_some(*id)).collect();
        new.sort_unstable();
        let terms = Terms {
            group: group.to_owned(),
            ids: new,
            lookup_wait: waited,
            ..self.terms(&self.pool, Access::Write)
        };
        Ok((Transaction::new(terms), is_new))
    }

    fn terms(&self, pool: &Arc<Pool>, access: Access) -> Terms {
        let (pool, idle_limit) = (pool.clone(), self.idle_limit);
        Terms { pool, access, idle_limit, group: String::new(), ids: Vec::new(), lookup_wait: Duration::ZERO }
    }

    /// Deletes the group's ids that are older than `keep`, and returns how many went.
    pub async fn expire(&self, group: &str, keep: Duration) -> Result<u64, SqlError> {
        if self.read_only {
            return Ok(0);
        }
        let mut total = 0;
        for _ in 0..EXPIRY_ROUNDS {
            let until = Instant::now() + limits::LONGEST_POOL_WAIT;
            let turn = Turn::InLine { until, waited_before: Duration::ZERO };
            let (mut lease, _) = self.pool.lease(turn, &mut Begin::for_host()).await?;
            let round = lease.connection().delete_ids(group, keep.min(LONGEST_KEEP), EXPIRY_ROUND_IDS);
            let deleted = match limits::answered(round).await {
                Err(SqlError::MissingTable(_)) => break,
                deleted => deleted.map_err(SqlError::in_the_log)?,
            };
            lease.commit().await?;
            total += deleted;
            if deleted < EXPIRY_ROUND_IDS {
                break;
            }
        }
        Ok(total)
    }

    /// Runs a statement alone, in a transaction that the server keeps from writing.
    async fn read(&self, statement: &Statement<'_>, patience: Instant) -> Result<Answer, SqlError> {
        let pool = if self.read_only { &self.pool } else { &self.for_init };
        let transaction = Transaction::new(self.terms(pool, Access::Read));
        // Connecting counts too, since nobody would excuse the call's timeout.
        let late = |_| SqlError::plain(SqlError::Unavailable, "no connection within the call's timeout");
        let opening = transaction.open_for(Some(statement), patience);
        tokio::time::timeout_at(patience.into(), opening).await.map_err(late)??;
        let answer = transaction.run(statement, patience).await;
        transaction.rollback().await;
        answer
    }
}

/// The URL's dialect, and the URL as that dialect's driver takes it.
fn for_driver(url: &str) -> Result<(Dialect, String), GrantError> {
    match url.split_once("://") {
        Some(("postgres" | "postgresql", _)) => Ok((Dialect::Postgres, url.to_owned())),
        Some(("mysql" | "mariadb", rest)) => Ok((Dialect::Mysql, format!("mysql://{rest}"))),
        _ => Err(GrantError("the URL must begin with postgres:// or mysql://".into())),
    }
}

/// A statement that has passed the guards and the limits.
pub struct Admitted<'a> {
    database: &'a Database,
    statement: &'a Statement<'a>,
    transaction: Option<&'a Transaction>,
    operation: &'static str,
}

impl Admitted<'_> {
    /// The keyword that it begins with.
    pub fn operation(&self) -> &'static str {
        self.operation
    }

    pub fn writes(&self) -> bool {
        guard::is_among(self.operation, &guard::WRITES)
    }

    /// `deadline` is that of the guest's call.
    pub async fn run(self, deadline: Instant) -> Result<Answer, SqlError> {
        // The call must not time out in line for the pool, and needs time for its statements afterwards.
        let now = Instant::now();
        let patience = now + deadline.saturating_duration_since(now) / 2;
        match self.transaction {
            Some(transaction) => transaction.run(self.statement, patience).await,
            None => self.database.read(self.statement, patience).await,
        }
    }
}
