-- name: AddOne :one
-- Each add carries its wake-up, to save a round trip. follow_up is 0, or the id of
-- the transaction if the wake-up is left for the client to send after commit.
INSERT INTO outbox.messages (topic, lane, event_id, key, headers, payload)
VALUES (@topic::text, @lane::smallint, @event_id::uuid, @key::text, nullif(@headers::bytea, ''), @payload::bytea)
RETURNING id, outbox.wake(@channel::text, @note::text, @wake_lock::bigint)::bigint AS follow_up;

-- name: AddMany :one
-- unnest reads each array from its start, so ids are drawn in the caller's order.
-- RETURNING promises no order, hence the ORDER BY.
WITH added AS (
    INSERT INTO outbox.messages (topic, lane, event_id, key, headers, payload)
    SELECT @topic::text, unnest(@lanes::smallint[]), unnest(@event_ids::uuid[]),
           unnest(@keys::text[]), nullif(unnest(@headers::bytea[]), ''), unnest(@payloads::bytea[])
    RETURNING id
)
SELECT ARRAY(SELECT id FROM added ORDER BY id)::bigint[] AS ids,
       outbox.wake(@channel::text, @note::text, @wake_lock::bigint)::bigint AS follow_up;

-- name: AddScheduled :one
-- For messages with a delay or a dedup key. Dedup keys go in sorted, so that
-- two calls cannot deadlock on them.
WITH input AS (
    SELECT generate_subscripts(@lanes::smallint[], 1) AS position, unnest(@lanes::smallint[]) AS lane,
           unnest(@event_ids::uuid[]) AS event_id, unnest(@keys::text[]) AS key,
           nullif(unnest(@headers::bytea[]), '') AS headers, unnest(@payloads::bytea[]) AS payload,
           unnest(@delays::interval[]) AS delay, unnest(@deliver_ats::timestamptz[]) AS deliver_at,
           unnest(@dedup_keys::text[]) AS dedup_key
), fresh AS (
    INSERT INTO outbox.dedup AS d (topic, key)
    SELECT @topic::text, i.dedup_key FROM input i WHERE i.dedup_key <> '' ORDER BY i.dedup_key COLLATE "C"
    ON CONFLICT (topic, key) DO UPDATE SET added_at = clock_timestamp()
    WHERE d.added_at <= clock_timestamp() - (SELECT s.dedup_window FROM outbox.settings s)
    RETURNING d.key
), kept AS MATERIALIZED (
    SELECT nextval('outbox.message_ids') AS id, o.lane, o.event_id, o.key, o.headers, o.payload,
           CASE WHEN o.deliver_at > '-infinity' THEN greatest(o.deliver_at, clock_timestamp())
                WHEN o.delay > interval '0' THEN clock_timestamp() + o.delay END AS due_at
    FROM (SELECT * FROM input i WHERE i.dedup_key = '' OR i.dedup_key IN (SELECT f.key FROM fresh f) ORDER BY i.position) o
), ready AS (
    INSERT INTO outbox.messages (id, topic, lane, event_id, key, headers, payload)
    SELECT k.id, @topic::text, k.lane, k.event_id, k.key, k.headers, k.payload FROM kept k WHERE k.due_at IS NULL
), delayed AS (
    INSERT INTO outbox.waiting (id, topic, lane, event_id, headers, payload, queued_at, due_at)
    SELECT k.id, @topic::text, k.lane, k.event_id, k.headers, k.payload, k.due_at, k.due_at FROM kept k WHERE k.due_at IS NOT NULL
)
SELECT ARRAY(SELECT k.id FROM kept k ORDER BY k.id)::bigint[] AS ids,
       outbox.wake(@channel::text, @note::text, @wake_lock::bigint)::bigint AS follow_up;

-- name: RecordHandled :one
-- Returns false if the receiver has handled the event before.
WITH recorded AS (
    INSERT INTO outbox.inbox (receiver, event_id) VALUES (@receiver::text, @event_id::uuid)
    ON CONFLICT DO NOTHING
    RETURNING 1
)
SELECT EXISTS (SELECT 1 FROM recorded) AS first;
