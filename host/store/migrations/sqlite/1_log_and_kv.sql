-- The open generation of each group: one row of 16-byte ids for each commit.
CREATE TABLE recent_ids (
    consumer_group TEXT NOT NULL,
    written_ms INTEGER NOT NULL,
    ids BLOB NOT NULL
) STRICT;
CREATE INDEX recent_ids_by_group ON recent_ids (consumer_group);

CREATE TABLE generations (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    consumer_group TEXT NOT NULL,
    last_written_ms INTEGER NOT NULL,
    filter BLOB NOT NULL
) STRICT;

-- A sealed generation's ids, sorted and cut into runs that each fill a page.
CREATE TABLE runs (
    generation INTEGER NOT NULL,
    first_id BLOB NOT NULL,
    ids BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX runs_by_first_id ON runs (generation, first_id);

CREATE TABLE kv (
    pipeline TEXT NOT NULL,
    key TEXT NOT NULL,
    size INTEGER NOT NULL,
    expires_ms INTEGER,
    value BLOB NOT NULL,
    PRIMARY KEY (pipeline, key)
) STRICT;
CREATE INDEX kv_by_expiry ON kv (expires_ms) WHERE expires_ms IS NOT NULL;

CREATE TABLE kv_usage (pipeline TEXT PRIMARY KEY, size INTEGER NOT NULL) STRICT;

CREATE TRIGGER kv_added AFTER INSERT ON kv BEGIN
    INSERT INTO kv_usage VALUES (new.pipeline, new.size)
    ON CONFLICT (pipeline) DO UPDATE SET size = size + new.size;
END;

CREATE TRIGGER kv_removed AFTER DELETE ON kv BEGIN
    UPDATE kv_usage SET size = size - old.size WHERE pipeline = old.pipeline;
END;
