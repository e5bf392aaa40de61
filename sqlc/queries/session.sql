-- name: Heartbeat :one
-- Behind a pooler the client is told a pid that is not the backend's, and a
-- session lock would stay with a connection that others use.
INSERT INTO outbox.sessions AS s (id, host, pid, expires_at, locked, maintains, default_ttl)
VALUES (@id::bigint, @host::text, @pid::integer, clock_timestamp() + @lease::interval,
        CASE WHEN pg_backend_pid() = @backend_pid::bigint THEN pg_try_advisory_lock(@id::bigint) ELSE false END,
        @maintains::boolean, @default_ttl::interval)
ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at, expires_at = excluded.expires_at, locked = excluded.locked
RETURNING s.started_at, s.locked;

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

-- name: SavePatternConsumers :exec
WITH gone AS (
    DELETE FROM outbox.pattern_consumers c WHERE c.session_id = @session_id::bigint AND c.pattern = ANY (@gone::text[])
)
INSERT INTO outbox.pattern_consumers (session_id, pattern, like_pattern, workers, probation)
SELECT @session_id::bigint, unnest(@patterns::text[]), unnest(@like_patterns::text[]), unnest(@workers::integer[]), unnest(@probations::integer[])
ON CONFLICT (session_id, pattern) DO UPDATE SET workers = excluded.workers, probation = excluded.probation;

-- name: FindAbandoned :one
-- Whether anything is left of clients that are gone or frozen. Mostly nothing is.
SELECT ARRAY(SELECT s.id FROM outbox.sessions s WHERE s.expires_at <= clock_timestamp())::bigint[] AS lapsed,
       ((SELECT count(*) FROM outbox.sessions) > (SELECT count(*) FROM outbox.live_sessions))::boolean AS sessions,
       EXISTS (SELECT 1 FROM outbox.calls c WHERE (SELECT true FROM outbox.running_calls r WHERE r.id = c.id) IS NULL) AS calls;

-- name: ReapSessions :one
-- Removes sessions that ended uncleanly, and counts a crash for each of their topics.
-- Sessions that ended together count once, as all do after a failover.
-- internal/delivery/crashes.go says what the counts are for.
WITH ended AS (
    -- A server restart drops the locks of live clients too, so those get until their expiry.
    DELETE FROM outbox.sessions WHERE id = ANY (ARRAY(
        SELECT s.id FROM outbox.sessions s
        WHERE (SELECT true FROM outbox.live_sessions l WHERE l.id = s.id) IS NULL
          AND (s.seen_at > pg_postmaster_start_time() OR s.expires_at <= clock_timestamp())
        LIMIT @max_rows::integer FOR UPDATE SKIP LOCKED))
    RETURNING id
), crashed AS (
    SELECT c.topic, max(c.probation) AS probation FROM outbox.consumers c
    WHERE c.session_id IN (SELECT e.id FROM ended e) AND c.probation > 0
    GROUP BY c.topic
), counted AS (
    INSERT INTO outbox.troubles AS t (topic, crashes) SELECT c.topic, 1 FROM crashed c ORDER BY c.topic
    ON CONFLICT (topic) DO UPDATE SET crashes = t.crashes + 1
    RETURNING t.topic, t.crashes
), on_probation AS (
    -- Probation is slow, so further crashes do not lengthen one that is under way.
    INSERT INTO outbox.topics AS t (name, probation)
    SELECT c.topic, c.probation FROM crashed c JOIN counted n ON n.topic = c.topic WHERE n.crashes >= 2 ORDER BY c.topic
    ON CONFLICT (name) DO UPDATE SET probation = excluded.probation WHERE t.probation = 0
), first_claimed AS (
    -- A claim sets the xmax of its rows, and a rollback leaves that as it is. So these are
    -- the messages that a crashed batch began with: of each of the 36 lanes, of those that
    -- are due in each of the 4 priorities, and of the keys whose hold is due.
    SELECT c.topic, f.id FROM crashed c, LATERAL (
        SELECT (SELECT CASE WHEN m.xmax::text <> '0' THEN m.id END FROM outbox.messages m
                WHERE m.topic = c.topic AND m.lane = l.lane ORDER BY m.id LIMIT 1) AS id
        FROM generate_series(0, 35) AS l (lane)
        UNION
        SELECT (SELECT due.id FROM (SELECT w.id, w.xmax::text <> '0' AS claimed FROM outbox.waiting w
                                    WHERE w.topic = c.topic AND w.lane = p.lane AND w.due_at <= statement_timestamp()
                                    ORDER BY w.due_at, w.id LIMIT 10000) due
                WHERE due.claimed LIMIT 1)
        FROM generate_series(0, 3) AS p (lane)
        UNION
        SELECT (SELECT head.id FROM (SELECT h.key, h.from_id FROM outbox.holds h
                                     WHERE h.topic = c.topic AND h.due_at <= statement_timestamp() ORDER BY h.due_at LIMIT 10000) due,
                                    LATERAL (SELECT w.id, w.xmax::text <> '0' AS claimed FROM outbox.waiting w
                                             WHERE w.topic = c.topic AND w.key = due.key AND w.due_at IS NULL AND w.id >= due.from_id
                                             ORDER BY w.id LIMIT 1) head
                WHERE head.claimed LIMIT 1)
    ) f
), stuck AS (
    INSERT INTO outbox.crash_counts AS n (topic, id, in_flight)
    SELECT f.topic, f.id, false FROM first_claimed f WHERE f.id IS NOT NULL ORDER BY f.id
    ON CONFLICT (topic, id, in_flight) DO UPDATE SET crashes = n.crashes + 1, counted_at = excluded.counted_at
)
SELECT count(*) FROM ended;

-- name: IsSessionLive :one
SELECT EXISTS (SELECT 1 FROM outbox.live_sessions WHERE id = @id::bigint);
