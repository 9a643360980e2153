-- A period is five minutes, counted from the Unix epoch.

CREATE TABLE weir_traffic (
    pipeline bytea NOT NULL,
    period bigint NOT NULL,
    produced bigint NOT NULL,
    succeeded bigint NOT NULL,
    mean_lag bigint NOT NULL,
    PRIMARY KEY (pipeline, period)
);
