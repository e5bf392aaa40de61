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
-- healthy messages used it up. Lines move slowly during probation, so a crash then
-- says nothing of what is stuck. It leaves a suspect instead.
WITH ended AS (
    -- A server restart drops the locks of live clients too, so those get until their expiry.
    DELETE FROM outbox.sessions WHERE id = ANY (ARRAY(
        SELECT s.id FROM outbox.sessions s
        WHERE (SELECT true FROM outbox.live_sessions l WHERE l.id = s.id) IS NULL
          AND (s.seen_at > pg_postmaster_start_time() OR s.expires_at <= clock_timestamp())
        LIMIT @max_rows::integer FOR UPDATE SKIP LOCKED))
    RETURNING id
), crashed AS MATERIALIZED (
    SELECT c.topic, max(c.probation) AS batch_size,
           ARRAY(SELECT x.id FROM outbox.calls x WHERE x.topic = c.topic AND x.session_id IN (SELECT e.id FROM ended e)) AS calling_ids,
           array_remove(ARRAY(
               -- The first message of each of the 36 lanes, if a claim has had it. That sets
               -- xmax, which a rollback leaves as it is.
               SELECT (SELECT CASE WHEN m.xmax::text <> '0' THEN m.id END FROM outbox.messages m
                       WHERE m.topic = c.topic AND m.lane = l.lane ORDER BY m.id LIMIT 1)
               FROM generate_series(0, 35) AS l (lane)
               UNION ALL
               -- The one that has been due longest in each of the 4 priorities, and among the held keys.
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
), compared AS (
    SELECT c.*, coalesce(t.probation > 0, false) AS during_probation,
           ARRAY(SELECT unnest(c.next_ids || c.calling_ids) INTERSECT SELECT unnest(b.stuck_ids)) AS still_stuck,
           coalesce(b.stuck_ids, '{}') AS stuck_before, coalesce(b.stuck_through, 0) AS through_before, b.calling_ids AS calling_before
    FROM crashed c
    LEFT JOIN outbox.topics t ON t.name = c.topic
    LEFT JOIN outbox.troubles b ON b.topic = c.topic
), counted AS (
    INSERT INTO outbox.troubles AS t (topic, crashes, crashed_at, stuck_ids, stuck_through, calling_ids)
    SELECT c.topic, 1, clock_timestamp(),
           CASE WHEN c.during_probation THEN c.stuck_before WHEN c.still_stuck <> '{}' THEN c.still_stuck ELSE c.next_ids || c.calling_ids END,
           CASE WHEN c.during_probation THEN c.through_before WHEN c.still_stuck <> '{}' THEN c.through_before + 1 ELSE 1 END,
           CASE WHEN c.during_probation THEN ARRAY(SELECT DISTINCT unnest(c.calling_before || c.calling_ids)) ELSE c.calling_ids END
    FROM compared c ORDER BY c.topic
    ON CONFLICT (topic) DO UPDATE SET
        crashes = t.crashes + 1, crashed_at = excluded.crashed_at,
        stuck_ids = excluded.stuck_ids, stuck_through = excluded.stuck_through, calling_ids = excluded.calling_ids
    RETURNING t.topic, t.crashes, t.stuck_through
), on_probation AS (
    INSERT INTO outbox.topics AS t (name, probation)
    SELECT c.topic, least(c.batch_size::bigint << least(greatest(n.stuck_through - 3, 0), 2), 2147483647)
    FROM compared c JOIN counted n ON n.topic = c.topic
    WHERE n.crashes >= 2 OR (n.stuck_through >= 4 AND NOT c.during_probation)
    ORDER BY c.topic
    ON CONFLICT (name) DO UPDATE SET probation = greatest(t.probation, excluded.probation)
)
SELECT count(*) FROM ended;

-- name: IsSessionLive :one
SELECT EXISTS (SELECT 1 FROM outbox.live_sessions WHERE id = @id::bigint);
