-- name: Peek :many
WITH lanes AS (SELECT generate_series(0, 35) AS lane), found AS (
    SELECT m.id, m.inserted_at, m.event_id, m.lane, m.key, m.headers, m.payload, 0 AS attempts, '' AS last_error,
           NULL::timestamptz AS due_at, m.key <> '' OR (m.lane = 0 AND EXISTS (SELECT 1 FROM outbox.topics t WHERE t.name = m.topic AND t.exclusive)) AS ordered
    FROM lanes l, LATERAL (
        SELECT * FROM outbox.messages x
        WHERE x.topic = @topic::text AND x.lane = l.lane AND x.id > @after_id::bigint AND (@key::text = '' OR x.key = @key::text)
        ORDER BY x.id LIMIT @max_rows::bigint) m
    WHERE @key::text = '' OR l.lane = @key_lane::smallint
    UNION ALL
    SELECT w.id, w.inserted_at, w.event_id, w.lane, w.key, w.headers, w.payload, w.attempts, w.last_error, w.due_at, w.due_at IS NULL
    FROM lanes l, LATERAL (
        SELECT * FROM outbox.waiting x
        WHERE x.topic = @topic::text AND x.lane = l.lane AND x.id > @after_id::bigint AND (@key::text = '' OR x.key = @key::text)
        ORDER BY x.id LIMIT @max_rows::bigint) w
    WHERE @key::text = '' OR l.lane = @key_lane::smallint
), page AS (
    SELECT * FROM found ORDER BY id LIMIT @max_rows::bigint
)
SELECT p.id::bigint AS id, p.inserted_at::timestamptz AS inserted_at, p.event_id::uuid AS event_id, p.lane::smallint AS lane,
       p.key::text AS key, p.headers::bytea AS headers, p.payload::bytea AS payload, p.attempts::integer AS attempts,
       p.last_error::text AS last_error, coalesce(p.due_at, h.due_at)::timestamptz AS due_at,
       coalesce(h.message_id <> p.id, false)::boolean AS held_back,
       -- A message with a detached call is due only when that call's time is up, but it is being flushed.
       coalesce(coalesce(p.due_at, h.due_at) > statement_timestamp()
                AND (SELECT true FROM outbox.running_calls c WHERE c.id = p.id) IS NULL, false)::boolean AS early
FROM page p LEFT JOIN outbox.holds h ON p.ordered AND h.topic = @topic::text AND h.key = p.key
ORDER BY p.id;

-- name: RetryNow :one
-- A hold that is not due is never locked for long, so that one is waited for. What
-- is due and locked is being retried already, and so is a message with a running call.
-- A hold that has a new due time after the wait has just been retried, perhaps by such a call.
WITH held AS (
    UPDATE outbox.holds h SET due_at = clock_timestamp()
    WHERE h.topic = @topic::text AND h.key = @key::text
      AND (SELECT true FROM outbox.running_calls c WHERE c.id = h.message_id) IS NULL
      AND h.due_at = (SELECT s.due_at FROM outbox.holds s WHERE s.topic = @topic::text AND s.key = @key::text)
      AND (h.due_at > statement_timestamp()
           OR (SELECT true FROM outbox.holds x WHERE x.topic = @topic::text AND x.key = @key::text FOR UPDATE SKIP LOCKED))
    RETURNING 1
), timed AS (
    UPDATE outbox.waiting w SET due_at = clock_timestamp() WHERE w.ctid = ANY (ARRAY(
        SELECT x.ctid FROM outbox.waiting x
        WHERE @key::text = '' AND x.topic = @topic::text AND x.due_at IS NOT NULL AND x.last_error <> ''
          AND (SELECT true FROM outbox.running_calls c WHERE c.id = x.id) IS NULL
        FOR UPDATE SKIP LOCKED))
    RETURNING 1
)
SELECT ((SELECT count(*) FROM held) + (SELECT count(*) FROM timed))::bigint;

-- name: RetryHolds :many
-- RetryNow for a page of the topic's held keys. Waiting for several holds could deadlock with a
-- claim, so one that is locked is skipped. Those come back as not retried, unless they are due.
WITH page AS MATERIALIZED (
    SELECT x.key, x.message_id, x.due_at FROM outbox.holds x
    WHERE x.topic = @topic::text AND x.key > @after_key::text AND x.message_id > 0
      AND (SELECT true FROM outbox.running_calls c WHERE c.id = x.message_id) IS NULL
    ORDER BY x.key LIMIT @max_rows::integer
), retried AS (
    UPDATE outbox.holds h SET due_at = clock_timestamp()
    WHERE h.topic = @topic::text AND h.key = ANY (ARRAY(
        SELECT locked.key FROM page p, LATERAL (
            SELECT y.key FROM outbox.holds y
            WHERE y.topic = @topic::text AND y.key = p.key AND y.due_at = p.due_at FOR UPDATE SKIP LOCKED) locked))
    RETURNING h.key
)
SELECT p.key::text AS key, (p.key IN (SELECT r.key FROM retried r))::boolean AS retried, (p.due_at <= statement_timestamp())::boolean AS due
FROM page p ORDER BY p.key;

