-- name: StoredExpirations :many
SELECT name, ttl FROM outbox.topics WHERE ttl <> interval '0' ORDER BY name;

-- name: Maintainers :many
SELECT id FROM outbox.live_sessions WHERE maintains ORDER BY id;

-- name: OldestWaiting :many
-- When the oldest waiting message of each of the topics was queued.
SELECT t.topic::text AS topic, w.queued_at::timestamptz AS since, clock_timestamp()::timestamptz AS now
FROM (SELECT unnest(@topics::text[]) AS topic) t, LATERAL (
    SELECT x.queued_at FROM outbox.waiting x WHERE x.topic = t.topic AND x.queued_at < 'infinity' ORDER BY x.queued_at LIMIT 1
) w;

-- name: Expire :one
-- Expires a page of one lane, or with lane -1 of the waiting messages. The ttl
-- is read here, so that a change takes hold in the middle of a long sweep.
-- A message that holds back its key goes only together with that hold. If a claim
-- has the hold locked, the message is left for the next round.
WITH rule AS (
    SELECT CASE WHEN x.ttl > interval '0' THEN statement_timestamp() - x.ttl END AS cutoff, x.keep
    FROM (SELECT coalesce(nullif(t.ttl, interval '0'), @default_ttl::interval) AS ttl, coalesce(t.dead_on_expiry, false) AS keep
          FROM (SELECT 1) one LEFT JOIN outbox.topics t ON t.name = @topic::text) x
), page AS (
    SELECT m.ctid AS tid, m.id, coalesce(m.queued_at, m.inserted_at) AS since FROM outbox.messages m
    WHERE m.topic = @topic::text AND m.lane = @lane::smallint AND m.id > @after_id::bigint
    ORDER BY m.id LIMIT @max_rows::integer
), old AS (
    SELECT p.tid, p.id FROM page p WHERE p.since <= (SELECT r.cutoff FROM rule r)
), ready AS (
    DELETE FROM outbox.messages m WHERE m.ctid = ANY (ARRAY(
        SELECT x.ctid FROM outbox.messages x WHERE x.ctid = ANY (ARRAY(SELECT o.tid FROM old o)) FOR UPDATE SKIP LOCKED))
    RETURNING m.id, m.inserted_at, m.event_id, 0 AS attempts, '' AS last_error, m.lane, m.key, m.headers, m.payload
), old_waiting AS MATERIALIZED (
    SELECT x.ctid AS tid, x.id, x.key FROM outbox.waiting x
    WHERE @lane::smallint < 0 AND x.topic = @topic::text AND x.queued_at <= (SELECT r.cutoff FROM rule r)
      AND (SELECT true FROM outbox.running_calls c WHERE c.id = x.id) IS NULL
    ORDER BY x.queued_at LIMIT @max_rows::integer FOR UPDATE SKIP LOCKED
), later AS (
    DELETE FROM outbox.waiting w WHERE w.ctid = ANY (ARRAY(
        SELECT o.tid FROM old_waiting o
        WHERE coalesce(
            (SELECT true FROM outbox.holds y WHERE y.topic = @topic::text AND y.key = o.key AND y.message_id = o.id FOR UPDATE SKIP LOCKED),
            (SELECT false FROM outbox.holds y WHERE y.topic = @topic::text AND y.key = o.key AND y.message_id = o.id),
            true)))
    RETURNING w.id, w.inserted_at, w.event_id, w.attempts, w.last_error, w.lane, w.key, w.headers, w.payload
), gone AS (
    SELECT * FROM ready UNION ALL SELECT * FROM later
), kept AS (
    INSERT INTO outbox.dead (id, inserted_at, event_id, attempts, lane, topic, key, last_error, headers, payload)
    SELECT g.id, g.inserted_at, g.event_id, g.attempts, g.lane, @topic::text, g.key,
           'expired' || coalesce('; its last error: ' || nullif(g.last_error, ''), ''), g.headers, g.payload
    FROM gone g WHERE (SELECT r.keep FROM rule r)
), released AS (
    UPDATE outbox.holds h SET due_at = clock_timestamp(), message_id = 0
    WHERE h.topic = @topic::text AND h.key = ANY (ARRAY(SELECT l.key FROM later l)) AND h.message_id = ANY (ARRAY(SELECT l.id FROM later l))
    RETURNING 1
), counted AS (
    INSERT INTO outbox.topics AS t (name, expired) SELECT @topic::text, count(*) FROM gone HAVING count(*) > 0
    ON CONFLICT (name) DO UPDATE SET expired = t.expired + excluded.expired
)
SELECT (SELECT count(*) FROM gone)::bigint AS expired, (SELECT r.keep FROM rule r)::boolean AS dead_lettered,
       (SELECT count(*) FROM released)::bigint AS released,
       coalesce((SELECT max(o.id) FROM old o), 0)::bigint AS last_id,
       (greatest((SELECT count(*) FROM old), (SELECT count(*) FROM later)) >= @max_rows::integer)::boolean AS more;

