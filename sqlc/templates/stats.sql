{{- /*
The ids of the live sessions. A standby has the primary's rows but none of its advisory locks,
so there a session lives until it has missed its heartbeats.
*/ -}}
{{define "live" -}}
SELECT l.id FROM outbox.live_sessions l WHERE NOT pg_is_in_recovery()
        UNION ALL SELECT l.id FROM outbox.sessions l WHERE pg_is_in_recovery() AND l.expires_at > clock_timestamp()
{{- end -}}

{{- /* Whether the waiting row w was snoozed. The prefix is verdict.SnoozedPrefix. */ -}}
{{define "snoozed" -}}
starts_with(w.last_error, 'snoozed: ')
{{- end -}}

{{- /* The holds of the keys that a failed or snoozed message holds back, as h, each with that message as w. */ -}}
{{define "with its message" -}}
h, LATERAL (
        SELECT y.id, y.attempts, y.last_error, y.failed_at FROM outbox.waiting y
        WHERE y.topic = h.topic AND y.lane = h.lane AND y.id BETWEEN h.message_id AND h.message_id ORDER BY y.id LIMIT 1) w
    WHERE w.last_error <> ''
{{- end -}}

-- name: OtherTopics :many
-- The topics that something is known of, whether or not they have a message pending. Filled
-- says that one has dead letters. Those are found by skipping through their index, one step per topic.
WITH RECURSIVE failed AS (
    SELECT (SELECT min(d.topic) FROM outbox.dead d) AS topic
    UNION ALL SELECT (SELECT min(d.topic) FROM outbox.dead d WHERE d.topic > r.topic) FROM failed r WHERE r.topic IS NOT NULL
), known AS (
    SELECT topic, true AS filled FROM failed
    -- A row that has only the defaults is what is left of a setting that was undone.
    UNION ALL SELECT t.name, false FROM outbox.topics t
    WHERE t.paused OR t.exclusive OR t.ttl <> interval '0' OR t.dead_on_expiry OR t.expired > 0 OR t.archive_for > interval '0'
    UNION ALL SELECT c.topic, false FROM outbox.consumers c WHERE c.session_id IN (
        {{template "live"}})
)
SELECT k.topic::text AS topic, bool_or(k.filled)::boolean AS filled FROM known k WHERE k.topic IS NOT NULL GROUP BY k.topic;

