CREATE TABLE weir_idempotency (
    consumer_group VARBINARY(255) NOT NULL,
    id BINARY(16) NOT NULL,
    writer BINARY(16) NOT NULL,
    done_at DATETIME(6) NOT NULL,
    PRIMARY KEY (consumer_group, id),
    INDEX by_age (consumer_group, done_at)
) ENGINE = InnoDB;
INSERT INTO weir_idempotency VALUES ('orders', x'000102030405060708090a0b0c0d0e0f', x'ffffffffffffffffffffffffffffffff', '2026-01-01');
