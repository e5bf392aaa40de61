-- name: StartCalls :exec
-- A row that is there already is of a call that never ended. See DropOverdueCalls.
WITH counted AS (
    INSERT INTO outbox.crash_counts AS n (topic, id, in_flight)
    SELECT c.topic, c.id, true FROM outbox.calls c WHERE c.id = ANY (@ids::bigint[]) ORDER BY c.id
    ON CONFLICT (topic, id, in_flight) DO UPDATE SET crashes = n.crashes + 1, counted_at = excluded.counted_at
)
INSERT INTO outbox.calls (id, session_id, token, ends_at, alive_until, lane, topic, key)
SELECT i.id, @session_id::bigint, i.token, clock_timestamp() + i.delay, clock_timestamp() + @lease::interval, i.lane, @topic::text, i.key
FROM (SELECT unnest(@ids::bigint[]) AS id, unnest(@tokens::bigint[]) AS token, unnest(@delays::interval[]) AS delay,
             unnest(@lanes::smallint[]) AS lane, unnest(@keys::text[]) AS key) i
ON CONFLICT (id) DO UPDATE SET
    session_id = excluded.session_id, token = excluded.token, ends_at = excluded.ends_at, alive_until = excluded.alive_until;

-- name: RenewCall :execrows
-- Renews the lease of a call that was stored with no session, unless it has run out.
-- session_id is the session that its client has by now, or 0.
UPDATE outbox.calls SET session_id = @session_id::bigint, alive_until = clock_timestamp() + @lease::interval
WHERE id = @id::bigint AND token = @token::bigint AND alive_until > clock_timestamp();

-- name: TakeCall :execrows
-- Takes the message of a call that has ended, if it is still that call's. Once the
-- call's time is up it is not, since it may have been tried again. For the BETWEEN, see useIndexes in internal/dbwrap.
WITH ended AS (
    DELETE FROM outbox.calls c WHERE c.id = @id::bigint AND c.token = @token::bigint RETURNING c.topic, c.lane, c.id, c.ends_at
)
DELETE FROM outbox.waiting w WHERE w.ctid = ANY (ARRAY(
    SELECT r.tid FROM ended e, LATERAL (
        SELECT x.ctid AS tid FROM outbox.waiting x
        WHERE e.ends_at > statement_timestamp() AND x.topic = e.topic AND x.lane = e.lane AND x.id BETWEEN e.id AND e.id
        ORDER BY x.id FOR UPDATE SKIP LOCKED
    ) r));

-- name: ReleaseHold :exec
-- Follows TakeCall. The hold is only made due, since its slot is not locked.
UPDATE outbox.holds h SET due_at = clock_timestamp(), message_id = CASE WHEN @slow::boolean THEN -1 ELSE 0 END
WHERE h.topic = @topic::text AND h.key = @key::text;

-- name: FreeCalls :many
-- Cuts short the calls that have lost their session or, having none, their lease. It returns their
-- topics. The client may have lost only a connection. So it is given a moment to notice, cancel the
-- calls and store their results. One whose row or hold is locked is left for the next time.
WITH orphans AS MATERIALIZED (
    SELECT c.id, c.topic, c.lane, c.key, statement_timestamp() + @notice::interval AS ends_at FROM outbox.calls c
    WHERE c.ends_at > statement_timestamp()
      AND CASE WHEN c.session_id = 0 THEN c.alive_until <= statement_timestamp()
               ELSE (SELECT true FROM outbox.sessions s WHERE s.id = c.session_id) IS NULL END
    LIMIT @max_rows::integer FOR UPDATE SKIP LOCKED
), held AS (
    UPDATE outbox.holds h SET due_at = o.ends_at
    FROM orphans o, LATERAL (
        SELECT x.topic, x.key FROM outbox.holds x
        WHERE x.topic = o.topic AND x.key = o.key AND x.message_id = o.id FOR UPDATE SKIP LOCKED) locked
    WHERE h.topic = locked.topic AND h.key = locked.key
    RETURNING h.message_id AS id
), timed AS (
    UPDATE outbox.waiting w SET due_at = statement_timestamp() + @notice::interval WHERE w.ctid = ANY (ARRAY(
        SELECT locked.tid FROM orphans o, LATERAL (
            SELECT x.ctid AS tid FROM outbox.waiting x
            WHERE o.key = '' AND x.topic = o.topic AND x.lane = o.lane AND x.id BETWEEN o.id AND o.id
            ORDER BY x.id FOR UPDATE SKIP LOCKED) locked))
    RETURNING w.id
), cut_short AS (
    UPDATE outbox.calls c SET session_id = 0, alive_until = NULL, ends_at = statement_timestamp() + @notice::interval
    WHERE c.id = ANY (ARRAY(SELECT h.id FROM held h UNION ALL SELECT t.id FROM timed t))
    RETURNING c.topic
)
SELECT DISTINCT s.topic::text FROM cut_short s;

-- name: DropOverdueCalls :exec
-- Removes the calls whose time is up. They never ended, so each counts as a crash of its message.
WITH dropped AS (
    DELETE FROM outbox.calls c WHERE c.id = ANY (ARRAY(
        SELECT x.id FROM outbox.calls x WHERE x.ends_at <= statement_timestamp() LIMIT @max_rows::integer FOR UPDATE SKIP LOCKED))
    RETURNING c.topic, c.id
)
INSERT INTO outbox.crash_counts AS n (topic, id, in_flight) SELECT d.topic, d.id, true FROM dropped d ORDER BY d.id
ON CONFLICT (topic, id, in_flight) DO UPDATE SET crashes = n.crashes + 1, counted_at = excluded.counted_at;