-- name: TopicCounts :many
-- Each count stops after cap rows. In each priority the due messages are read first, so a mass
-- of delayed ones cannot hide them. The floors are a census.Floors.
--
-- A message with a detached call is stored among the waiting ones, but it is being flushed.
WITH live AS MATERIALIZED (
        {{template "live"}}
), running AS MATERIALIZED (
    SELECT c.id, c.topic, c.detached_at FROM outbox.calls c
    WHERE c.ends_at > statement_timestamp()
      AND CASE WHEN c.session_id = 0 THEN c.alive_until > statement_timestamp() ELSE c.session_id IN (SELECT l.id FROM live l) END
)
SELECT n.topic::text AS topic,
       coalesce(t.paused, false)::boolean AS paused, coalesce(t.exclusive, false)::boolean AS exclusive,
       coalesce(t.expired, 0)::bigint AS expired,
       greatest(coalesce(nullif(t.ttl, interval '0'), nullif(@default_ttl::interval, interval '0'),
                         (SELECT min(s.default_ttl) FROM outbox.sessions s
                          WHERE s.id IN (SELECT l.id FROM live l) AND s.maintains AND s.default_ttl > interval '0')),
                interval '0')::interval AS ttl,
       (SELECT count(*) FROM (
            SELECT 1 FROM (SELECT generate_series(0, 35, @span::integer) AS lane, @span::integer AS span) l, LATERAL (
                SELECT 1 FROM outbox.messages m
                WHERE m.topic = n.topic AND m.lane >= l.lane AND m.lane <= l.lane + l.span - 1
                  AND m.id >= (@floors::bigint[])[((n.place - 1) * 36 + l.lane) / l.span + 1]
                LIMIT @cap::integer) y
            LIMIT @cap::integer) x)::bigint AS ready,
       (SELECT count(*) FROM (SELECT 1 FROM outbox.dead d WHERE d.topic = n.topic LIMIT @cap::integer) x)::bigint AS dead,
       timed.due::bigint AS due, timed.delayed::bigint AS delayed, timed.retrying::bigint AS timed_retrying,
       timed.snoozed::bigint AS timed_snoozed, timed.flushing::bigint AS timed_flushing,
       timed.oldest_due::timestamptz AS oldest_due,
       timed.failed_since::timestamptz AS failed_since, coalesce(timed.failed_with, '')::text AS failed_with,
       timed.snoozed_since::timestamptz AS snoozed_since, coalesce(timed.snoozed_with, '')::text AS snoozed_with,
       held.behind::bigint AS held_back, held.retrying::bigint AS held_retrying,
       held.snoozed::bigint AS held_snoozed, held.flushing::bigint AS held_flushing,
       -- The backlog of a key that was stuck stays behind its hold while it drains.
       CASE WHEN held.behind > 0 THEN (
           SELECT min((SELECT w.queued_at FROM outbox.waiting w
                       WHERE w.topic = n.topic AND w.key = h.key AND w.due_at IS NULL AND w.id >= h.from_id ORDER BY w.id LIMIT 1))
           FROM (SELECT x.key, x.from_id, x.message_id FROM outbox.holds x
                 WHERE x.topic = n.topic AND x.due_at BETWEEN n.due_floor AND statement_timestamp() ORDER BY x.due_at LIMIT 100) h
           WHERE h.message_id = 0) END::timestamptz AS released_since,
       coalesce(calls.running, 0)::bigint AS detached, calls.since::timestamptz AS detached_since,
       statement_timestamp()::timestamptz AS now, pg_is_in_recovery()::boolean AS standby
FROM (SELECT unnest(@topics::text[]) AS topic, generate_series(1, cardinality(@topics::text[])) AS place,
             unnest(@due_floors::timestamptz[]) AS due_floor, unnest(@held::boolean[]) AS held) n
LEFT JOIN outbox.topics t ON t.name = n.topic
LEFT JOIN (SELECT r.topic, count(*) AS running, min(r.detached_at) AS since FROM running r GROUP BY r.topic) calls ON calls.topic = n.topic,
LATERAL (
    SELECT count(*) FILTER (WHERE NOT x.failed AND NOT x.flushing AND x.due_at <= statement_timestamp()) AS due,
           count(*) FILTER (WHERE NOT x.failed AND NOT x.flushing AND x.due_at > statement_timestamp()) AS delayed,
           count(*) FILTER (WHERE NOT x.failed AND x.flushing) AS flushing,
           count(*) FILTER (WHERE x.failed) AS retrying, count(*) FILTER (WHERE x.snoozed) AS snoozed,
           min(x.due_at) FILTER (WHERE NOT x.failed AND x.due_at <= statement_timestamp()) AS oldest_due,
           -- Any one of the errors will do, and min finds one without a sort.
           min(x.failed_at) FILTER (WHERE x.failed AND NOT x.snoozed) AS failed_since,
           min(x.last_error COLLATE "C") FILTER (WHERE x.failed AND NOT x.snoozed) AS failed_with,
           min(x.failed_at) FILTER (WHERE x.snoozed) AS snoozed_since,
           min(x.last_error COLLATE "C") FILTER (WHERE x.snoozed) AS snoozed_with
    FROM (SELECT y.* FROM (SELECT generate_series(0, 3) AS lane) l, LATERAL (
              SELECT w.due_at, w.failed_at, w.last_error, w.last_error <> '' AS failed, {{template "snoozed"}} AS snoozed,
                     w.id IN (SELECT r.id FROM running r) AS flushing
              FROM outbox.waiting w
              WHERE w.topic = n.topic AND w.lane = l.lane AND w.due_at >= n.due_floor ORDER BY w.due_at LIMIT @cap::integer) y) x
) timed,
LATERAL (
    SELECT count(*) FILTER (WHERE NOT x.failed AND NOT x.flushing) AS behind, count(*) FILTER (WHERE NOT x.failed AND x.flushing) AS flushing,
           count(*) FILTER (WHERE x.failed) AS retrying, count(*) FILTER (WHERE x.snoozed) AS snoozed
    FROM (SELECT w.last_error <> '' AS failed, {{template "snoozed"}} AS snoozed, w.id IN (SELECT r.id FROM running r) AS flushing
          FROM outbox.waiting w
          WHERE w.topic = n.topic AND w.due_at IS NULL
            AND (n.held OR (SELECT true FROM outbox.holds h WHERE h.topic = n.topic AND h.due_at >= n.due_floor ORDER BY h.due_at LIMIT 1))
          ORDER BY w.key, w.id LIMIT @cap::integer) x
) held;

