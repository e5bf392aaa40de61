-- +goose Up

SET LOCAL lock_timeout = '100ms';

-- This alters no table, which would have to wait for every open flush. A function
-- is replaced and never dropped, so that it keeps its grants.

-- A row per detached call. Its message is in waiting meanwhile, due at ends_at,
-- so a client that does not know this table still delivers it in the end.
CREATE TABLE outbox.calls (
    id          bigint      PRIMARY KEY, -- the message
    session_id  bigint      NOT NULL, -- 0 if its client has none, or has lost it
    token       bigint      NOT NULL, -- tells this call from a later one for the same message
    ends_at     timestamptz NOT NULL,
    lane        smallint    NOT NULL,
    topic       text        COLLATE "C" NOT NULL,
    key         text        COLLATE "C" NOT NULL,
    -- With no session to show that its client lives, the client keeps moving this time on.
    -- NULL once the client is taken for dead: ends_at is then only moments away.
    alive_until timestamptz,
    detached_at timestamptz NOT NULL DEFAULT clock_timestamp()
) WITH (vacuum_truncate = false);

CREATE VIEW outbox.running_calls AS
SELECT c.id FROM outbox.calls c
WHERE c.ends_at > statement_timestamp()
  AND CASE WHEN c.session_id = 0 THEN c.alive_until IS NULL OR c.alive_until > statement_timestamp()
           ELSE (SELECT true FROM outbox.live_sessions s WHERE s.id = c.session_id) END;

-- A row per client and pattern that it subscribes to. It stands in for a row of
-- consumers for each topic that matches, of which there may be very many.
CREATE TABLE outbox.pattern_consumers (
    session_id   bigint  NOT NULL REFERENCES outbox.sessions ON DELETE CASCADE,
    pattern      text    COLLATE "C" NOT NULL,
    like_pattern text    COLLATE "C" NOT NULL, -- the same, as LIKE takes it
    workers      integer NOT NULL,
    probation    integer NOT NULL, -- what a topic gets if the session dies while flushing it
    exceptions   text[]  COLLATE "C" NOT NULL DEFAULT '{}', -- the topics that it leaves alone, as LIKE takes them
    -- These are set while its batches of several topics all fail.
    last_error    text NOT NULL DEFAULT '',
    failing_since timestamptz,
    PRIMARY KEY (session_id, pattern)
);

-- What has gone wrong on a topic since its last delivery.
CREATE TABLE outbox.troubles (
    topic         text    COLLATE "C" PRIMARY KEY,
    grace_used    boolean NOT NULL DEFAULT false, -- a message has died under OutageGrace
    crashes       integer NOT NULL DEFAULT 0,
    -- The rest is set while the destination is failing. It is for operators, and outlasts a restart.
    failing_since timestamptz,
    failed_at     timestamptz, -- one of the latest failures
    last_error    text    NOT NULL DEFAULT '',
    refusing      boolean NOT NULL DEFAULT false, -- the failures have made several dead letters
    no_policy     boolean NOT NULL DEFAULT false -- the same batch comes again and again, for want of a retry policy
);

