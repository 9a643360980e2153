-- Each operation is one function call, so a host that freezes holds no lock. Locks are taken in
-- one order: the group's advisory lock, its generation lock, then claims by ascending id.

CREATE TABLE weir_claims (
    consumer_group text COLLATE "C" NOT NULL,
    id uuid NOT NULL,
    holder uuid NOT NULL,
    expires timestamptz NOT NULL,
    PRIMARY KEY (consumer_group, id)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);

-- Done ids are in tables named weir_done_<generation>, because only DROP TABLE returns disk space.
CREATE TABLE weir_generations (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    consumer_group text NOT NULL,
    closes timestamptz NOT NULL
);

CREATE FUNCTION weir_done_among(the_group text, ids uuid[]) RETURNS uuid[] LANGUAGE plpgsql AS $$
DECLARE
    generation bigint;
    part uuid[];
    done uuid[] := '{}';
BEGIN
    FOR generation IN SELECT id FROM weir_generations WHERE consumer_group = the_group LOOP
        EXECUTE format('SELECT array_agg(id) FROM weir_done_%s WHERE id = ANY ($1)', generation)
        INTO part USING ids;
        done := done || part;
    END LOOP;
    RETURN done;
END $$;

-- An id in `done` is done even if it is also in `granted`.
CREATE FUNCTION weir_claim(
    the_group text, ids uuid[], holders uuid[], leases_ms bigint[], OUT granted uuid[], OUT done uuid[]
) LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtext('weir group'), hashtext(the_group));
    WITH won AS (
        INSERT INTO weir_claims AS claim
        SELECT the_group, id, holder, clock_timestamp() + lease_ms * interval '1 ms'
        FROM unnest(ids, holders, leases_ms) AS wanted (id, holder, lease_ms) ORDER BY id
        ON CONFLICT (consumer_group, id) DO UPDATE SET holder = excluded.holder, expires = excluded.expires
        WHERE claim.expires <= clock_timestamp()
        RETURNING id
    )
    SELECT coalesce(array_agg(id), '{}') INTO granted FROM won;
    -- Only a snapshot taken after the claim sees what its last holder finished.
    done := weir_done_among(the_group, ids);
    DELETE FROM weir_claims
    WHERE consumer_group = the_group AND id = ANY (ARRAY(SELECT unnest(done) INTERSECT SELECT unnest(granted)));
END $$;

CREATE FUNCTION weir_open_generation(the_group text, span interval) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    generation bigint;
BEGIN
    FOR locked IN 0..1 LOOP
        SELECT id INTO generation FROM weir_generations
        WHERE consumer_group = the_group AND closes BETWEEN clock_timestamp() AND clock_timestamp() + span;
        IF FOUND THEN
            RETURN generation;
        END IF;
        PERFORM pg_advisory_xact_lock(hashtext('weir generation'), hashtext(the_group));
    END LOOP;
    INSERT INTO weir_generations (consumer_group, closes) VALUES (the_group, clock_timestamp() + span)
    RETURNING id INTO generation;
    -- The index is not unique, so writers never wait for each other.
    EXECUTE format('CREATE TABLE weir_done_%1$s (id uuid NOT NULL); CREATE INDEX ON weir_done_%1$s (id)', generation);
    RETURN generation;
END $$;

CREATE FUNCTION weir_settle(the_group text, span_ms bigint, done uuid[], ids uuid[], holders uuid[])
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtext('weir group'), hashtext(the_group));
    IF cardinality(done) > 0 THEN
        EXECUTE format(
            'INSERT INTO weir_done_%s SELECT unnest($1)', weir_open_generation(the_group, span_ms * interval '1 ms')
        ) USING done;
    END IF;
    -- One index probe for each id, whatever the statistics say of a table that churns this fast.
    DELETE FROM weir_claims WHERE ctid = ANY (ARRAY(
        SELECT claim.ctid
        FROM (SELECT * FROM unnest(ids, holders) AS pair (id, holder) ORDER BY id) AS released,
        LATERAL (
            SELECT ctid FROM weir_claims
            WHERE consumer_group = the_group AND id = released.id AND holder = released.holder FOR UPDATE
        ) AS claim
    ));
END $$;

CREATE FUNCTION weir_expire(the_group text, keep_ms bigint)
RETURNS void LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    horizon timestamptz := clock_timestamp() - keep_ms * interval '1 ms';
    generation bigint;
BEGIN
    IF EXISTS (SELECT FROM weir_generations WHERE consumer_group = the_group AND closes < horizon) THEN
        PERFORM pg_advisory_xact_lock(hashtext('weir group'), hashtext(the_group));
        FOR generation IN
            DELETE FROM weir_generations WHERE consumer_group = the_group AND closes < horizon RETURNING id
        LOOP
            EXECUTE format('DROP TABLE weir_done_%s', generation);
        END LOOP;
    END IF;
    DELETE FROM weir_claims WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM weir_claims WHERE consumer_group = the_group AND expires < now() FOR UPDATE SKIP LOCKED
    ));
END $$;

CREATE TABLE weir_kv (
    pipeline text NOT NULL,
    key bytea NOT NULL,
    size bigint NOT NULL,
    expires timestamptz,
    value bytea NOT NULL,
    PRIMARY KEY (pipeline, key)
);
CREATE INDEX ON weir_kv (pipeline, expires) WHERE expires IS NOT NULL;

CREATE TABLE weir_kv_usage (pipeline text PRIMARY KEY, size bigint NOT NULL);

-- A null value deletes. The usage row's lock puts one pipeline's writers in turn.
CREATE FUNCTION weir_kv_write(
    the_pipeline text, the_key bytea, new_value bytea, new_size bigint, ttl_ms bigint, budget bigint
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    used bigint;
    old_size bigint;
    fits boolean;
BEGIN
    INSERT INTO weir_kv_usage VALUES (the_pipeline, 0) ON CONFLICT DO NOTHING;
    SELECT size INTO used FROM weir_kv_usage WHERE pipeline = the_pipeline FOR UPDATE;
    WITH expired AS (DELETE FROM weir_kv WHERE pipeline = the_pipeline AND expires <= now() RETURNING size)
    SELECT used - coalesce(sum(size), 0) INTO used FROM expired;
    SELECT coalesce(sum(size), 0) INTO old_size FROM weir_kv WHERE pipeline = the_pipeline AND key = the_key;
    fits := new_value IS NULL OR used - old_size + new_size <= budget;
    IF fits THEN
        DELETE FROM weir_kv WHERE pipeline = the_pipeline AND key = the_key;
        INSERT INTO weir_kv
        SELECT the_pipeline, the_key, new_size, clock_timestamp() + ttl_ms * interval '1 ms', new_value
        WHERE new_value IS NOT NULL;
        used := used - old_size + new_size;
    END IF;
    UPDATE weir_kv_usage SET size = used WHERE pipeline = the_pipeline;
    RETURN fits;
END $$;