-- name: StuckKeys :many
-- Of each topic, the failing keys and the snoozed keys that have waited longest, up to max_keys
-- of each kind. of_kind counts that kind, among the first cap holds.
SELECT n.topic::text AS topic, k.key::text AS key, k.id::bigint AS id, k.attempts::integer AS attempts, k.last_error::text AS last_error,
       k.failed_at::timestamptz AS failed_at, k.due_at::timestamptz AS due_at, k.of_kind::bigint AS of_kind, k.holds::bigint AS holds
FROM (SELECT unnest(@topics::text[]) AS topic, unnest(@due_floors::timestamptz[]) AS due_floor) n, LATERAL (
    SELECT h.key, h.due_at, h.holds, w.id, w.attempts, w.last_error, w.failed_at, {{template "snoozed"}} AS snoozed,
           count(*) OVER (PARTITION BY {{template "snoozed"}}) AS of_kind,
           row_number() OVER (PARTITION BY {{template "snoozed"}} ORDER BY w.failed_at, w.id) AS place
    FROM (SELECT f.*, count(*) OVER () AS holds FROM (
              SELECT x.topic, x.key, x.lane, x.message_id, x.due_at FROM outbox.holds x
              WHERE x.topic = n.topic AND x.due_at >= n.due_floor ORDER BY x.due_at LIMIT @cap::integer) f) {{template "with its message"}}
) k
WHERE k.place <= @max_keys::integer
ORDER BY k.snoozed, k.failed_at, k.id;

-- name: ListStuckKeys :many
SELECT h.key::text AS key, w.id::bigint AS id, w.attempts::integer AS attempts, w.last_error::text AS last_error,
       w.failed_at::timestamptz AS failed_at, h.due_at::timestamptz AS due_at
FROM (SELECT x.topic, x.key, x.lane, x.message_id, x.due_at FROM outbox.holds x
      WHERE x.topic = @topic::text AND x.message_id > @after_id::bigint ORDER BY x.message_id) {{template "with its message"}}
ORDER BY h.message_id LIMIT @max_rows::bigint;

