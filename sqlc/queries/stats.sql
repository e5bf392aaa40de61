-- name: OtherTopics :many
-- The topics that something is known of, whether or not they have a message pending. Filled
-- says that one has dead letters. Those are found by skipping through their index, one step per topic.
WITH RECURSIVE failed AS (
    SELECT (SELECT min(d.topic) FROM outbox.dead d) AS topic
    UNION ALL SELECT (SELECT min(d.topic) FROM outbox.dead d WHERE d.topic > r.topic) FROM failed r WHERE r.topic IS NOT NULL
), known AS (
    SELECT topic, true AS filled FROM failed
    UNION ALL SELECT t.name, false FROM outbox.topics t
    UNION ALL SELECT c.topic, false FROM outbox.consumers c WHERE c.session_id IN (SELECT s.id FROM outbox.live_sessions s)
)
SELECT k.topic::text AS topic, bool_or(k.filled)::boolean AS filled FROM known k WHERE k.topic IS NOT NULL GROUP BY k.topic;

-- name: TopicCounts :many
-- Each count stops after cap rows. Due messages are read first, so a mass of
-- delayed ones cannot hide them. The floors are a census.Floors.
SELECT n.topic::text AS topic,
       coalesce(t.paused, false)::boolean AS paused, coalesce(t.exclusive, false)::boolean AS exclusive,
       coalesce(t.expired, 0)::bigint AS expired,
       greatest(coalesce(nullif(t.ttl, interval '0'), nullif(@default_ttl::interval, interval '0'),
                         (SELECT min(s.default_ttl) FROM outbox.live_sessions s WHERE s.maintains AND s.default_ttl > interval '0')),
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
       timed.oldest_due::timestamptz AS oldest_due,
       held.behind::bigint AS held_back, held.retrying::bigint AS held_retrying,
       statement_timestamp()::timestamptz AS now
FROM (SELECT unnest(@topics::text[]) AS topic, generate_series(1, cardinality(@topics::text[])) AS place,
             unnest(@due_floors::timestamptz[]) AS due_floor, unnest(@held::boolean[]) AS held) n
LEFT JOIN outbox.topics t ON t.name = n.topic,
LATERAL (
    SELECT count(*) FILTER (WHERE NOT x.failed AND x.due_at <= statement_timestamp()) AS due,
           count(*) FILTER (WHERE NOT x.failed AND x.due_at > statement_timestamp()) AS delayed,
           count(*) FILTER (WHERE x.failed) AS retrying,
           min(x.due_at) FILTER (WHERE NOT x.failed AND x.due_at <= statement_timestamp()) AS oldest_due
    FROM (SELECT y.due_at, y.failed FROM (SELECT generate_series(0, 3) AS lane) l, LATERAL (
              SELECT w.due_at, w.last_error <> '' AS failed FROM outbox.waiting w
              WHERE w.topic = n.topic AND w.lane = l.lane AND w.due_at >= n.due_floor ORDER BY w.due_at LIMIT @cap::integer) y
          LIMIT @cap::integer) x
) timed,
LATERAL (
    SELECT count(*) FILTER (WHERE NOT x.failed) AS behind, count(*) FILTER (WHERE x.failed) AS retrying
    FROM (SELECT w.last_error <> '' AS failed FROM outbox.waiting w
          WHERE w.topic = n.topic AND w.due_at IS NULL
            AND (n.held OR (SELECT true FROM outbox.holds h WHERE h.topic = n.topic AND h.due_at >= n.due_floor ORDER BY h.due_at LIMIT 1))
          ORDER BY w.key, w.id LIMIT @cap::integer) x
) held;

-- name: StuckKeys :many
SELECT n.topic::text AS topic, k.key::text AS key, k.id::bigint AS id, k.attempts::integer AS attempts, k.last_error::text AS last_error,
       k.failed_at::timestamptz AS failed_at, k.due_at::timestamptz AS due_at
FROM (SELECT unnest(@topics::text[]) AS topic, unnest(@due_floors::timestamptz[]) AS due_floor) n, LATERAL (
    SELECT h.key, h.due_at, w.id, w.attempts, w.last_error, w.failed_at
    FROM (SELECT * FROM outbox.holds x WHERE x.topic = n.topic AND x.due_at >= n.due_floor ORDER BY x.due_at LIMIT @cap::integer) h, LATERAL (
        SELECT y.id, y.attempts, y.last_error, y.failed_at FROM outbox.waiting y
        WHERE y.topic = h.topic AND y.lane = h.lane AND y.id = h.message_id LIMIT 1) w
    WHERE w.last_error <> ''
    ORDER BY w.failed_at, w.id LIMIT @max_keys::integer
) k
ORDER BY k.failed_at, k.id;

-- name: TopicClients :many
-- The live consumers of the topics, and their lease holders. The subscriber of a pattern
-- has a row in consumers only for a topic that is failing, and never consumes an exclusive one.
WITH by_name AS (
    SELECT x.topic, x.session_id, x.last_error, x.failing_since FROM outbox.consumers x WHERE x.topic = ANY (@topics::text[])
), by_pattern AS (
    SELECT n.topic, p.session_id
    FROM (SELECT unnest(@topics::text[]) COLLATE "C" AS topic) n JOIN outbox.pattern_consumers p ON n.topic LIKE p.like_pattern
    WHERE (SELECT x.exclusive FROM outbox.topics x WHERE x.name = n.topic) IS NOT TRUE
    EXCEPT SELECT b.topic, b.session_id FROM by_name b
), consuming AS (
    SELECT b.topic, b.session_id, b.last_error, b.failing_since FROM by_name b
    UNION ALL SELECT p.topic, p.session_id, '', NULL FROM by_pattern p
)
SELECT coalesce(c.topic, t.name)::text AS topic, (c.topic IS NOT NULL)::boolean AS consumes, (t.name IS NOT NULL)::boolean AS holds,
       s.host, s.pid, s.started_at, s.seen_at, coalesce(c.last_error, '')::text AS last_error, c.failing_since::timestamptz AS failing_since
FROM consuming c
FULL JOIN (SELECT x.name, x.holder FROM outbox.topics x WHERE x.name = ANY (@topics::text[])) t ON t.name = c.topic AND t.holder = c.session_id
JOIN outbox.live_sessions s ON s.id = coalesce(c.session_id, t.holder)
ORDER BY s.started_at;

-- name: HasHeldWork :one
-- Whether a hold that is due has a message behind it.
SELECT coalesce((
    SELECT true FROM outbox.holds h
    WHERE h.topic = @topic::text AND h.due_at BETWEEN @due_floor::timestamptz AND statement_timestamp()
      AND (SELECT true FROM outbox.waiting w WHERE w.topic = h.topic AND w.key = h.key AND w.id >= h.from_id AND w.due_at IS NULL
           ORDER BY w.id LIMIT 1)
    ORDER BY h.due_at LIMIT 1), false)::boolean;
