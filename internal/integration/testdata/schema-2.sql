-- Written by: go test -run TestLatestSchemaHasADump ./internal/integration -write-dump
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA outbox;
CREATE TYPE outbox.message_ref AS (
	lane smallint,
	id bigint,
	inserted_at timestamp with time zone
);
CREATE DOMAIN outbox.replace_key AS text;
CREATE FUNCTION outbox.add_message(topic text, payload bytea, key text DEFAULT NULL::text, headers jsonb DEFAULT NULL::jsonb, event_id uuid DEFAULT NULL::uuid, delay interval DEFAULT NULL::interval, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, priority integer DEFAULT 0, dedup_key text DEFAULT NULL::text, channel text DEFAULT 'pgoutbox_pubsub'::text) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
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
    SELECT s.max_payload INTO max_payload FROM "outbox".settings s;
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
        INSERT INTO "outbox".dedup AS d (topic, key) VALUES (topic, dedup_key)
        ON CONFLICT ON CONSTRAINT dedup_pkey DO UPDATE SET added_at = clock_timestamp()
        WHERE d.added_at <= clock_timestamp() - coalesce((SELECT s.dedup_window FROM "outbox".settings s), '24 hours');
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
    id := nextval('"outbox".message_ids');
    IF delay IS NULL AND deliver_at IS NULL THEN
        INSERT INTO "outbox".messages (id, event_id, lane, topic, key, headers, payload)
        VALUES (id, event_id, coalesce(slot, priority, 0), topic, coalesce(key, ''), packed, payload);
    ELSE
        due := greatest(coalesce(deliver_at, clock_timestamp() + delay), clock_timestamp());
        INSERT INTO "outbox".waiting (id, queued_at, due_at, event_id, lane, topic, headers, payload)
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
CREATE FUNCTION outbox.add_message(topic text, payload json, key text DEFAULT NULL::text, headers jsonb DEFAULT NULL::jsonb, event_id uuid DEFAULT NULL::uuid, delay interval DEFAULT NULL::interval, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, priority integer DEFAULT 0, dedup_key text DEFAULT NULL::text, channel text DEFAULT 'pgoutbox_pubsub'::text) RETURNS bigint
    LANGUAGE sql
    AS $$
    SELECT "outbox".add_message(topic, payload::text, key, headers, event_id, delay, deliver_at, priority, dedup_key, channel)
$$;
CREATE FUNCTION outbox.add_message(topic text, payload jsonb, key text DEFAULT NULL::text, headers jsonb DEFAULT NULL::jsonb, event_id uuid DEFAULT NULL::uuid, delay interval DEFAULT NULL::interval, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, priority integer DEFAULT 0, dedup_key text DEFAULT NULL::text, channel text DEFAULT 'pgoutbox_pubsub'::text) RETURNS bigint
    LANGUAGE sql
    AS $$
    SELECT "outbox".add_message(topic, payload::text, key, headers, event_id, delay, deliver_at, priority, dedup_key, channel)
$$;
CREATE FUNCTION outbox.add_message(topic text, payload text, key text DEFAULT NULL::text, headers jsonb DEFAULT NULL::jsonb, event_id uuid DEFAULT NULL::uuid, delay interval DEFAULT NULL::interval, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, priority integer DEFAULT 0, dedup_key text DEFAULT NULL::text, channel text DEFAULT 'pgoutbox_pubsub'::text) RETURNS bigint
    LANGUAGE sql
    AS $$
    SELECT "outbox".add_message(topic, convert_to(payload, 'UTF8'), key, headers, event_id, delay, deliver_at, priority, dedup_key, channel)
$$;
CREATE FUNCTION outbox.add_message(topic text, payload bytea, replace_key outbox.replace_key, headers jsonb DEFAULT NULL::jsonb, event_id uuid DEFAULT NULL::uuid, delay interval DEFAULT NULL::interval, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, priority integer DEFAULT 0, dedup_key text DEFAULT NULL::text, channel text DEFAULT 'pgoutbox_pubsub'::text, key text DEFAULT NULL::text) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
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
    id := "outbox".add_message(topic, payload, key, headers, event_id, delay, deliver_at, priority, dedup_key, channel);
    IF id IS NOT NULL AND replace_key <> '' THEN
        PERFORM "outbox".move_replace_key(topic, replace_key, coalesce(priority, 0)::smallint, id);
    END IF;
    RETURN id;