-- When each paused topic was paused. A client of version 1 pauses and resumes without it.
CREATE TABLE outbox.pauses (
    topic     text        COLLATE "C" PRIMARY KEY,
    paused_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- When a consumer last left a topic, or the topics of a pattern.
CREATE TABLE outbox.departures (
    is_pattern boolean     NOT NULL,
    name       text        COLLATE "C" NOT NULL, -- the topic, or the pattern as LIKE takes it
    left_at    timestamptz NOT NULL,
    PRIMARY KEY (is_pattern, name)
);

-- How many crashes a message has been near. From the third on, claims take care with it.
CREATE TABLE outbox.crash_counts (
    topic      text        COLLATE "C" NOT NULL,
    id         bigint      NOT NULL,
    -- True if it was being sent itself. False if it was the first of a batch, which
    -- may have crashed at any of its messages.
    in_flight  boolean     NOT NULL,
    crashes    integer     NOT NULL DEFAULT 1,
    on_trial   integer     NOT NULL DEFAULT 0, -- how many came while it was on trial
    counted_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (topic, id, in_flight)
) WITH (vacuum_truncate = false);
CREATE INDEX crash_counts_high ON outbox.crash_counts (topic, in_flight) WHERE crashes >= 3;

-- Points at a row of waiting. An id can be issued again, after a failover or a restart of
-- the sequence, and inserted_at tells the two messages apart.
CREATE TYPE outbox.message_ref AS (lane smallint, id bigint, inserted_at timestamptz);

-- The messages that were added with a replace key. A key has one, after any that were being
-- flushed when they were replaced, and may come back. Consumers never use this table, so a
-- row outlives its messages until maintenance sweeps it.
CREATE TABLE outbox.replace_keys (
    topic    text COLLATE "C" NOT NULL,
    key      text COLLATE "C" NOT NULL,
    messages outbox.message_ref[] NOT NULL,
    PRIMARY KEY (topic, key)
) WITH (vacuum_truncate = false);

-- +goose StatementBegin
-- Indexes for finding dead and archived messages. Building one holds up the flushes that write
-- to its table. So a table that is large, or in use, is left to be indexed concurrently afterwards.
DO $$
BEGIN
    IF pg_relation_size('outbox.dead') + pg_relation_size('outbox.archive') < 8 * 1024 * 1024 THEN
        CREATE INDEX IF NOT EXISTS dead_by_event ON outbox.dead (event_id);
        CREATE INDEX IF NOT EXISTS dead_by_key ON outbox.dead (key, id) WHERE key <> '';
        CREATE INDEX IF NOT EXISTS archive_by_event ON outbox.archive (event_id);
        CREATE INDEX IF NOT EXISTS archive_by_key ON outbox.archive (key, delivered_at, id) WHERE key <> '';
    END IF;
EXCEPTION WHEN lock_not_available THEN
    NULL;
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
-- Roles that were granted the tables one by one must go on working. Whoever may
-- use holds may use the new relations in the same way.
DO $$
DECLARE
    granted record;
BEGIN
    FOR granted IN
        SELECT a.privilege_type AS privilege, CASE WHEN a.grantee = 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS role
        FROM pg_catalog.pg_class c, aclexplode(coalesce(c.relacl, acldefault('r', c.relowner))) a
        WHERE c.oid = 'outbox.holds'::regclass
    LOOP
        EXECUTE format('GRANT %s ON outbox.calls, outbox.running_calls, outbox.pattern_consumers, outbox.troubles, '
            'outbox.pauses, outbox.departures, outbox.crash_counts, outbox.replace_keys TO %s',
            granted.privilege, granted.role);
    END LOOP;
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
-- Changes settings until the transaction ends. It takes names and values in turn, and
-- returns in the same form what it replaced. A setting that this server lacks is skipped.
-- Amazon RDS Proxy pins a connection on which it sees set_config, but looks into no function.
CREATE FUNCTION outbox.set_local(settings text[]) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    replaced text[] := '{}';
    previous text;
BEGIN
    FOR i IN 1 .. cardinality(settings) BY 2 LOOP
        previous := current_setting(settings[i], true);
        IF previous <> settings[i + 1] THEN
            replaced := replaced || ARRAY[settings[i], previous];
            previous := set_config(settings[i], settings[i + 1], true);
        END IF;
    END LOOP;
    RETURN replaced;
END
$$;
-- +goose StatementEnd
-- It can do nothing that set_config cannot, and some databases grant no function by default.
GRANT EXECUTE ON FUNCTION outbox.set_local TO PUBLIC;

-- Replacing a function resets what ALTER FUNCTION has set. Users make add_message
-- SECURITY DEFINER, so that producers need no right to the tables. This notes it for below.
SELECT set_config('pgoutbox.functions', jsonb_agg(jsonb_build_object('oid', p.oid, 'definer', p.prosecdef, 'settings', p.proconfig))::text, true)
FROM pg_catalog.pg_proc p
WHERE p.pronamespace = (SELECT c.relnamespace FROM pg_catalog.pg_class c WHERE c.oid = 'outbox.messages'::regclass);

-- +goose StatementBegin
-- NOTIFY serializes commits, so only the transaction that wins the lock sends
-- one. The others get their transaction id, to be followed up after commit.
--
-- The whole server has one queue of notifications, which fills up behind any listener that
-- is stuck in a transaction. A commit that notifies then fails. So none is sent once the
-- queue is half full, which leaves room for the transactions that are still open.
CREATE OR REPLACE FUNCTION outbox.wake(channel text, note text, lock_key bigint) RETURNS bigint
LANGUAGE sql VOLATILE AS $$
    SELECT CASE
        WHEN channel = '' THEN 0
        WHEN lock_key <> 0 AND pg_try_advisory_xact_lock(lock_key) AND pg_notification_queue_usage() < 0.5
            THEN length(pg_notify(channel, note)::text)
        ELSE pg_current_xact_id()::text::bigint
    END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
-- Adds a message in the calling transaction. Returns its id, or NULL for a repeated
-- dedup_key. A header whose value is null is left out. A NULL channel sends no wake-up.
CREATE OR REPLACE FUNCTION outbox.add_message(
    topic text, payload bytea, key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    event_id uuid DEFAULT NULL, delay interval DEFAULT NULL, deliver_at timestamptz DEFAULT NULL,
    priority integer DEFAULT 0, dedup_key text DEFAULT NULL, channel text DEFAULT 'pgoutbox_pubsub'
) RETURNS bigint
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    max_payload integer;
    header record;
    header_bytes bigint;
    packed bytea;
    problem text;
    slot integer;
    due timestamptz;
    id bigint;
    hush bigint;
BEGIN
    -- PL/pgSQL sets an expression up anew in each transaction that reaches it, and that is most
    -- of the cost of a call. So a small test stands before each part that a call may not need.
    --
    -- The row is missing after a test suite has truncated every table.
    SELECT s.max_payload INTO max_payload FROM outbox.settings s;
    IF (octet_length(topic) BETWEEN 1 AND 255 AND octet_length(payload) BETWEEN 1 AND coalesce(max_payload, 67108864)) IS NOT TRUE
       OR octet_length(key) > 1024 OR priority <> 0 OR delay IS NOT NULL OR deliver_at IS NOT NULL OR dedup_key IS NOT NULL THEN
        max_payload := coalesce(max_payload, 67108864);
        delay := nullif(delay, interval '0');
        problem := CASE
            WHEN coalesce(octet_length(topic), 0) NOT BETWEEN 1 AND 255 THEN 'the topic must be 1 to 255 bytes'
            WHEN coalesce(octet_length(payload), 0) = 0 THEN 'the payload is empty'
            WHEN octet_length(payload) > max_payload THEN
                format('the payload is %s bytes, over the limit of %s', octet_length(payload), max_payload)
            WHEN octet_length(key) > 1024 THEN 'the key is over the limit of 1024 bytes'
            WHEN octet_length(dedup_key) > 1024 THEN 'the dedup key is over the limit of 1024 bytes'
            WHEN priority NOT BETWEEN 0 AND 3 THEN 'the priority must be 0 to 3'
            WHEN delay < interval '0' THEN 'the delay is negative'
            WHEN delay IS NOT NULL AND deliver_at IS NOT NULL THEN 'set delay or deliver_at, not both'
            WHEN coalesce(deliver_at, now() + delay) NOT BETWEEN '0001-01-01Z' AND '9999-12-31 23:59:59Z' THEN
                'delay or deliver_at must fall in the years 1 to 9999'
            WHEN key <> '' AND (delay IS NOT NULL OR deliver_at IS NOT NULL OR priority <> 0) THEN
                'a key cannot be combined with delay, deliver_at or priority'
        END;
    END IF;
    IF headers IS NOT NULL AND problem IS NULL THEN
        IF jsonb_typeof(headers) NOT IN ('object', 'null') THEN
            problem := 'headers must be a JSON object of strings';
        ELSE
            FOR header IN
                SELECT h.key AS name, jsonb_typeof(h.value) AS kind,
                       convert_to(h.key, 'UTF8') AS n, convert_to(h.value #>> '{}', 'UTF8') AS v
                FROM jsonb_each(nullif(headers, 'null')) h WHERE h.value <> 'null'
            LOOP
                header_bytes := coalesce(header_bytes, 0) + length(header.n) + length(header.v);
                problem := CASE
                    WHEN header.kind <> 'string' THEN format('header %s must be a string', to_json(header.name))
                    WHEN header.name = '' THEN 'a header has an empty name'
                    WHEN lower(header.name COLLATE "C") LIKE 'pgoutbox-%' THEN
                        format('header %s is reserved: it starts with "pgoutbox-"', to_json(header.name))
                    WHEN header_bytes > 65536 THEN 'the headers are over the limit of 65536 bytes'
                END;
                EXIT WHEN problem IS NOT NULL;
                packed := coalesce(packed, '') || int4send(length(header.n)) || header.n || int4send(length(header.v)) || header.v;
            END LOOP;
        END IF;
    END IF;
    IF problem IS NOT NULL THEN
        RAISE 'pgoutbox: topic %: %', to_json(left(topic, 255)), problem USING ERRCODE = 'invalid_parameter_value';
    END IF;

    IF dedup_key <> '' THEN
        INSERT INTO outbox.dedup AS d (topic, key) VALUES (topic, dedup_key)
        ON CONFLICT ON CONSTRAINT dedup_pkey DO UPDATE SET added_at = clock_timestamp()
        WHERE d.added_at <= clock_timestamp() - coalesce((SELECT s.dedup_window FROM outbox.settings s), '24 hours');
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
    END IF;

    -- A UUIDv7: the time in milliseconds, the version, and random bits.
    event_id := coalesce(nullif(event_id, '00000000-0000-0000-0000-000000000000'), (
        lpad(to_hex((date_part('epoch', clock_timestamp()) * 1000)::bigint), 12, '0')
        || '7' || substr(replace(gen_random_uuid()::text, '-', ''), 14))::uuid);
    IF key <> '' THEN
        slot := 4 + get_byte(sha256(convert_to(key, 'UTF8')), 0) % 32;
    END IF;
    id := nextval('outbox.message_ids');

    IF delay IS NULL AND deliver_at IS NULL THEN
        INSERT INTO outbox.messages (id, event_id, lane, topic, key, headers, payload)
        VALUES (id, event_id, coalesce(slot, priority, 0), topic, coalesce(key, ''), packed, payload);
    ELSE
        due := greatest(coalesce(deliver_at, clock_timestamp() + delay), clock_timestamp());
        INSERT INTO outbox.waiting (id, queued_at, due_at, event_id, lane, topic, headers, payload)
        VALUES (id, due, due, event_id, coalesce(priority, 0), topic, packed, payload);
    END IF;

    -- NOTIFY serializes commits. So while a topic is busy, a listener may take over its wake-ups,
    -- and says so with an advisory lock for the current second. One transaction in 61 notifies all
    -- the same, which shows that it is still busy. This only looks at the lock, and does not keep it.
    IF channel <> '' THEN
        hush := hashtextextended((channel || ' ' || topic) COLLATE "C", floor(date_part('epoch', clock_timestamp()))::bigint);
        IF (CASE WHEN pg_try_advisory_lock_shared(hush) THEN pg_advisory_unlock_shared(hush)
                 ELSE pg_current_xact_id()::text::bigint % 61 = 0 END) THEN
            PERFORM pg_notify(channel, json_build_object('topic', topic)::text) WHERE pg_notification_queue_usage() < 0.5; -- See wake.
        END IF;
    END IF;
    RETURN id;
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION outbox.add_message(
    topic text, payload json, key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    event_id uuid DEFAULT NULL, delay interval DEFAULT NULL, deliver_at timestamptz DEFAULT NULL,
    priority integer DEFAULT 0, dedup_key text DEFAULT NULL, channel text DEFAULT 'pgoutbox_pubsub'
) RETURNS bigint
LANGUAGE sql AS $$
    SELECT outbox.add_message(topic, payload::text, key, headers, event_id, delay, deliver_at, priority, dedup_key, channel)
$$;
-- +goose StatementEnd

-- +goose StatementBegin
-- Deletes a waiting message, unless it is locked or has a detached call. It runs under
-- move_replace_key, which explains the form of its query.
CREATE FUNCTION outbox.try_remove(topic text, message outbox.message_ref) RETURNS boolean
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    locked tid;
BEGIN
    SELECT w.ctid INTO locked FROM outbox.waiting w
    WHERE w.topic = topic COLLATE "C" AND w.lane = message.lane AND w.id BETWEEN message.id AND message.id
      AND w.inserted_at = message.inserted_at
      AND (SELECT true FROM outbox.calls c WHERE c.id = message.id AND c.ends_at > clock_timestamp()) IS NULL
    ORDER BY w.id FOR UPDATE SKIP LOCKED;
    DELETE FROM outbox.waiting w WHERE w.ctid = locked;
    RETURN FOUND;
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
-- Removes the waiting messages that have a replace key, and says whether there were any. The key
-- then goes to the message that the caller has just added, or with a NULL id to none. The Go client
-- and the functions below all come here, once they have checked their input.
--
-- With statistics from an empty table the planner would scan a whole backlog, by any index that starts
-- with the topic. So an id is looked up as a range, in an order that only the primary key gives without a sort.
CREATE FUNCTION outbox.move_replace_key(topic text, key text, lane smallint, id bigint) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
#variable_conflict use_variable
DECLARE
    one_snapshot constant boolean := current_setting('transaction_isolation') IN ('repeatable read', 'serializable');
    added outbox.message_ref[] := '{}';
    in_flight outbox.message_ref[] := '{}';
    messages outbox.message_ref[];
    message outbox.message_ref;
    key_row tid;
    flushable boolean;
    removed boolean;
    removed_any boolean := false;
BEGIN
    IF id IS NULL THEN
        -- Floors are not held back by an open transaction that has drawn an id. See internal/floor.
        PERFORM nextval('outbox.message_ids');
    ELSE
        SELECT ARRAY[(w.lane, w.id, w.inserted_at)::outbox.message_ref] INTO STRICT added
        FROM outbox.waiting w WHERE w.topic = topic COLLATE "C" AND w.lane = lane AND w.id BETWEEN id AND id ORDER BY w.id;
    END IF;
    IF one_snapshot THEN
        -- Here it is an error to meet a row as it is being deleted. This keeps SweepReplaceKeys away.
        PERFORM pg_advisory_xact_lock_shared('outbox.replace_keys'::regclass::oid::integer, hashtext(key COLLATE "C") & 63);
    END IF;

    -- This is the key's lock. It waits for any other transaction that has used the key, even
    -- if that was the first to. The statements after it see what that one did.
    INSERT INTO outbox.replace_keys AS r (topic, key, messages) VALUES (topic, key, added)
    ON CONFLICT ON CONSTRAINT replace_keys_pkey DO UPDATE SET messages = r.messages || added
    RETURNING r.ctid, r.messages INTO key_row, messages;

    FOREACH message IN ARRAY trim_array(messages, cardinality(added)) LOOP
        -- A flush is never waited for. But a message that is not due cannot be in one. Whatever has
        -- locked it, such as RetryNow, will be over in a moment, and is given a second.
        FOR attempt IN 1 .. 200 LOOP
            SELECT w.due_at <= clock_timestamp() OR EXISTS (SELECT FROM outbox.calls c WHERE c.id = message.id) INTO flushable
            FROM outbox.waiting w
            WHERE w.topic = topic COLLATE "C" AND w.lane = message.lane AND w.id BETWEEN message.id AND message.id
              AND w.inserted_at = message.inserted_at
            ORDER BY w.id;
            IF NOT FOUND THEN
                removed := NULL;
            ELSIF flushable AND one_snapshot THEN
                BEGIN
                    removed := outbox.try_remove(topic, message);
                EXCEPTION WHEN serialization_failure THEN
                    removed := false; -- It has been flushed since the snapshot. That is no reason to fail the caller.
                END;
            ELSE
                removed := outbox.try_remove(topic, message);
            END IF;
            EXIT WHEN removed IS NOT false OR flushable;
            PERFORM pg_sleep(0.005);
        END LOOP;
        IF removed THEN
            removed_any := true;
        ELSIF NOT removed THEN
            in_flight := in_flight || message;
        END IF;
    END LOOP;

    -- By ctid, since an old snapshot may also show a row for the key that has been deleted.
    IF cardinality(in_flight || added) = 0 THEN
        DELETE FROM outbox.replace_keys r WHERE r.ctid = key_row;
    ELSIF messages <> in_flight || added THEN
        UPDATE outbox.replace_keys r SET messages = in_flight || added WHERE r.ctid = key_row;
    END IF;
    RETURN removed_any;
END
$$;
-- +goose StatementEnd
-- They run with their caller's rights to the tables, and some databases grant no function by default.
GRANT EXECUTE ON FUNCTION outbox.try_remove, outbox.move_replace_key TO PUBLIC;

-- add_message cannot be given one more argument, as users' views and grants name its signatures.
-- So replace_key gets forms of its own, which no other call may match. For that it has no default,
-- and must come third, where the other forms have key. A call with a third argument by position then
-- fits both kinds, and PostgreSQL prefers text to a domain. So replace_key is only ever passed by name.
CREATE DOMAIN outbox.replace_key AS text;

-- +goose StatementBegin
-- Adds a message in place of the topic's waiting one with the same replace_key, if that is not NULL or empty.
CREATE FUNCTION outbox.add_message(
    topic text, payload bytea, replace_key outbox.replace_key, headers jsonb DEFAULT NULL,
    event_id uuid DEFAULT NULL, delay interval DEFAULT NULL, deliver_at timestamptz DEFAULT NULL,
    priority integer DEFAULT 0, dedup_key text DEFAULT NULL, channel text DEFAULT 'pgoutbox_pubsub', key text DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    problem text;
    id bigint;
BEGIN
    problem := CASE
        WHEN octet_length(replace_key) > 1024 THEN 'the replace key is over the limit of 1024 bytes'
        WHEN replace_key <> '' AND nullif(delay, interval '0') IS NULL AND deliver_at IS NULL THEN
            'a replace key needs delay or deliver_at'
    END;
    IF problem IS NOT NULL THEN
        RAISE 'pgoutbox: topic %: %', to_json(left(topic, 255)), problem USING ERRCODE = 'invalid_parameter_value';
    END IF;
    id := outbox.add_message(topic, payload, key, headers, event_id, delay, deliver_at, priority, dedup_key, channel);
    IF id IS NOT NULL AND replace_key <> '' THEN
        PERFORM outbox.move_replace_key(topic, replace_key, coalesce(priority, 0)::smallint, id);
    END IF;
    RETURN id;
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION outbox.add_message(
    topic text, payload text, replace_key outbox.replace_key, headers jsonb DEFAULT NULL,
    event_id uuid DEFAULT NULL, delay interval DEFAULT NULL, deliver_at timestamptz DEFAULT NULL,
    priority integer DEFAULT 0, dedup_key text DEFAULT NULL, channel text DEFAULT 'pgoutbox_pubsub', key text DEFAULT NULL
) RETURNS bigint
LANGUAGE sql AS $$
    SELECT outbox.add_message(topic, convert_to(payload, 'UTF8'), replace_key, headers, event_id, delay, deliver_at, priority, dedup_key, channel, key)
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION outbox.add_message(
    topic text, payload jsonb, replace_key outbox.replace_key, headers jsonb DEFAULT NULL,
    event_id uuid DEFAULT NULL, delay interval DEFAULT NULL, deliver_at timestamptz DEFAULT NULL,
    priority integer DEFAULT 0, dedup_key text DEFAULT NULL, channel text DEFAULT 'pgoutbox_pubsub', key text DEFAULT NULL
) RETURNS bigint
LANGUAGE sql AS $$
    SELECT outbox.add_message(topic, payload::text, replace_key, headers, event_id, delay, deliver_at, priority, dedup_key, channel, key)
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION outbox.add_message(
    topic text, payload json, replace_key outbox.replace_key, headers jsonb DEFAULT NULL,
    event_id uuid DEFAULT NULL, delay interval DEFAULT NULL, deliver_at timestamptz DEFAULT NULL,
    priority integer DEFAULT 0, dedup_key text DEFAULT NULL, channel text DEFAULT 'pgoutbox_pubsub', key text DEFAULT NULL
) RETURNS bigint
LANGUAGE sql AS $$
    SELECT outbox.add_message(topic, payload::text, replace_key, headers, event_id, delay, deliver_at, priority, dedup_key, channel, key)
$$;
-- +goose StatementEnd

-- +goose StatementBegin
-- Removes the topic's waiting message with this replace_key in the calling transaction, and says whether there was one.
CREATE FUNCTION outbox.cancel_message(topic text, replace_key text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    problem text;
BEGIN
    problem := CASE
        WHEN coalesce(octet_length(topic), 0) NOT BETWEEN 1 AND 255 THEN 'the topic must be 1 to 255 bytes'
        WHEN coalesce(octet_length(replace_key), 0) NOT BETWEEN 1 AND 1024 THEN 'the replace key must be 1 to 1024 bytes'
    END;
    IF problem IS NOT NULL THEN
        RAISE 'pgoutbox: topic %: %', to_json(left(topic, 255)), problem USING ERRCODE = 'invalid_parameter_value';
    END IF;
    RETURN outbox.move_replace_key(topic, replace_key, NULL, NULL);
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
-- Gives each function what the user had made of its model in version 1: its grants, its
-- settings, and SECURITY DEFINER. A function that was replaced is its own model.
DO $$
DECLARE
    plain constant text := 'outbox.add_message(text, %s, text, jsonb, uuid, interval, timestamptz, integer, text, text)';
    replacing constant text := 'outbox.add_message(text, %s, outbox.replace_key, jsonb, uuid, interval, timestamptz, integer, text, text, text)';
    f record;
    grantee text;
    setting text;
    name text;
    previous text;
BEGIN
    FOR f IN
        WITH noted AS (
            SELECT * FROM jsonb_to_recordset(current_setting('pgoutbox.functions')::jsonb) AS n (oid oid, definer boolean, settings text[])
        ), forms AS (
            SELECT t.payload, t.place, n.oid, n.definer FROM unnest('{bytea,text,jsonb}'::text[]) WITH ORDINALITY AS t (payload, place)
            JOIN noted n ON n.oid = format(plain, t.payload)::regprocedure
        ), pairs (heir, model, only_grants) AS (
            SELECT 'outbox.wake(text, text, bigint)', 'outbox.wake(text, text, bigint)'::regprocedure::oid, false
            UNION ALL SELECT format(plain, payload), oid, false FROM forms WHERE payload = 'bytea'
            UNION ALL SELECT format(replacing, payload), oid, false FROM forms
            -- The forms for json only call those for text, so whoever may call one may call the other.
            UNION ALL SELECT format(unnest(ARRAY[plain, replacing]), 'json'), oid, true FROM forms WHERE payload = 'text'
            -- Whoever may replace a message may cancel it.
            UNION ALL (SELECT 'outbox.cancel_message(text, text)', oid, false FROM forms ORDER BY definer DESC, place LIMIT 1)
        )
        SELECT p.heir::regprocedure AS heir, p.model, m.proowner::regrole AS owner,
               n.definer AND NOT p.only_grants AS definer, CASE WHEN NOT p.only_grants THEN n.settings END AS settings
        FROM pairs p JOIN noted n ON n.oid = p.model JOIN pg_catalog.pg_proc m ON m.oid = p.model
    LOOP
        IF f.heir <> f.model THEN
            -- Default privileges may have let in a role that the user has shut out of the model.
            FOR grantee IN
                SELECT CASE WHEN a.grantee = 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
                FROM pg_catalog.pg_proc p, aclexplode(coalesce(p.proacl, acldefault('f', p.proowner))) a
                WHERE p.oid = f.heir AND a.grantee <> p.proowner
            LOOP
                EXECUTE format('REVOKE ALL ON FUNCTION %s FROM %s', f.heir, grantee);
            END LOOP;
            FOR grantee IN
                SELECT CASE WHEN a.grantee = 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
                FROM pg_catalog.pg_proc p, aclexplode(coalesce(p.proacl, acldefault('f', p.proowner))) a
                WHERE p.oid = f.model
            LOOP
                EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', f.heir, grantee);
            END LOOP;
        END IF;

        -- Each is name=value. FROM CURRENT spares quoting the value, which may be a list.
        FOREACH setting IN ARRAY coalesce(f.settings, '{}') LOOP
            name := split_part(setting, '=', 1);
            IF name = 'role' THEN -- That role may have no right to alter the function.
                EXECUTE format('ALTER FUNCTION %s SET role = %L', f.heir, substr(setting, length(name) + 2));
                CONTINUE;
            END IF;
            previous := current_setting(name, true);
            PERFORM set_config(name, substr(setting, length(name) + 2), true);
            EXECUTE format('ALTER FUNCTION %s SET %I FROM CURRENT', f.heir, name);
            PERFORM set_config(name, previous, true);
        END LOOP;

        -- It must run as its model's owner, and never as whoever migrates. If it
        -- cannot be given to that owner, it runs with its caller's rights.
        IF f.definer THEN
            BEGIN
                EXECUTE format('ALTER FUNCTION %s SECURITY DEFINER', f.heir);
                EXECUTE format('ALTER FUNCTION %s OWNER TO %s', f.heir, f.owner);
            EXCEPTION WHEN insufficient_privilege THEN
                RAISE WARNING 'pgoutbox: % was not made SECURITY DEFINER: %', f.heir, SQLERRM;
            END;
        END IF;
    END LOOP;
END
$$;
-- +goose StatementEnd

-- The two versions that the table settings has, in a form that outlasts a TRUNCATE and
-- is part of a schema-only dump. Every later migration replaces this view.
CREATE VIEW outbox.installed_version AS SELECT 2::bigint AS schema_version, 1::bigint AS oldest_client;
GRANT SELECT ON outbox.installed_version TO PUBLIC;

UPDATE outbox.settings SET (schema_version, oldest_client) = (SELECT * FROM outbox.installed_version);
