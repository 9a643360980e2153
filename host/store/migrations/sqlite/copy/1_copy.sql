-- What a host keeps beside a PostgreSQL store, to go on without it.

CREATE TABLE levers (
    pipeline BLOB PRIMARY KEY,
    version INTEGER NOT NULL,
    local_changes INTEGER NOT NULL,
    json BLOB NOT NULL
) STRICT;

CREATE TABLE weir_plugins (digest BLOB PRIMARY KEY, put_ms INTEGER NOT NULL, bytes BLOB NOT NULL) STRICT;

CREATE TABLE unsent_plugins (digest BLOB PRIMARY KEY REFERENCES weir_plugins) STRICT;

-- Writes to the journal entry `key`, in the order in which the store must get them.
CREATE TABLE spool (
    turn INTEGER PRIMARY KEY AUTOINCREMENT,
    key BLOB NOT NULL,
    entry BLOB,
    followed BLOB,
    pack_key BLOB,
    messages INTEGER NOT NULL,
    ranges BLOB
) STRICT;
CREATE INDEX spool_by_key ON spool (key, turn, messages);
CREATE INDEX spooled_follow_ups ON spool (key, turn) WHERE followed IS NOT NULL;
