-- name: StartCalls :exec
INSERT INTO outbox.calls (id, session_id, token, ends_at, lane, topic, key)
SELECT i.id, @session_id::bigint, i.token, clock_timestamp() + i.delay, i.lane, @topic::text, i.key
FROM (SELECT unnest(@ids::bigint[]) AS id, unnest(@tokens::bigint[]) AS token, unnest(@delays::interval[]) AS delay,
             unnest(@lanes::smallint[]) AS lane, unnest(@keys::text[]) AS key) i
ON CONFLICT (id) DO UPDATE SET session_id = excluded.session_id, token = excluded.token, ends_at = excluded.ends_at;

-- name: TakeCall :execrows
-- Takes the message of a call that has ended, if it is still that call's.
WITH ended AS (
    DELETE FROM outbox.calls c WHERE c.id = @id::bigint AND c.token = @token::bigint RETURNING c.topic, c.lane, c.id
)
DELETE FROM outbox.waiting w WHERE w.ctid = ANY (ARRAY(
    SELECT r.tid FROM ended e, LATERAL (
        SELECT x.ctid AS tid FROM outbox.waiting x WHERE x.topic = e.topic AND x.lane = e.lane AND x.id = e.id FOR UPDATE SKIP LOCKED
    ) r));

-- name: ReleaseHold :exec
-- Follows TakeCall. The hold is only made due, since its slot is not locked.
UPDATE outbox.holds h SET due_at = clock_timestamp(), message_id = CASE WHEN @slow::boolean THEN -1 ELSE 0 END
WHERE h.topic = @topic::text AND h.key = @key::text;

-- name: FreeCalls :many
-- Frees the messages whose calls have lost their session, and returns their topics.
-- The client may have lost only a connection, so it is given a moment to notice and
-- cancel the calls. One whose row or hold is locked is left for the next time.
WITH orphans AS MATERIALIZED (
    SELECT c.id, c.topic, c.lane, c.key, c.ends_at <= statement_timestamp() AS overdue FROM outbox.calls c
    WHERE c.ends_at <= statement_timestamp()
       OR (c.session_id <> 0 AND (SELECT true FROM outbox.sessions s WHERE s.id = c.session_id) IS NULL)
    LIMIT @max_rows::integer FOR UPDATE SKIP LOCKED
), held AS (
    UPDATE outbox.holds h SET due_at = clock_timestamp() + @notice::interval
    FROM orphans o, LATERAL (
        SELECT x.topic, x.key FROM outbox.holds x
        WHERE NOT o.overdue AND x.topic = o.topic AND x.key = o.key AND x.message_id = o.id FOR UPDATE SKIP LOCKED) locked
    WHERE h.topic = locked.topic AND h.key = locked.key
    RETURNING h.message_id AS id
), timed AS (
    UPDATE outbox.waiting w SET due_at = clock_timestamp() + @notice::interval WHERE w.ctid = ANY (ARRAY(
        SELECT locked.tid FROM orphans o, LATERAL (
            SELECT x.ctid AS tid FROM outbox.waiting x
            WHERE NOT o.overdue AND o.key = '' AND x.topic = o.topic AND x.lane = o.lane AND x.id = o.id FOR UPDATE SKIP LOCKED) locked))
    RETURNING w.id
), freed AS (
    DELETE FROM outbox.calls c
    WHERE c.id = ANY (ARRAY(SELECT o.id FROM orphans o WHERE o.overdue UNION ALL SELECT h.id FROM held h UNION ALL SELECT t.id FROM timed t))
    RETURNING c.topic
)
SELECT DISTINCT f.topic::text FROM freed f;
