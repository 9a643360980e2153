//! One pipeline's database, and the idempotency log that lives in it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use weir_core::MessageId;

use crate::{
    Answer, Dialect, GrantError, SqlError, SqlGrant, Statement, Transaction,
    connection::{Access, Connector},
    guard, limits,
    mysql::MysqlConnector,
    pool::{Pool, PoolUse},
    postgres::Postgres,
};

const MAX_POOL: usize = 10_000;
const MAX_GROUP_BYTES: usize = 255;
/// Expiry deletes in small transactions, and leaves what remains after these rounds to its next run.
const EXPIRY_ROUND_IDS: u64 = 500;
const EXPIRY_ROUNDS: usize = 20_000;
/// A longer `keep` would reach back past the dates that the servers can hold.
const LONGEST_KEEP: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub struct Database {
    pool: Pool,
    /// One connection for `init` under a grant that writes. An instance starts within a call that holds
    /// one of the pool's, so in a full pool it would wait for itself.
    for_init: Pool,
    read_only: bool,
}

impl Database {
    /// Connects on first use.
    pub fn new(grant: SqlGrant) -> Result<Self, GrantError> {
        let pool_max = grant.pool_max.unwrap_or(SqlGrant::DEFAULT_POOL_MAX);
        if grant.pool_min == 0 || grant.pool_min > pool_max || pool_max > MAX_POOL {
            return Err(GrantError(format!("the pool needs 1 <= min <= max <= {MAX_POOL}")));
        }
        let connector: Arc<dyn Connector> = match grant.url.split_once("://") {
            Some(("postgres" | "postgresql", _)) => Arc::new(Postgres::new(&grant.url)?),
            Some(("mysql" | "mariadb", rest)) => Arc::new(MysqlConnector::new(&format!("mysql://{rest}"))?),
            _ => return Err(GrantError("the URL must begin with postgres:// or mysql://".into())),
        };
        let for_init =
            Pool::new(connector.clone(), &SqlGrant { pool_min: 1, pool_max: Some(1), ..grant.clone() });
        Ok(Self { pool: Pool::new(connector, &grant), for_init, read_only: grant.read_only })
    }

    /// How long a transaction may go without a statement before the server ends it: 60 s unless set.
    /// It frees the locks of a frozen host, and should exceed a call's timeout plus the wait to publish.
    pub fn with_idle_limit(mut self, limit: Duration) -> Self {
        self.pool.idle_limit = limit.clamp(Duration::from_secs(1), Duration::from_secs(24 * 3600));
        self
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

    /// Opens a transaction that holds the distinct `ids`, and says of each whether it is new.
    /// A duplicate's open transaction is waited for, for a bounded time.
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
        let claimed = match self.claim(group, ids).await {
            Err(SqlError::MissingTable(_)) => {
                match self.create_log().await {
                    // MySQL ends one of two that create it at once.
                    Ok(()) | Err(SqlError::Conflict(_)) => self.claim(group, ids).await,
                    Err(error) => Err(error),
                }
            }
            claimed => claimed,
        };
        claimed.map_err(SqlError::in_the_log)
    }

    async fn claim(&self, group: &str, ids: &[MessageId]) -> Result<(Transaction, Vec<bool>), SqlError> {
        let mut lease = self.pool.begin(Access::Write).await?;
        if ids.is_empty() {
            return Ok((Transaction::new(lease), Vec::new()));
        }
        let mut ascending = ids.to_vec();
        ascending.sort_unstable();
        let mut new = match limits::answered(lease.connection().insert_ids(group, &ascending)).await {
            Ok(new) => new,
            Err(error) => {
                // After a failover they all lead to a server that can only read.
                if matches!(error, SqlError::Unavailable(_) | SqlError::Denied(_)) {
                    self.pool.close_all_idle();
                }
                return Err(error);
            }
        };
        new.sort_unstable();
        Ok((Transaction::new(lease), ids.iter().map(|id| new.binary_search(id).is_ok()).collect()))
    }

    async fn create_log(&self) -> Result<(), SqlError> {
        let mut lease = self.pool.begin(Access::Write).await?;
        limits::answered(lease.connection().rollback()).await?;
        limits::answered(lease.connection().create_log()).await?;
        lease.give_back().await;
        Ok(())
    }

    /// Deletes the group's ids that are older than `keep`, and returns how many went.
    pub async fn expire(&self, group: &str, keep: Duration) -> Result<u64, SqlError> {
        if self.read_only {
            return Ok(0);
        }
        let mut total = 0;
        for _ in 0..EXPIRY_ROUNDS {
            let mut lease = self.pool.begin(Access::Write).await?;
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
    async fn read(&self, statement: &Statement<'_>, deadline: Instant) -> Result<Answer, SqlError> {
        // The call must not time out in line for the pool, since that would cost its message an attempt.
        let wait = deadline.saturating_duration_since(Instant::now()) / 2;
        let late = |_| SqlError::plain(SqlError::Unavailable, "no connection within the call's timeout");
        let pool = if self.read_only { &self.pool } else { &self.for_init };
        let lease = tokio::time::timeout(wait, pool.begin(Access::Read)).await.map_err(late)??;
        let transaction = Transaction::new(lease);
        let answer = transaction.run(statement).await;
        transaction.rollback().await;
        answer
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
        match self.transaction {
            Some(transaction) => transaction.run(self.statement).await,
            None => self.database.read(self.statement, deadline).await,
        }
    }
}
