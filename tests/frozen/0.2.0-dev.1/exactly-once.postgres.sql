CREATE TABLE weir_idempotency (
    consumer_group text COLLATE "C" NOT NULL,
    id uuid NOT NULL,
    done_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (consumer_group, id)
);
CREATE INDEX ON weir_idempotency (consumer_group, done_at);
INSERT INTO weir_idempotency VALUES ('orders', '00010203-0405-0607-0809-0a0b0c0d0e0f', '2026-01-01 00:00:00Z');
