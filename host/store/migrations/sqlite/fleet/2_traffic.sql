-- A period is five minutes, counted from the Unix epoch.

CREATE TABLE weir_traffic (
    pipeline BLOB NOT NULL,
    period INTEGER NOT NULL,
    produced INTEGER NOT NULL,
    succeeded INTEGER NOT NULL,
    mean_lag INTEGER NOT NULL,
    PRIMARY KEY (pipeline, period)
) STRICT, WITHOUT ROWID;
