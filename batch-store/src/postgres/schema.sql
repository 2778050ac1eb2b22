CREATE TABLE batch_schema (version INTEGER NOT NULL);
INSERT INTO batch_schema VALUES (1);

CREATE TABLE batch_store (key BYTEA PRIMARY KEY, value BYTEA NOT NULL) WITH (fillfactor = 70);

-- Each process's last commit, so that it can be sent again when its answer was lost.
CREATE TABLE batch_sessions (
    session BIGINT PRIMARY KEY,
    serial BIGINT NOT NULL,
    applied BOOLEAN NOT NULL,
    seen TIMESTAMPTZ NOT NULL
);

-- Other systems insert `job`, `params` and `again`. A daemon fills in the rest.
CREATE TABLE batch_requests (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    job TEXT,
    params TEXT,
    again BOOLEAN NOT NULL DEFAULT FALSE,
    state TEXT NOT NULL DEFAULT 'QUEUED',
    exit_code INTEGER,
    reason TEXT,
    request BIGINT UNIQUE,
    run BIGINT,
    submitted TIMESTAMPTZ NOT NULL DEFAULT now(),
    started TIMESTAMPTZ,
    ended TIMESTAMPTZ
);
CREATE INDEX batch_requests_new ON batch_requests (id) WHERE request IS NULL;

CREATE FUNCTION batch_announce() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
    NEW.state := 'QUEUED';
    NEW.request := NULL;
    NOTIFY batch_requests;
    RETURN NEW;
END $$;
CREATE TRIGGER batch_announce BEFORE INSERT ON batch_requests FOR EACH ROW EXECUTE FUNCTION batch_announce();

-- One statement, so that a client that is paused or cut off never holds a row.
-- A change sets its key to its value or, without one, removes the keys from it up to its end.
CREATE FUNCTION batch_commit(
    this_session BIGINT, this_serial BIGINT,
    guard_keys BYTEA[], guard_values BYTEA[],
    change_keys BYTEA[], change_values BYTEA[], change_ends BYTEA[],
    announce BOOLEAN, reply batch_requests
) RETURNS BOOLEAN LANGUAGE plpgsql AS $$
DECLARE
    last batch_sessions;
    item RECORD;
    holds BOOLEAN := TRUE;
BEGIN
    INSERT INTO batch_sessions VALUES (this_session, this_serial, TRUE, now())
        ON CONFLICT (session) DO UPDATE SET serial = this_serial, applied = TRUE, seen = now()
        WHERE batch_sessions.serial < this_serial;
    IF NOT FOUND THEN
        SELECT * INTO last FROM batch_sessions WHERE session = this_session;
        RETURN last.applied;
    END IF;

    FOR item IN SELECT * FROM unnest(guard_keys, guard_values) AS g (key, value) ORDER BY key LOOP
        IF item.value IS NULL THEN
            -- There is no row to lock.
            PERFORM pg_advisory_xact_lock(1650553955, hashtext(encode(item.key, 'hex')));
        END IF;
        holds := item.value IS NOT DISTINCT FROM
            (SELECT value FROM batch_store WHERE key = item.key FOR UPDATE);
        EXIT WHEN NOT holds;
    END LOOP;
    IF holds AND reply.request IS NOT NULL THEN
        -- Waiting for a sender's transaction would hold up every run of this process.
        PERFORM FROM batch_requests WHERE id = reply.id FOR UPDATE NOWAIT;
        UPDATE batch_requests
            SET (request, state, exit_code, reason, run, started, ended) =
                (reply.request, reply.state, reply.exit_code, reply.reason, reply.run, reply.started, reply.ended)
            WHERE request = reply.request OR (announce AND id = reply.id AND request IS NULL);
        -- A row is taken up once, and may be deleted afterwards.
        holds := FOUND OR NOT announce;
    END IF;
    IF NOT holds THEN
        UPDATE batch_sessions SET applied = FALSE WHERE session = this_session;
        RETURN FALSE;
    END IF;

    FOR item IN SELECT * FROM unnest(change_keys, change_values, change_ends) AS c (key, value, until) LOOP
        IF item.value IS NULL THEN
            DELETE FROM batch_store WHERE key >= item.key AND key < item.until;
        ELSE
            INSERT INTO batch_store VALUES (item.key, item.value)
                ON CONFLICT (key) DO UPDATE SET value = excluded.value;
        END IF;
    END LOOP;
    IF announce THEN
        NOTIFY batch_requests;
    END IF;
    RETURN TRUE;
END $$;
