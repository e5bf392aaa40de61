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
-- Wherever several departures are written it is in this order, or two clients could deadlock.
WITH ended AS (
    DELETE FROM outbox.sessions s WHERE s.id = ANY (@ids::bigint[]) RETURNING s.id
)
INSERT INTO outbox.departures (is_pattern, name, left_at)
SELECT false, c.topic, statement_timestamp() FROM outbox.consumers c WHERE c.session_id IN (SELECT e.id FROM ended e)
UNION SELECT true, c.like_pattern, statement_timestamp() FROM outbox.pattern_consumers c WHERE c.session_id IN (SELECT e.id FROM ended e)
ORDER BY 1, 2
ON CONFLICT (is_pattern, name) DO UPDATE SET left_at = excluded.left_at;

-- name: SaveConsumers :exec
WITH gone AS (
    DELETE FROM outbox.consumers c WHERE c.session_id = @session_id::bigint AND c.topic = ANY (@gone::text[]) RETURNING c.topic, c.workers
), departed AS (
    -- A row with no workers only told of the error of a pattern's topic.
    INSERT INTO outbox.departures (is_pattern, name, left_at)
    SELECT false, g.topic, statement_timestamp() FROM gone g WHERE g.workers > 0 ORDER BY g.topic
    ON CONFLICT (is_pattern, name) DO UPDATE SET left_at = excluded.left_at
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
    DELETE FROM outbox.pattern_consumers c WHERE c.session_id = @session_id::bigint AND c.pattern = ANY (@gone::text[]) RETURNING c.like_pattern
), departed AS (
    INSERT INTO outbox.departures (is_pattern, name, left_at)
    SELECT DISTINCT true, g.like_pattern, statement_timestamp() FROM gone g ORDER BY g.like_pattern
    ON CONFLICT (is_pattern, name) DO UPDATE SET left_at = excluded.left_at
)
INSERT INTO outbox.pattern_consumers AS c (session_id, pattern, like_pattern, workers, probation, exceptions, last_error, failing_since)
SELECT @session_id::bigint, i.pattern, i.like_pattern, i.workers, i.probation,
       -- The exceptions of all patterns come in one list, each beside the pattern that it is of.
       ARRAY(SELECT e.exception FROM (SELECT unnest(@excepting::text[]) AS pattern, unnest(@exceptions::text[]) AS exception) e WHERE e.pattern = i.pattern),
       i.last_error, CASE WHEN i.last_error <> '' THEN clock_timestamp() END
FROM (SELECT unnest(@patterns::text[]) AS pattern, unnest(@like_patterns::text[]) AS like_pattern, unnest(@workers::integer[]) AS workers,
             unnest(@probations::integer[]) AS probation, unnest(@last_errors::text[]) AS last_error) i
ON CONFLICT (session_id, pattern) DO UPDATE SET
    workers = excluded.workers, probation = excluded.probation, exceptions = excluded.exceptions, last_error = excluded.last_error,
    failing_since = CASE WHEN excluded.last_error <> '' THEN coalesce(c.failing_since, excluded.failing_since) END;

-- name: FindAbandoned :one
-- Whether anything is left of clients that are gone or frozen. Mostly nothing is.
SELECT ARRAY(SELECT s.id FROM outbox.sessions s WHERE s.expires_at <= clock_timestamp())::bigint[] AS lapsed,
       ((SELECT count(*) FROM outbox.sessions) > (SELECT count(*) FROM outbox.live_sessions))::boolean AS sessions,
       EXISTS (SELECT 1 FROM outbox.calls c WHERE (SELECT true FROM outbox.running_calls r WHERE r.id = c.id) IS NULL) AS calls;

