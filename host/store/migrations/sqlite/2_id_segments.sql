-- The tables recent_ids, generations and runs stay. A running host empties them, group by group.

-- One row. The last three columns describe the merge that is under way, if there is one.
CREATE TABLE id_index (
    salt BLOB NOT NULL,
    flushed_row INTEGER NOT NULL,
    merge_through INTEGER,
    merge_next INTEGER,
    merge_width INTEGER
) STRICT;
INSERT INTO id_index (salt, flushed_row) VALUES (randomblob(16), 0);

-- An id counts as done for as long as its generation has a row.
CREATE TABLE id_generations (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    consumer_group TEXT NOT NULL,
    first_written_ms INTEGER NOT NULL,
    last_written_ms INTEGER NOT NULL,
    ids INTEGER NOT NULL
) STRICT;
CREATE INDEX id_generations_by_group ON id_generations (consumer_group, first_written_ms);

-- One row of 16-byte keys for each commit. Those up to flushed_row are in segments.
CREATE TABLE pending_ids (
    id INTEGER PRIMARY KEY,
    generation INTEGER NOT NULL,
    keys BLOB NOT NULL
) STRICT;

-- The files in store.ids. Hashes are unsigned, and stored with the same 64 bits.
CREATE TABLE id_segments (
    number INTEGER PRIMARY KEY,
    is_base INTEGER NOT NULL,
    first_hash INTEGER NOT NULL,
    last_hash INTEGER NOT NULL,
    entries INTEGER NOT NULL
) STRICT;
