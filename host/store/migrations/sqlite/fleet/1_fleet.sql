-- The same tables as on PostgreSQL, for the same statements.

CREATE TABLE weir_levers (pipeline BLOB PRIMARY KEY, version INTEGER NOT NULL, json BLOB NOT NULL) STRICT;

CREATE TABLE weir_plugins (digest BLOB PRIMARY KEY, put_ms INTEGER NOT NULL, bytes BLOB NOT NULL) STRICT;

CREATE TABLE weir_hosts (host BLOB PRIMARY KEY, beat_ms INTEGER NOT NULL, json BLOB NOT NULL) STRICT;

CREATE TABLE weir_journal (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    key BLOB NOT NULL UNIQUE,
    at_ns INTEGER NOT NULL,
    pipeline BLOB NOT NULL,
    host BLOB NOT NULL,
    author BLOB NOT NULL,
    action BLOB NOT NULL,
    detail BLOB NOT NULL,
    reason BLOB,
    followed BLOB,
    dropped INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX weir_journal_by_time ON weir_journal (at_ns, id);

-- A row is a pack of ranges. Its key makes a second delivery harmless.
CREATE TABLE weir_drops (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    entry INTEGER NOT NULL REFERENCES weir_journal ON DELETE CASCADE,
    key BLOB NOT NULL UNIQUE,
    ranges BLOB NOT NULL
) STRICT;
CREATE INDEX weir_drops_by_entry ON weir_drops (entry, id);