-- name: ShortestRetention :one
-- The shortest retention in force, so that maintenance runs often enough for it.
SELECT least(s.dedup_window, s.dead_retention, s.inbox_retention,
             (SELECT min(t.archive_for) FROM outbox.topics t WHERE t.archive_for > interval '0'))::interval
FROM outbox.settings s;

-- name: SweepDead :execrows
DELETE FROM outbox.dead WHERE ctid = ANY (ARRAY(
    SELECT d.ctid FROM outbox.dead d WHERE d.dead_at <= statement_timestamp() - (SELECT s.dead_retention FROM outbox.settings s)
    LIMIT @max_rows::integer FOR UPDATE SKIP LOCKED));

-- name: SweepDedup :execrows
DELETE FROM outbox.dedup WHERE ctid = ANY (ARRAY(
    SELECT d.ctid FROM outbox.dedup d WHERE d.added_at <= statement_timestamp() - (SELECT s.dedup_window FROM outbox.settings s)
    LIMIT @max_rows::integer FOR UPDATE SKIP LOCKED));

-- name: SweepInbox :execrows
DELETE FROM outbox.inbox WHERE ctid = ANY (ARRAY(
    SELECT i.ctid FROM outbox.inbox i WHERE i.handled_at <= statement_timestamp() - (SELECT s.inbox_retention FROM outbox.settings s)
    LIMIT @max_rows::integer FOR UPDATE SKIP LOCKED));

-- name: SweepArchive :execrows
-- A topic whose archive was turned off has a retention of 0, so it is cleared.
DELETE FROM outbox.archive WHERE ctid = ANY (ARRAY(
    SELECT old.tid FROM outbox.topics t, LATERAL (
        SELECT a.ctid AS tid FROM outbox.archive a
        WHERE a.topic = t.name AND a.delivered_at <= statement_timestamp() - t.archive_for
        LIMIT @max_rows::integer FOR UPDATE SKIP LOCKED
    ) old
    LIMIT @max_rows::integer));

-- name: SweepSuspects :execrows
-- A suspect's row is left over when its message was expired, purged or deleted.
DELETE FROM outbox.suspects WHERE id = ANY (ARRAY(
    SELECT s.id FROM outbox.suspects s WHERE s.marked_at <= statement_timestamp() - interval '7 days'
    LIMIT @max_rows::integer FOR UPDATE SKIP LOCKED));

-- name: SweepCrashCounts :execrows
-- Most messages that were near a crash are then delivered, and leave their row behind.
DELETE FROM outbox.crash_counts n WHERE n.ctid = ANY (ARRAY(
    SELECT x.ctid FROM outbox.crash_counts x WHERE x.counted_at <= statement_timestamp() - interval '1 day'
    LIMIT @max_rows::integer FOR UPDATE SKIP LOCKED));

-- name: SweepTroubles :execrows
DELETE FROM outbox.troubles WHERE topic = ANY (ARRAY(
    SELECT t.topic FROM outbox.troubles t
    WHERE NOT t.grace_used AND t.crashes = 0 AND (t.failed_at > statement_timestamp() - interval '30 days') IS NOT TRUE
    LIMIT @max_rows::integer FOR UPDATE SKIP LOCKED));