-- name: RemoveMessage :one
-- Waits for a flush that has the message. If that flush stores it again,
-- nothing is removed though the message was seen, and the caller tries again. So
-- too while it has a detached call. A hold that names the message is locked only
-- by a claim that is about to commit, so that is waited for as well.
WITH lanes AS (SELECT ARRAY(SELECT generate_series(0, 35))::smallint[] AS every), found AS (
    -- For the BETWEEN, see useIndexes in internal/dbwrap.
    SELECT x.tid FROM (SELECT generate_series(0, 35) AS lane) l, LATERAL (
        SELECT w.ctid AS tid FROM outbox.waiting w
        WHERE w.topic = @topic::text AND w.lane = l.lane AND w.id BETWEEN @id::bigint AND @id::bigint ORDER BY w.id LIMIT 1) x
), ready AS (
    DELETE FROM outbox.messages m WHERE m.topic = @topic::text AND m.lane = ANY ((SELECT l.every FROM lanes l)::smallint[]) AND m.id = @id::bigint
    RETURNING m.id, m.inserted_at, m.event_id, 0 AS attempts, '' AS last_error, m.lane, m.key, m.headers, m.payload
), later AS (
    DELETE FROM outbox.waiting w WHERE w.ctid = ANY (ARRAY(SELECT f.tid FROM found f))
      AND (SELECT true FROM outbox.running_calls c WHERE c.id = @id::bigint) IS NULL
    RETURNING w.id, w.inserted_at, w.event_id, w.attempts, w.last_error, w.lane, w.key, w.headers, w.payload
), gone AS (
    SELECT * FROM ready UNION ALL SELECT * FROM later
), kept AS (
    INSERT INTO outbox.dead (id, inserted_at, event_id, attempts, lane, topic, key, last_error, headers, payload)
    SELECT g.id, g.inserted_at, g.event_id, g.attempts, g.lane, @topic::text, g.key,
           @reason::text || coalesce('; its last error: ' || nullif(g.last_error, ''), ''), g.headers, g.payload
    FROM gone g WHERE @reason::text <> ''
), released AS (
    UPDATE outbox.holds h SET due_at = clock_timestamp(), message_id = 0
    WHERE h.topic = @topic::text AND h.key = (SELECT l.key FROM later l) AND h.message_id = @id::bigint
)
SELECT EXISTS (SELECT 1 FROM gone) AS removed,
       (EXISTS (SELECT 1 FROM outbox.messages m WHERE m.topic = @topic::text AND m.lane = ANY ((SELECT l.every FROM lanes l)::smallint[]) AND m.id = @id::bigint)
        OR EXISTS (SELECT 1 FROM found))::boolean AS seen;

-- name: CountPending :one
SELECT ((SELECT count(*) FROM outbox.messages m WHERE m.topic = @topic::text)
        + (SELECT count(*) FROM outbox.waiting w WHERE w.topic = @topic::text))::bigint;

-- name: Purge :one
-- A page of each table, of messages added before the purge began.
WITH ready AS (
    DELETE FROM outbox.messages WHERE ctid = ANY (ARRAY(
        SELECT m.ctid FROM outbox.messages m WHERE m.topic = @topic::text AND m.id <= @last_id::bigint
        LIMIT @max_rows::integer FOR UPDATE SKIP LOCKED))
    RETURNING 1
), later AS (
    DELETE FROM outbox.waiting WHERE ctid = ANY (ARRAY(
        SELECT w.ctid FROM outbox.waiting w WHERE w.topic = @topic::text AND w.id <= @last_id::bigint
          AND (SELECT true FROM outbox.running_calls c WHERE c.id = w.id) IS NULL
        LIMIT @max_rows::integer FOR UPDATE SKIP LOCKED))
    RETURNING 1
)
SELECT ((SELECT count(*) FROM ready) + (SELECT count(*) FROM later))::bigint;

-- name: ReleaseOrphanedHolds :one
-- Makes the holds due whose failed message is gone, for the next claim to remove.
-- Waiting for several could deadlock with a claim. So it skips those that are locked,
-- and returns how many of them are not yet due.
WITH orphaned AS MATERIALIZED (
    SELECT x.key, x.message_id, x.due_at > statement_timestamp() AS early FROM outbox.holds x
    WHERE x.topic = @topic::text AND x.message_id > 0
      AND (SELECT true FROM outbox.waiting w WHERE w.topic = x.topic AND w.lane = x.lane
             AND w.id BETWEEN x.message_id AND x.message_id ORDER BY w.id LIMIT 1) IS NULL
), released AS (
    UPDATE outbox.holds h SET due_at = clock_timestamp(), message_id = 0
    WHERE h.topic = @topic::text AND h.key = ANY (ARRAY(
        SELECT locked.key FROM orphaned o, LATERAL (
            SELECT y.key FROM outbox.holds y
            WHERE y.topic = @topic::text AND y.key = o.key AND y.message_id = o.message_id FOR UPDATE SKIP LOCKED) locked))
    RETURNING h.key
)
SELECT count(*) FROM orphaned o WHERE o.early AND o.key NOT IN (SELECT r.key FROM released r);
