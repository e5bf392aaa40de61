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
-- Other batches may well succeed between the crashes that one message causes, so it
-- also starts at the fourth in quick succession, and then covers up to four batches,
-- in case healthy messages used it up. It is slow, so it must not grow further.
-- A server restart drops the locks of live clients too, so those get until their expiry.
WITH ended AS (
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
    INSERT INTO outbox.troubles AS t (topic, crashes, recent_crashes, crashed_at)
    SELECT c.topic, 1, 1, clock_timestamp() FROM crashed c ORDER BY c.topic
    ON CONFLICT (topic) DO UPDATE SET
        crashes = t.crashes + 1, crashed_at = excluded.crashed_at,
        recent_crashes = 1 + CASE WHEN t.crashed_at > clock_timestamp() - interval '15 minutes' THEN t.recent_crashes ELSE 0 END
    RETURNING t.topic, t.crashes, t.recent_crashes
), on_probation AS (
    INSERT INTO outbox.topics AS t (name, probation)
    SELECT c.topic, least(c.probation::bigint << least(greatest(n.recent_crashes - 3, 0), 2), 2147483647)
    FROM crashed c JOIN counted n ON n.topic = c.topic
    WHERE n.crashes >= 2 OR n.recent_crashes >= 4
    ORDER BY c.topic
    ON CONFLICT (name) DO UPDATE SET probation = greatest(t.probation, excluded.probation)
)
SELECT count(*) FROM ended;

-- name: IsSessionLive :one
SELECT EXISTS (SELECT 1 FROM outbox.live_sessions WHERE id = @id::bigint);