-- name: TopicClients :many
-- The consumers of the topics and their lease holders, with those that have died and are not yet
-- removed. The subscriber of a pattern has a row in consumers only for a topic that is failing,
-- and never consumes an exclusive one.
--
-- A session may look dead on a standby only because its heartbeats have not arrived. Doubtful
-- says that the standby has heard nothing from the primary since that session's time ran out.
WITH by_name AS (
    SELECT x.topic, x.session_id, x.last_error, x.failing_since FROM outbox.consumers x WHERE x.topic = ANY (@topics::text[])
), by_pattern AS (
    -- Of two patterns on one client, the longer wins.
    SELECT DISTINCT ON (n.topic, p.session_id) n.topic, p.session_id, p.last_error, p.failing_since
    FROM (SELECT unnest(@topics::text[]) COLLATE "C" AS topic) n
    JOIN outbox.pattern_consumers p ON n.topic LIKE p.like_pattern AND NOT n.topic LIKE ANY (p.exceptions)
    WHERE (SELECT x.exclusive FROM outbox.topics x WHERE x.name = n.topic) IS NOT TRUE
    ORDER BY n.topic, p.session_id, length(p.pattern) DESC
), consuming AS (
    SELECT coalesce(b.topic, p.topic) AS topic, coalesce(b.session_id, p.session_id) AS session_id, b.topic IS NULL AS of_pattern,
           coalesce(b.last_error, p.last_error) AS last_error, CASE WHEN b.topic IS NULL THEN p.failing_since ELSE b.failing_since END AS failing_since
    FROM by_name b FULL JOIN by_pattern p ON p.topic = b.topic AND p.session_id = b.session_id
)
SELECT coalesce(c.topic, t.name)::text AS topic, (c.topic IS NOT NULL)::boolean AS consumes, (t.name IS NOT NULL)::boolean AS holds,
       s.host, s.pid, s.started_at, s.seen_at, coalesce(c.last_error, '')::text AS last_error, c.failing_since::timestamptz AS failing_since,
       coalesce(c.of_pattern, false)::boolean AS of_pattern,
       (s.id IN (
        {{template "live"}}))::boolean AS live,
       (pg_is_in_recovery() AND (pg_last_xact_replay_timestamp() < s.expires_at) IS NOT FALSE)::boolean AS doubtful
FROM consuming c
FULL JOIN (SELECT x.name, x.holder FROM outbox.topics x WHERE x.name = ANY (@topics::text[])) t ON t.name = c.topic AND t.holder = c.session_id
JOIN outbox.sessions s ON s.id = coalesce(c.session_id, t.holder)
ORDER BY s.started_at;

-- name: TopicHistories :many
-- When the troubles of each topic began, and what they were. It is asked only of topics that may have any.
SELECT n.topic::text AS topic, p.paused_at::timestamptz AS paused_at,
       x.failing_since::timestamptz AS failing_since, x.failed_at::timestamptz AS failed_at,
       coalesce(x.last_error, '')::text AS failing_with, coalesce(x.refusing, false)::boolean AS refusing,
       coalesce(x.no_policy, false)::boolean AS no_policy,
       greatest((SELECT d.left_at FROM outbox.departures d WHERE NOT d.is_pattern AND d.name = n.topic),
                (SELECT max(d.left_at) FROM outbox.departures d WHERE d.is_pattern AND n.topic LIKE d.name))::timestamptz AS left_at,
       -- With the topic as a range, only the index by topic has this order. Otherwise the planner may read every id.
       (SELECT d.dead_at FROM outbox.dead d WHERE d.topic BETWEEN n.topic AND n.topic ORDER BY d.topic, d.id LIMIT 1)::timestamptz AS dead_since,
       coalesce((SELECT d.last_error FROM outbox.dead d WHERE d.topic BETWEEN n.topic AND n.topic
                 ORDER BY d.topic DESC, d.id DESC LIMIT 1), '')::text AS dead_with
FROM (SELECT unnest(@topics::text[]) COLLATE "C" AS topic) n
LEFT JOIN outbox.pauses p ON p.topic = n.topic
LEFT JOIN outbox.troubles x ON x.topic = n.topic;

-- name: HasHeldWork :one
-- Whether a hold that is due has a message behind it.
SELECT coalesce((
    SELECT true FROM outbox.holds h
    WHERE h.topic = @topic::text AND h.due_at BETWEEN @due_floor::timestamptz AND statement_timestamp()
      AND (SELECT true FROM outbox.waiting w WHERE w.topic = h.topic AND w.key = h.key AND w.id >= h.from_id AND w.due_at IS NULL
           ORDER BY w.id LIMIT 1)
    ORDER BY h.due_at LIMIT 1), false)::boolean;