-- name: ReapSessions :one
-- Removes sessions that ended uncleanly, and counts a crash for each of their topics.
-- Sessions that ended together count once, as all do after a failover.
-- internal/delivery/crashes.go says what the counts are for.
WITH RECURSIVE ended AS (
    -- A server restart drops the locks of live clients too, so those get until their expiry.
    DELETE FROM outbox.sessions WHERE id = ANY (ARRAY(
        SELECT s.id FROM outbox.sessions s
        WHERE (SELECT true FROM outbox.live_sessions l WHERE l.id = s.id) IS NULL
          AND (s.seen_at > pg_postmaster_start_time() OR s.expires_at <= clock_timestamp())
        LIMIT @max_rows::integer FOR UPDATE SKIP LOCKED))
    RETURNING id, seen_at
), departed AS (
    INSERT INTO outbox.departures AS d (is_pattern, name, left_at)
    SELECT u.is_pattern, u.name, max(e.seen_at)
    FROM (SELECT false AS is_pattern, c.topic AS name, c.session_id FROM outbox.consumers c
          UNION ALL SELECT true, c.like_pattern, c.session_id FROM outbox.pattern_consumers c) u
    JOIN ended e ON e.id = u.session_id
    GROUP BY u.is_pattern, u.name ORDER BY u.is_pattern, u.name
    ON CONFLICT (is_pattern, name) DO UPDATE SET left_at = greatest(d.left_at, excluded.left_at)
), named AS (
    SELECT c.topic, max(c.probation) AS probation FROM outbox.consumers c
    WHERE c.session_id IN (SELECT e.id FROM ended e) AND c.probation > 0
    GROUP BY c.topic
), patterns AS (
    -- Nothing records which of a pattern's topics were being flushed. But a claim sets the xmax of
    -- its rows, and a rollback leaves that as it is. So three walks look for such rows. Each
    -- skips through an index from the pattern's prefix on, and passes a topic that does not match
    -- in one step. Their steps are limited, so that no backlog can make this time out. Topics
    -- beyond the limit are reached at a later crash, once those before them have drained.
    SELECT c.like_pattern, split_part(c.pattern, '*', 1) AS prefix, max(c.probation) AS probation FROM outbox.pattern_consumers c
    WHERE c.session_id IN (SELECT e.id FROM ended e) AND c.probation > 0
    GROUP BY c.like_pattern, c.pattern
), ready_walk AS (
    SELECT p.like_pattern, p.prefix, p.prefix AS topic, -1 AS lane, 0::bigint AS id, false AS claimed FROM patterns p
    UNION ALL
    SELECT h.like_pattern, h.prefix, n.topic, CASE WHEN n.topic LIKE h.like_pattern THEN n.lane ELSE 36 END, n.id, n.claimed
    FROM ready_walk h, LATERAL (
        SELECT m.topic, m.lane, m.id, m.xmax::text <> '0' AS claimed FROM outbox.messages m
        WHERE (m.topic, m.lane) > (h.topic, h.lane) ORDER BY m.topic, m.lane, m.id LIMIT 1) n
    WHERE starts_with(n.topic, h.prefix)
), timed_walk AS (
    SELECT p.like_pattern, p.prefix, p.prefix AS topic, -1 AS lane, false AS due FROM patterns p
    UNION ALL
    SELECT h.like_pattern, h.prefix, n.topic, CASE WHEN n.topic LIKE h.like_pattern THEN n.lane ELSE 36 END, n.due_at <= statement_timestamp()
    FROM timed_walk h, LATERAL (
        SELECT w.topic, w.lane, w.due_at FROM outbox.waiting w
        WHERE (w.topic, w.lane) > (h.topic, h.lane) AND w.due_at IS NOT NULL ORDER BY w.topic, w.lane, w.due_at LIMIT 1) n
    WHERE starts_with(n.topic, h.prefix)
), held_walk AS (
    SELECT p.like_pattern, p.prefix, n.topic, n.due_at FROM patterns p, LATERAL (
        SELECT k.topic, k.due_at FROM outbox.holds k
        WHERE k.topic >= p.prefix AND k.due_at IS NOT NULL ORDER BY k.topic, k.due_at LIMIT 1) n
    UNION ALL
    SELECT h.like_pattern, h.prefix, n.topic, n.due_at FROM held_walk h, LATERAL (
        SELECT k.topic, k.due_at FROM outbox.holds k
        WHERE k.topic > h.topic AND k.due_at IS NOT NULL ORDER BY k.topic, k.due_at LIMIT 1) n
    WHERE starts_with(n.topic, h.prefix)
), due_lanes AS (
    SELECT n.topic, p.lane FROM named n, generate_series(0, 3) AS p (lane)
    UNION
    SELECT h.topic, h.lane FROM (SELECT * FROM timed_walk LIMIT 100000) h WHERE h.due AND h.topic LIKE h.like_pattern
), due_holds AS (
    SELECT n.topic FROM named n
    UNION
    SELECT h.topic FROM (SELECT * FROM held_walk LIMIT 100000) h WHERE h.due_at <= statement_timestamp() AND h.topic LIKE h.like_pattern
), first_claimed AS (
    -- The messages that a crashed batch began with, again by their xmax: of each of the 36 lanes,
    -- of those that are due in each of the 4 priorities, and of the keys whose hold is due.
    SELECT n.topic, (SELECT CASE WHEN m.xmax::text <> '0' THEN m.id END FROM outbox.messages m
                     WHERE m.topic = n.topic AND m.lane = l.lane ORDER BY m.id LIMIT 1) AS id
    FROM named n, generate_series(0, 35) AS l (lane)
    UNION
    SELECT h.topic, h.id FROM (SELECT * FROM ready_walk LIMIT 200000) h WHERE h.claimed AND h.topic LIKE h.like_pattern
    UNION
    -- Where many topics have something due, they share the rows that may be read.
    SELECT d.topic, (SELECT due.id FROM (SELECT w.id, w.xmax::text <> '0' AS claimed FROM outbox.waiting w
                                         WHERE w.topic = d.topic AND w.lane = d.lane AND w.due_at <= statement_timestamp()
                                         ORDER BY w.due_at, w.id LIMIT (SELECT least(1 + 500000 / (count(*) + 1), 10000) FROM due_lanes)) due
                     WHERE due.claimed LIMIT 1)
    FROM due_lanes d
    UNION
    SELECT d.topic, (SELECT head.id FROM (SELECT h.key, h.from_id FROM outbox.holds h
                                          WHERE h.topic = d.topic AND h.due_at <= statement_timestamp()
                                          ORDER BY h.due_at LIMIT (SELECT least(1 + 100000 / (count(*) + 1), 10000) FROM due_holds)) due,
                                         LATERAL (SELECT w.id, w.xmax::text <> '0' AS claimed FROM outbox.waiting w
                                                  WHERE w.topic = d.topic AND w.key = due.key AND w.due_at IS NULL AND w.id >= due.from_id
                                                  ORDER BY w.id LIMIT 1) head
                     WHERE head.claimed LIMIT 1)
    FROM due_holds d
), matched AS (
    -- A pattern leaves exclusive topics alone, so a claim on one of those is somebody else's.
    SELECT f.topic, p.probation FROM first_claimed f JOIN patterns p ON f.topic LIKE p.like_pattern
    WHERE f.id IS NOT NULL AND (SELECT t.exclusive FROM outbox.topics t WHERE t.name = f.topic) IS NOT TRUE
), crashed AS (
    SELECT c.topic, max(c.probation) AS probation
    FROM (SELECT n.topic, n.probation FROM named n UNION ALL SELECT m.topic, m.probation FROM matched m) c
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
), stuck AS (
    INSERT INTO outbox.crash_counts AS n (topic, id, in_flight)
    SELECT f.topic, f.id, false FROM first_claimed f
    WHERE f.id IS NOT NULL AND f.topic IN (SELECT c.topic FROM crashed c) ORDER BY f.id
    ON CONFLICT (topic, id, in_flight) DO UPDATE SET crashes = n.crashes + 1, counted_at = excluded.counted_at
)
SELECT count(*) FROM ended;

-- name: IsSessionLive :one
SELECT EXISTS (SELECT 1 FROM outbox.live_sessions WHERE id = @id::bigint);