END
$$;
CREATE FUNCTION outbox.add_message(topic text, payload json, replace_key outbox.replace_key, headers jsonb DEFAULT NULL::jsonb, event_id uuid DEFAULT NULL::uuid, delay interval DEFAULT NULL::interval, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, priority integer DEFAULT 0, dedup_key text DEFAULT NULL::text, channel text DEFAULT 'pgoutbox_pubsub'::text, key text DEFAULT NULL::text) RETURNS bigint
    LANGUAGE sql
    AS $$
    SELECT "outbox".add_message(topic, payload::text, replace_key, headers, event_id, delay, deliver_at, priority, dedup_key, channel, key)
$$;
CREATE FUNCTION outbox.add_message(topic text, payload jsonb, replace_key outbox.replace_key, headers jsonb DEFAULT NULL::jsonb, event_id uuid DEFAULT NULL::uuid, delay interval DEFAULT NULL::interval, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, priority integer DEFAULT 0, dedup_key text DEFAULT NULL::text, channel text DEFAULT 'pgoutbox_pubsub'::text, key text DEFAULT NULL::text) RETURNS bigint
    LANGUAGE sql
    AS $$
    SELECT "outbox".add_message(topic, payload::text, replace_key, headers, event_id, delay, deliver_at, priority, dedup_key, channel, key)
$$;
CREATE FUNCTION outbox.add_message(topic text, payload text, replace_key outbox.replace_key, headers jsonb DEFAULT NULL::jsonb, event_id uuid DEFAULT NULL::uuid, delay interval DEFAULT NULL::interval, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, priority integer DEFAULT 0, dedup_key text DEFAULT NULL::text, channel text DEFAULT 'pgoutbox_pubsub'::text, key text DEFAULT NULL::text) RETURNS bigint
    LANGUAGE sql
    AS $$
    SELECT "outbox".add_message(topic, convert_to(payload, 'UTF8'), replace_key, headers, event_id, delay, deliver_at, priority, dedup_key, channel, key)
