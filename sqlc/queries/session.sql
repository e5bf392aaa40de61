-- name: Heartbeat :one
-- Behind a pooler the client is told a pid that is not the backend's, and a
-- session lock would stay with a connection that others use.
INSERT INTO outbox.sessions AS s (id, host, pid, expires_at, locked, maintains, default_ttl)
VALUES (@id::bigint, @host::text, @pid::integer, clock_timestamp() + @lease::interval,
        CASE WHEN pg_backend_pid() = @backend_pid::bigint THEN pg_try_advisory_lock(@id::bigint) ELSE false END,
        @maintains::boolean, @default_ttl::interval)
ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at, expires_at = excluded.expires_at, locked = excluded.locked
RETURNING s.started_at;

-- name: EndSessions :exec
DELETE FROM outbox.sessions WHERE id = ANY (@ids::bigint[]);

-- name: SaveConsumers :exec
WITH gone AS (
    DELETE FROM outbox.consumers c WHERE c.session_id = @session_id::bigint AND c.topic = ANY (@gone::text[])
), input AS (
    SELECT unnest(@topics::text[]) AS topic, unnest(@workers::integer[]) AS workers, unnest(@workers_for::interval[]) AS workers_for,
           unnest(@probations::integer[]) AS probation, unnest(@last_errors::text[]) AS last_error
)
INSERT INTO outbox.consumers AS c (topic, session_id, workers, workers_until, probation, last_error, failing_since)
SELECT i.topic, @session_id::bigint, i.workers, clock_timestamp() + nullif(i.workers_for, interval '0'), i.probation, i.last_error,
       CASE WHEN i.last_error <> '' THEN clock_timestamp() END
FROM input i
ON CONFLICT (topic, session_id) DO UPDATE SET
    workers = excluded.workers, workers_until = excluded.workers_until, probation = excluded.probation, last_error = excluded.last_error,
    failing_since = CASE WHEN excluded.last_error <> '' THEN coalesce(c.failing_since, excluded.failing_since) END;

-- name: FindAbandoned :one
-- Whether anything is left of clients that are gone or frozen. Mostly nothing is.
SELECT ARRAY(SELECT s.id FROM outbox.sessions s WHERE s.expires_at <= clock_timestamp())::bigint[] AS lapsed,
       ((SELECT count(*) FROM outbox.sessions) > (SELECT count(*) FROM outbox.live_sessions))::boolean AS sessions,
       EXISTS (SELECT 1 FROM outbox.calls c WHERE (SELECT true FROM outbox.running_calls r WHERE r.id = c.id) IS NULL) AS calls;

-- name: ReapSessions :one
-- Removes sessions that ended uncleanly, and counts a crash for each of their topics.
-- Sessions that ended together count once, as all do after a failover.
-- One is usually a deploy, so probation starts at the second with no delivery between.
--
-- Other batches may well succeed between the crashes that one message causes. But its
-- own line cannot move past it. So probation also starts when one message has been next
-- in line at four crashes in a row. If they go on, it grows to four batches, in case
-- healthy messages used it up. It is slow, so it must not grow further.
WITH ended AS (
    -- A server restart drops the locks of live clients too, so those get until their expiry.
    DELETE FROM outbox.sessions WHERE id = ANY (ARRAY(
        SELECT s.id FROM outbox.sessions s
        WHERE (SELECT true FROM outbox.live_sessions l WHERE l.id = s.id) IS NULL
          AND (s.seen_at > pg_postmaster_start_time() OR s.expires_at <= clock_timestamp())
        LIMIT @max_rows::integer FOR UPDATE SKIP LOCKED))
    RETURNING id
), crashed AS MATERIALIZED (
    SELECT c.topic, max(c.probation) AS probation,
           ARRAY(SELECT x.id FROM outbox.calls x WHERE x.topic = c.topic AND x.session_id IN (SELECT e.id FROM ended e)) AS calling_ids,
           -- Next in line are the first message of each of the 36 lanes, the one that has
           -- been due longest in each of the 4 priorities, and likewise among the held keys.
           array_remove(ARRAY(
               SELECT (SELECT m.id FROM outbox.messages m WHERE m.topic = c.topic AND m.lane = l.lane ORDER BY m.id LIMIT 1)
               FROM generate_series(0, 35) AS l (lane)
               UNION ALL
               SELECT (SELECT w.id FROM outbox.waiting w
                       WHERE w.topic = c.topic AND w.lane = p.lane AND w.due_at <= statement_timestamp() ORDER BY w.due_at, w.id LIMIT 1)
               FROM generate_series(0, 3) AS p (lane)
               UNION ALL
               SELECT (SELECT h.from_id FROM outbox.holds h
                       WHERE h.topic = c.topic AND h.due_at <= statement_timestamp() ORDER BY h.due_at LIMIT 1)
           ), NULL) AS next_ids
    FROM outbox.consumers c
    WHERE c.session_id IN (SELECT e.id FROM ended e) AND c.probation > 0
    GROUP BY c.topic
), counted AS (
    INSERT INTO outbox.troubles AS t (topic, crashes, crashed_at, stuck_ids, stuck_through, calling_ids)
    SELECT c.topic, 1, clock_timestamp(), c.next_ids || c.calling_ids, 1, c.calling_ids FROM crashed c ORDER BY c.topic
    ON CONFLICT (topic) DO UPDATE SET
        crashes = t.crashes + 1, crashed_at = excluded.crashed_at,
        stuck_through = CASE WHEN t.stuck_ids && excluded.stuck_ids THEN t.stuck_through + 1 ELSE 1 END,
        stuck_ids = CASE WHEN t.stuck_ids && excluded.stuck_ids
                         THEN ARRAY(SELECT unnest(t.stuck_ids) INTERSECT SELECT unnest(excluded.stuck_ids))
                         ELSE excluded.stuck_ids END,
        -- Those of earlier crashes are kept for as long as the probation that they began.
        calling_ids = CASE WHEN (SELECT x.probation > 0 FROM outbox.topics x WHERE x.name = t.topic)
                           THEN ARRAY(SELECT unnest(t.calling_ids) UNION SELECT unnest(excluded.calling_ids))
                           ELSE excluded.calling_ids END
    RETURNING t.topic, t.crashes, t.stuck_through
), on_probation AS (
    INSERT INTO outbox.topics AS t (name, probation)
    SELECT c.topic, least(c.probation::bigint << least(greatest(n.stuck_through - 3, 0), 2), 2147483647)
    FROM crashed c JOIN counted n ON n.topic = c.topic
    WHERE n.crashes >= 2 OR n.stuck_through >= 4
    ORDER BY c.topic
    ON CONFLICT (name) DO UPDATE SET probation = greatest(t.probation, excluded.probation)
)
SELECT count(*) FROM ended;

-- name: IsSessionLive :one
SELECT EXISTS (SELECT 1 FROM outbox.live_sessions WHERE id = @id::bigint);
