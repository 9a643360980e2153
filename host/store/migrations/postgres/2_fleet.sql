-- The same tables as on SQLite, for the same statements. Text is bytea, which can hold NUL.

CREATE TABLE weir_levers (pipeline bytea PRIMARY KEY, version bigint NOT NULL, json bytea NOT NULL);

CREATE TABLE weir_plugins (digest bytea PRIMARY KEY, put_ms bigint NOT NULL, bytes bytea NOT NULL);

CREATE TABLE weir_hosts (host bytea PRIMARY KEY, beat_ms bigint NOT NULL, json bytea NOT NULL);

CREATE TABLE weir_journal (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    key bytea NOT NULL UNIQUE,
    at_ns bigint NOT NULL,
    pipeline bytea NOT NULL,
    host bytea NOT NULL,
    author bytea NOT NULL,
    action bytea NOT NULL,
    detail bytea NOT NULL,
    reason bytea,
    followed bytea,
    dropped bigint NOT NULL DEFAULT 0
);
CREATE INDEX weir_journal_by_time ON weir_journal (at_ns, id);

-- A row is a pack of ranges. Its key makes a second delivery harmless.
CREATE TABLE weir_drops (
    id bigint GENERATED ALWAYS AS IDENTITY,
    entry bigint NOT NULL REFERENCES weir_journal ON DELETE CASCADE,
    key bytea NOT NULL UNIQUE,
    ranges bytea NOT NULL,
    PRIMARY KEY (entry, id)
);