$$;
CREATE FUNCTION outbox.cancel_message(topic text, replace_key text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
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
    RETURN "outbox".move_replace_key(topic, replace_key, NULL, NULL);
END
$$;
CREATE FUNCTION outbox.check_token(topic text, held bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM FROM "outbox".topics t WHERE t.name = topic AND t.token = held FOR SHARE;
    IF NOT FOUND THEN
        RAISE 'the lease was taken over' USING ERRCODE = 'OB001';
    END IF;
END
$$;
CREATE FUNCTION outbox.move_replace_key(topic text, key text, lane smallint, id bigint) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    AS $$
#variable_conflict use_variable
DECLARE
    one_snapshot constant boolean := current_setting('transaction_isolation') IN ('repeatable read', 'serializable');
    added "outbox".message_ref[] := '{}';
    in_flight "outbox".message_ref[] := '{}';
    messages "outbox".message_ref[];
    message "outbox".message_ref;
    key_row tid;
    flushable boolean;
    removed boolean;
    removed_any boolean := false;
BEGIN
    IF id IS NULL THEN
        -- Floors are not held back by an open transaction that has drawn an id. See internal/floor.
        PERFORM nextval('"outbox".message_ids');
    ELSE
        SELECT ARRAY[(w.lane, w.id, w.inserted_at)::"outbox".message_ref] INTO STRICT added
        FROM "outbox".waiting w WHERE w.topic = topic COLLATE "C" AND w.lane = lane AND w.id BETWEEN id AND id ORDER BY w.id;
    END IF;
    IF one_snapshot THEN
        -- Here it is an error to meet a row as it is being deleted. This keeps SweepReplaceKeys away.
        PERFORM pg_advisory_xact_lock_shared('"outbox".replace_keys'::regclass::oid::integer, hashtext(key COLLATE "C") & 63);
    END IF;
    -- This is the key's lock. It waits for any other transaction that has used the key, even
    -- if that was the first to. The statements after it see what that one did.
    INSERT INTO "outbox".replace_keys AS r (topic, key, messages) VALUES (topic, key, added)
    ON CONFLICT ON CONSTRAINT replace_keys_pkey DO UPDATE SET messages = r.messages || added
    RETURNING r.ctid, r.messages INTO key_row, messages;
    FOREACH message IN ARRAY trim_array(messages, cardinality(added)) LOOP
        -- A flush is never waited for. But a message that is not due cannot be in one. Whatever has
        -- locked it, such as RetryNow, will be over in a moment, and is given a second.
        FOR attempt IN 1 .. 200 LOOP
            SELECT w.due_at <= clock_timestamp() OR EXISTS (SELECT FROM "outbox".calls c WHERE c.id = message.id) INTO flushable
            FROM "outbox".waiting w
            WHERE w.topic = topic COLLATE "C" AND w.lane = message.lane AND w.id BETWEEN message.id AND message.id
              AND w.inserted_at = message.inserted_at
            ORDER BY w.id;
            IF NOT FOUND THEN
                removed := NULL;
            ELSIF flushable AND one_snapshot THEN
                BEGIN
                    removed := "outbox".try_remove(topic, message);
                EXCEPTION WHEN serialization_failure THEN
                    removed := false; -- It has been flushed since the snapshot. That is no reason to fail the caller.
                END;
            ELSE
                removed := "outbox".try_remove(topic, message);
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
        DELETE FROM "outbox".replace_keys r WHERE r.ctid = key_row;
    ELSIF messages <> in_flight || added THEN
        UPDATE "outbox".replace_keys r SET messages = in_flight || added WHERE r.ctid = key_row;
    END IF;
    RETURN removed_any;
END
$$;
CREATE FUNCTION outbox.set_local(settings text[]) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION outbox.try_remove(topic text, message outbox.message_ref) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
#variable_conflict use_variable
DECLARE
    locked tid;
BEGIN
    SELECT w.ctid INTO locked FROM "outbox".waiting w
    WHERE w.topic = topic COLLATE "C" AND w.lane = message.lane AND w.id BETWEEN message.id AND message.id
      AND w.inserted_at = message.inserted_at
      AND (SELECT true FROM "outbox".calls c WHERE c.id = message.id AND c.ends_at > clock_timestamp()) IS NULL
    ORDER BY w.id FOR UPDATE SKIP LOCKED;
    DELETE FROM "outbox".waiting w WHERE w.ctid = locked;
    RETURN FOUND;
END
$$;
CREATE FUNCTION outbox.wake(channel text, note text, lock_key bigint) RETURNS bigint
    LANGUAGE sql
    AS $$
    SELECT CASE
        WHEN channel = '' THEN 0
        WHEN lock_key <> 0 AND pg_try_advisory_xact_lock(lock_key) AND pg_notification_queue_usage() < 0.5
            THEN length(pg_notify(channel, note)::text)
        ELSE pg_current_xact_id()::text::bigint
    END
$$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE outbox.archive (
    id bigint NOT NULL,
    inserted_at timestamp with time zone NOT NULL,
    delivered_at timestamp with time zone DEFAULT statement_timestamp() NOT NULL,
    event_id uuid NOT NULL,
    lane smallint NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    headers bytea,
    payload bytea NOT NULL
);
CREATE TABLE outbox.calls (
    id bigint NOT NULL,
    session_id bigint NOT NULL,
    token bigint NOT NULL,
    ends_at timestamp with time zone NOT NULL,
    lane smallint NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    alive_until timestamp with time zone,
    detached_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
)
WITH (vacuum_truncate='false');
CREATE TABLE outbox.consumers (
    topic text NOT NULL COLLATE pg_catalog."C",
    session_id bigint NOT NULL,
    workers integer NOT NULL,
    workers_until timestamp with time zone,
    probation integer NOT NULL,
    last_error text NOT NULL,
    failing_since timestamp with time zone
);
CREATE TABLE outbox.crash_counts (
    topic text NOT NULL COLLATE pg_catalog."C",
    id bigint NOT NULL,
    in_flight boolean NOT NULL,
    crashes integer DEFAULT 1 NOT NULL,
    on_trial integer DEFAULT 0 NOT NULL,
    counted_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
)
WITH (vacuum_truncate='false');
CREATE UNLOGGED TABLE outbox.epoch (
    only_row boolean DEFAULT true NOT NULL,
    value bigint NOT NULL,
    CONSTRAINT epoch_only_row_check CHECK (only_row)
);
CREATE SEQUENCE outbox.message_ids
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE VIEW outbox.current_epoch AS
 SELECT ((epoch.value # (pg_relation_filenode('outbox.message_ids'::regclass))::bigint) # ((date_part('epoch'::text, pg_postmaster_start_time()) * ('1000000'::numeric)::double precision))::bigint) AS value
   FROM outbox.epoch;
CREATE TABLE outbox.dead (
    id bigint NOT NULL,
    inserted_at timestamp with time zone NOT NULL,
    dead_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    event_id uuid NOT NULL,
    attempts integer NOT NULL,
    lane smallint NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    last_error text NOT NULL,
    headers bytea,
    payload bytea NOT NULL
);
CREATE TABLE outbox.dedup (
    topic text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    added_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
)
WITH (vacuum_truncate='false');
CREATE TABLE outbox.departures (
    is_pattern boolean NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    left_at timestamp with time zone NOT NULL
);
CREATE TABLE outbox.holds (
    topic text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    lane smallint NOT NULL,
    from_id bigint NOT NULL,
    message_id bigint NOT NULL,
    due_at timestamp with time zone NOT NULL
)
WITH (vacuum_truncate='false');
CREATE TABLE outbox.inbox (
    receiver text NOT NULL COLLATE pg_catalog."C",
    event_id uuid NOT NULL,
    handled_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
)
WITH (vacuum_truncate='false');
CREATE VIEW outbox.installed_version AS
 SELECT (2)::bigint AS schema_version,
    (1)::bigint AS oldest_client;
CREATE TABLE outbox.sessions (
    id bigint NOT NULL,
    host text NOT NULL,
    pid integer NOT NULL,
    started_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    seen_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    locked boolean NOT NULL,
    maintains boolean NOT NULL,
    default_ttl interval NOT NULL
);
CREATE VIEW outbox.live_sessions AS
 SELECT sessions.id,
    sessions.host,
    sessions.pid,
    sessions.started_at,
    sessions.seen_at,
    sessions.maintains,
    sessions.default_ttl
   FROM outbox.sessions
  WHERE ((sessions.expires_at > clock_timestamp()) AND
        CASE
            WHEN sessions.locked THEN (NOT pg_try_advisory_xact_lock_shared(sessions.id))
            ELSE true
        END);
CREATE TABLE outbox.messages (
    id bigint DEFAULT nextval('outbox.message_ids'::regclass) NOT NULL,
    inserted_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    queued_at timestamp with time zone,
    event_id uuid NOT NULL,
    lane smallint NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    key text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    headers bytea,
    payload bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='10000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false', toast.vacuum_truncate='false');
CREATE TABLE outbox.pattern_consumers (
    session_id bigint NOT NULL,
    pattern text NOT NULL COLLATE pg_catalog."C",
    like_pattern text NOT NULL COLLATE pg_catalog."C",
    workers integer NOT NULL,
    probation integer NOT NULL,
    exceptions text[] DEFAULT '{}'::text[] NOT NULL COLLATE pg_catalog."C",
    last_error text DEFAULT ''::text NOT NULL,
    failing_since timestamp with time zone
);
CREATE TABLE outbox.pauses (
    topic text NOT NULL COLLATE pg_catalog."C",
    paused_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
);
CREATE TABLE outbox.pgoutbox_migrations (
    id integer NOT NULL,
    version_id bigint NOT NULL,
    is_applied boolean NOT NULL,
    tstamp timestamp without time zone DEFAULT now() NOT NULL
);
ALTER TABLE outbox.pgoutbox_migrations ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME outbox.pgoutbox_migrations_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE outbox.replace_keys (
    topic text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    messages outbox.message_ref[] NOT NULL
)
WITH (vacuum_truncate='false');
CREATE VIEW outbox.running_calls AS
 SELECT c.id
   FROM outbox.calls c
  WHERE ((c.ends_at > statement_timestamp()) AND
        CASE
            WHEN (c.session_id = 0) THEN ((c.alive_until IS NULL) OR (c.alive_until > statement_timestamp()))
            ELSE ( SELECT true
               FROM outbox.live_sessions s
              WHERE (s.id = c.session_id))
        END);
CREATE TABLE outbox.settings (
    only_row boolean DEFAULT true NOT NULL,
    dedup_window interval DEFAULT '24:00:00'::interval NOT NULL,
    dead_retention interval DEFAULT '720:00:00'::interval NOT NULL,
    inbox_retention interval DEFAULT '168:00:00'::interval NOT NULL,
    max_payload integer DEFAULT 67108864 NOT NULL,
    schema_version bigint NOT NULL,
    oldest_client bigint NOT NULL,
    CONSTRAINT settings_only_row_check CHECK (only_row)
);
CREATE TABLE outbox.suspects (
    id bigint NOT NULL,
    marked_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
);
CREATE TABLE outbox.topics (
    name text NOT NULL COLLATE pg_catalog."C",
    paused boolean DEFAULT false NOT NULL,
    exclusive boolean DEFAULT false NOT NULL,
    holder bigint,
    token bigint DEFAULT 0 NOT NULL,
    deposing boolean DEFAULT false NOT NULL,
    ttl interval DEFAULT '00:00:00'::interval NOT NULL,
    dead_on_expiry boolean DEFAULT false NOT NULL,
    expired bigint DEFAULT 0 NOT NULL,
    archive_for interval DEFAULT '00:00:00'::interval NOT NULL,
    probation integer DEFAULT 0 NOT NULL
);
CREATE TABLE outbox.troubles (
    topic text NOT NULL COLLATE pg_catalog."C",
    grace_used boolean DEFAULT false NOT NULL,
    crashes integer DEFAULT 0 NOT NULL,
    failing_since timestamp with time zone,
    failed_at timestamp with time zone,
    last_error text DEFAULT ''::text NOT NULL,
    refusing boolean DEFAULT false NOT NULL,
    no_policy boolean DEFAULT false NOT NULL
);
CREATE TABLE outbox.waiting (
    id bigint NOT NULL,
    inserted_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    queued_at timestamp with time zone NOT NULL,
    due_at timestamp with time zone,
    failed_at timestamp with time zone,
    event_id uuid NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    lane smallint NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    key text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    last_error text DEFAULT ''::text NOT NULL,
    headers bytea,
    payload bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02', vacuum_truncate='false', toast.vacuum_truncate='false');
INSERT INTO outbox.archive (id, inserted_at, delivered_at, event_id, lane, topic, key, headers, payload) VALUES (4, '2026-12-31 10:42:33.791009+00', '2026-12-31 10:42:33.809286+00', '01a2cbb1-c0b8-7dbc-a0cd-58413326973f', 0, 'events', '', NULL, '\x6172636869766564');
INSERT INTO outbox.calls (id, session_id, token, ends_at, lane, topic, key, alive_until, detached_at) VALUES (2, 1, 1, '2026-12-31 10:42:34.435844+00', 32, 'events', 'stuck', NULL, '2026-12-31 10:42:34.436115+00');
INSERT INTO outbox.consumers (topic, session_id, workers, workers_until, probation, last_error, failing_since) VALUES ('orders', 1921292603303579605, 1, NULL, 1000, '', NULL);
INSERT INTO outbox.crash_counts (topic, id, in_flight, crashes, on_trial, counted_at) VALUES ('orders', 10, false, 2, 0, '2026-12-31 10:42:34.355588+00');
INSERT INTO outbox.dead (id, inserted_at, dead_at, event_id, attempts, lane, topic, key, last_error, headers, payload) VALUES (1, '2026-12-31 10:42:33.70961+00', '2026-12-31 10:42:33.778726+00', '01a2cbb1-c068-7cbc-bddd-c467a9bc8319', 1, 0, 'events', '', 'boom', NULL, '\x64656164');
INSERT INTO outbox.dedup (topic, key, added_at) VALUES ('events', 'archived', '2026-12-31 10:42:33.790612+00');
INSERT INTO outbox.departures (is_pattern, name, left_at) VALUES (false, 'events', '2026-12-31 10:42:33.838407+00');
INSERT INTO outbox.departures (is_pattern, name, left_at) VALUES (false, 'orders', '2026-12-31 10:42:34.168099+00');
INSERT INTO outbox.departures (is_pattern, name, left_at) VALUES (true, 'tenant.%', '2026-12-31 10:42:34.441744+00');
INSERT INTO outbox.epoch (only_row, value) VALUES (true, 6038352826866828171);
INSERT INTO outbox.holds (topic, key, lane, from_id, message_id, due_at) VALUES ('events', 'stuck', 32, 2, 2, '2126-12-07 10:42:33.809747+00');
INSERT INTO outbox.inbox (receiver, event_id, handled_at) VALUES ('billing', '0190a000-0000-7000-8000-000000000001', '2026-12-31 10:42:33.833217+00');
INSERT INTO outbox.messages (id, inserted_at, queued_at, event_id, lane, topic, key, headers, payload) VALUES (5, '2026-12-31 10:42:33.827053+00', NULL, '0190a000-0000-7000-8000-000000000001', 6, 'events', 'k', '\x000000016800000002c3a9', '\x00ff');
INSERT INTO outbox.messages (id, inserted_at, queued_at, event_id, lane, topic, key, headers, payload) VALUES (6, '2026-12-31 10:42:33.827067+00', NULL, '01a2cbb1-c0d5-720b-825e-784843bd4ad1', 3, 'events', '', NULL, '\x757267656e74');
INSERT INTO outbox.messages (id, inserted_at, queued_at, event_id, lane, topic, key, headers, payload) VALUES (8, '2026-12-31 10:42:33.836799+00', NULL, '01a2cbb1-c0ec-736c-9b3f-d36f9ccb290c', 0, 'ledger', '', NULL, '\x6669727374');
INSERT INTO outbox.messages (id, inserted_at, queued_at, event_id, lane, topic, key, headers, payload) VALUES (9, '2026-12-31 10:42:33.836819+00', NULL, '01a2cbb1-c0ec-736d-a8ce-93fd76ef36dd', 0, 'ledger', '', NULL, '\x7365636f6e64');
INSERT INTO outbox.messages (id, inserted_at, queued_at, event_id, lane, topic, key, headers, payload) VALUES (10, '2026-12-31 10:42:33.852021+00', NULL, '01a2cbb1-c0fb-7ace-aedc-d30af08c4b0d', 0, 'orders', '', NULL, '\x706f69736f6e');
INSERT INTO outbox.pattern_consumers (session_id, pattern, like_pattern, workers, probation, exceptions, last_error, failing_since) VALUES (1921292603303579605, 'tenant.*', 'tenant.%', 1, 100, '{}', '', NULL);
INSERT INTO outbox.pauses (topic, paused_at) VALUES ('ledger', '2026-12-31 10:42:34.44137+00');
INSERT INTO outbox.pgoutbox_migrations (id, version_id, is_applied, tstamp) VALUES (1, 0, true, '2026-12-31 10:42:33.412913');
INSERT INTO outbox.pgoutbox_migrations (id, version_id, is_applied, tstamp) VALUES (2, 1, true, '2026-12-31 10:42:33.42487');
INSERT INTO outbox.pgoutbox_migrations (id, version_id, is_applied, tstamp) VALUES (3, 2, true, '2026-12-31 10:42:33.51322');
INSERT INTO outbox.replace_keys (topic, key, messages) VALUES ('events', 'reminder', '{"(0,7,\"2026-12-31 10:42:33.825284+00\")"}');
INSERT INTO outbox.sessions (id, host, pid, started_at, seen_at, expires_at, locked, maintains, default_ttl) VALUES (1921292603303579605, 'vm', 7650, '2026-12-31 10:42:34.347448+00', '2026-12-31 10:42:34.354021+00', '2026-12-31 10:43:04.354021+00', true, true, '00:00:00');
INSERT INTO outbox.settings (only_row, dedup_window, dead_retention, inbox_retention, max_payload, schema_version, oldest_client) VALUES (true, '876000:00:00', '876000:00:00', '876000:00:00', 67108864, 2, 1);
INSERT INTO outbox.suspects (id, marked_at) VALUES (10, '2026-12-31 10:42:34.420105+00');
INSERT INTO outbox.topics (name, paused, exclusive, holder, token, deposing, ttl, dead_on_expiry, expired, archive_for, probation) VALUES ('events', false, false, NULL, 0, false, '876000:00:00', false, 0, '876000:00:00', 0);
INSERT INTO outbox.topics (name, paused, exclusive, holder, token, deposing, ttl, dead_on_expiry, expired, archive_for, probation) VALUES ('ledger', false, true, NULL, 1, false, '00:00:00', false, 0, '00:00:00', 0);
INSERT INTO outbox.topics (name, paused, exclusive, holder, token, deposing, ttl, dead_on_expiry, expired, archive_for, probation) VALUES ('orders', false, false, NULL, 0, false, '00:00:00', false, 0, '00:00:00', 1000);
INSERT INTO outbox.troubles (topic, grace_used, crashes, failing_since, failed_at, last_error, refusing, no_policy) VALUES ('orders', false, 2, NULL, NULL, '', false, false);
INSERT INTO outbox.waiting (id, inserted_at, queued_at, due_at, failed_at, event_id, attempts, lane, topic, key, last_error, headers, payload) VALUES (2, '2026-12-31 10:42:33.790994+00', '2026-12-31 10:42:33.790994+00', NULL, '2026-12-31 10:42:33.809904+00', '01a2cbb1-c0b8-7db6-ae1d-142a02166718', 1, 32, 'events', 'stuck', 'boom', NULL, '\x7265747279696e67');
INSERT INTO outbox.waiting (id, inserted_at, queued_at, due_at, failed_at, event_id, attempts, lane, topic, key, last_error, headers, payload) VALUES (3, '2026-12-31 10:42:33.791006+00', '2026-12-31 10:42:33.791006+00', NULL, NULL, '01a2cbb1-c0b8-7dba-886f-ad7ce1e8ac00', 0, 32, 'events', 'stuck', '', NULL, '\x68656c64206261636b');
INSERT INTO outbox.waiting (id, inserted_at, queued_at, due_at, failed_at, event_id, attempts, lane, topic, key, last_error, headers, payload) VALUES (7, '2026-12-31 10:42:33.825284+00', '2126-12-07 10:42:33.825221+00', '2126-12-07 10:42:33.825221+00', NULL, '01a2cbb1-c0d5-720c-b0a2-56e2ece4f43c', 0, 0, 'events', '', '', NULL, '\x64656c61796564');
SELECT pg_catalog.setval('outbox.message_ids', 10, true);
SELECT pg_catalog.setval('outbox.pgoutbox_migrations_id_seq', 3, true);
ALTER TABLE ONLY outbox.archive
    ADD CONSTRAINT archive_pkey PRIMARY KEY (topic, delivered_at, id);
ALTER TABLE ONLY outbox.calls
    ADD CONSTRAINT calls_pkey PRIMARY KEY (id);
ALTER TABLE ONLY outbox.consumers
    ADD CONSTRAINT consumers_pkey PRIMARY KEY (topic, session_id);
ALTER TABLE ONLY outbox.crash_counts
    ADD CONSTRAINT crash_counts_pkey PRIMARY KEY (topic, id, in_flight);
ALTER TABLE ONLY outbox.dead
    ADD CONSTRAINT dead_pkey PRIMARY KEY (id);
ALTER TABLE ONLY outbox.dedup
    ADD CONSTRAINT dedup_pkey PRIMARY KEY (topic, key);
ALTER TABLE ONLY outbox.departures
    ADD CONSTRAINT departures_pkey PRIMARY KEY (is_pattern, name);
ALTER TABLE ONLY outbox.epoch
    ADD CONSTRAINT epoch_pkey PRIMARY KEY (only_row);
ALTER TABLE ONLY outbox.holds
    ADD CONSTRAINT holds_pkey PRIMARY KEY (topic, key);
ALTER TABLE ONLY outbox.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (receiver, event_id);
ALTER TABLE ONLY outbox.messages
    ADD CONSTRAINT messages_pkey PRIMARY KEY (topic, lane, id);
ALTER TABLE ONLY outbox.pattern_consumers
    ADD CONSTRAINT pattern_consumers_pkey PRIMARY KEY (session_id, pattern);
ALTER TABLE ONLY outbox.pauses
    ADD CONSTRAINT pauses_pkey PRIMARY KEY (topic);
ALTER TABLE ONLY outbox.pgoutbox_migrations
    ADD CONSTRAINT pgoutbox_migrations_pkey PRIMARY KEY (id);
ALTER TABLE ONLY outbox.replace_keys
    ADD CONSTRAINT replace_keys_pkey PRIMARY KEY (topic, key);
ALTER TABLE ONLY outbox.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (id);
ALTER TABLE ONLY outbox.settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (only_row);
ALTER TABLE ONLY outbox.suspects
    ADD CONSTRAINT suspects_pkey PRIMARY KEY (id);
ALTER TABLE ONLY outbox.topics
    ADD CONSTRAINT topics_pkey PRIMARY KEY (name);
ALTER TABLE ONLY outbox.troubles
    ADD CONSTRAINT troubles_pkey PRIMARY KEY (topic);
ALTER TABLE ONLY outbox.waiting
    ADD CONSTRAINT waiting_pkey PRIMARY KEY (topic, lane, id);
CREATE INDEX archive_by_event ON outbox.archive USING btree (event_id);
CREATE INDEX archive_by_key ON outbox.archive USING btree (key, delivered_at, id) WHERE (key <> ''::text);
CREATE INDEX consumers_by_session ON outbox.consumers USING btree (session_id);
CREATE INDEX crash_counts_high ON outbox.crash_counts USING btree (topic, in_flight) WHERE (crashes >= 3);
CREATE INDEX dead_by_age ON outbox.dead USING btree (dead_at);
CREATE INDEX dead_by_event ON outbox.dead USING btree (event_id);
CREATE INDEX dead_by_key ON outbox.dead USING btree (key, id) WHERE (key <> ''::text);
CREATE INDEX dead_by_topic ON outbox.dead USING btree (topic, id);
CREATE INDEX dedup_by_age ON outbox.dedup USING btree (added_at);
CREATE INDEX holds_by_due ON outbox.holds USING btree (topic, due_at) WHERE (due_at IS NOT NULL);
CREATE INDEX inbox_by_age ON outbox.inbox USING btree (handled_at);
CREATE INDEX waiting_by_age ON outbox.waiting USING btree (topic, queued_at);
CREATE INDEX waiting_by_due ON outbox.waiting USING btree (topic, lane, due_at, id) WHERE (due_at IS NOT NULL);
CREATE INDEX waiting_by_key ON outbox.waiting USING btree (topic, key, id) WHERE (due_at IS NULL);
ALTER TABLE ONLY outbox.consumers
    ADD CONSTRAINT consumers_session_id_fkey FOREIGN KEY (session_id) REFERENCES outbox.sessions(id) ON DELETE CASCADE;
ALTER TABLE ONLY outbox.pattern_consumers
    ADD CONSTRAINT pattern_consumers_session_id_fkey FOREIGN KEY (session_id) REFERENCES outbox.sessions(id) ON DELETE CASCADE;
GRANT SELECT ON TABLE outbox.installed_version TO PUBLIC;
