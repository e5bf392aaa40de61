-- Code generated from ../templates/census.sql by make generate. DO NOT EDIT.



-- name: ReadyHeads :many
-- The first ready message in each lane of the topics. A floor covers span lanes, so each topic
-- has 36 / span of them in floors. Only the first deep of the named topics are followed past
-- their first lane that has a message, and the others only with other_deep.
WITH RECURSIVE named AS (
    SELECT unnest(@topics::text[]) COLLATE "C" AS topic, generate_series(1, cardinality(@topics::text[])) AS n, @deep::integer AS deep
), gaps AS (
    SELECT n.topic, coalesce(lead(n.topic) OVER (ORDER BY n.topic), @upto::text) AS upto FROM named n WHERE @listing::boolean
), others AS (
    SELECT g.topic, g.upto, NULL::smallint AS lane, NULL::bigint AS id, NULL::timestamptz AS since FROM gaps g
    UNION ALL
    SELECT n.topic, p.upto, n.lane, n.id, n.since FROM others p, LATERAL (
        (SELECT x.topic, x.lane, x.id, coalesce(x.queued_at, x.inserted_at) AS since FROM outbox.messages x WHERE x.id >= @other_floor::bigint AND x.topic > p.topic
           AND p.upto <> '' AND x.topic < p.upto ORDER BY x.topic, x.lane, x.id LIMIT 1)
        UNION ALL
        (SELECT x.topic, x.lane, x.id, coalesce(x.queued_at, x.inserted_at) AS since FROM outbox.messages x WHERE x.id >= @other_floor::bigint AND x.topic > p.topic
           AND p.upto = '' ORDER BY x.topic, x.lane, x.id LIMIT 1)
    ) n
), heads AS (
    SELECT t.topic, (l.lane - 1)::smallint AS lane, NULL::bigint AS id, NULL::timestamptz AS since,
           l.lane + l.span - 1 AS last_lane, t.n <= t.deep AS deep,
           (@floors::bigint[])[((t.n - 1) * 36 + l.lane) / l.span + 1] AS floor_id
    FROM named t, (SELECT generate_series(0, 35, @span::integer) AS lane, @span::integer AS span) l
    UNION ALL
    SELECT o.topic, o.lane, o.id, o.since, 35, @other_deep::boolean, @other_floor::bigint FROM others o WHERE o.id IS NOT NULL
    UNION ALL
    SELECT h.topic, n.lane, n.id, n.since, h.last_lane, h.deep, h.floor_id FROM heads h, LATERAL (
        SELECT m.lane, m.id, coalesce(m.queued_at, m.inserted_at) AS since FROM outbox.messages m
        WHERE m.topic = h.topic AND m.lane >= h.lane + 1 AND m.lane <= h.last_lane AND m.id >= h.floor_id
        ORDER BY m.lane, m.id LIMIT 1
    ) n WHERE h.lane < h.last_lane AND (h.deep OR h.id IS NULL)
)
SELECT h.topic::text AS topic, h.lane::smallint AS lane, h.id::bigint AS id, h.deep::boolean AS deep,
       h.since::timestamptz AS since, clock_timestamp()::timestamptz AS now,
       coalesce(t.paused, false)::boolean AS paused, coalesce(t.exclusive, false)::boolean AS exclusive
FROM heads h LEFT JOIN LATERAL (SELECT y.paused, y.exclusive FROM outbox.topics y WHERE y.name = h.topic OFFSET 0) t ON true
WHERE h.id IS NOT NULL;

-- name: WaitingHeads :many
-- The topics that have waiting messages or holds: the earliest due time of each kind, and whether
-- any message waits for a hold. Those have no floor, so they are looked for only if there is a
-- hold, or held says that there may be some without. The first hold usually leads straight to one.
WITH RECURSIVE named AS (
    SELECT unnest(@topics::text[]) COLLATE "C" AS topic, unnest(@floors::timestamptz[]) AS floor_at, unnest(@held::boolean[]) AS held
), gaps AS (
    SELECT n.topic, coalesce(lead(n.topic) OVER (ORDER BY n.topic), @upto::text) AS upto FROM named n WHERE @listing::boolean
), timed AS (
    SELECT g.topic, g.upto, false AS found FROM gaps g
    UNION ALL
    SELECT n.topic, p.upto, true FROM timed p, LATERAL (
        (SELECT x.topic FROM outbox.waiting x WHERE x.due_at >= @other_floor::timestamptz AND x.topic > p.topic
           AND p.upto <> '' AND x.topic < p.upto ORDER BY x.topic, x.lane, x.due_at LIMIT 1)
        UNION ALL
        (SELECT x.topic FROM outbox.waiting x WHERE x.due_at >= @other_floor::timestamptz AND x.topic > p.topic
           AND p.upto = '' ORDER BY x.topic, x.lane, x.due_at LIMIT 1)
    ) n
), blocked AS (
    SELECT g.topic, g.upto, false AS found FROM gaps g
    UNION ALL
    SELECT n.topic, p.upto, true FROM blocked p, LATERAL (
        (SELECT x.topic FROM outbox.holds x WHERE x.due_at >= @other_floor::timestamptz AND x.topic > p.topic
           AND p.upto <> '' AND x.topic < p.upto ORDER BY x.topic, x.due_at LIMIT 1)
        UNION ALL
        (SELECT x.topic FROM outbox.holds x WHERE x.due_at >= @other_floor::timestamptz AND x.topic > p.topic
           AND p.upto = '' ORDER BY x.topic, x.due_at LIMIT 1)
    ) n
), parked AS (
    SELECT g.topic, g.upto, false AS found FROM gaps g
    UNION ALL
    SELECT n.topic, p.upto, true FROM parked p, LATERAL (
        (SELECT x.topic FROM outbox.waiting x WHERE x.due_at IS NULL AND @other_held::boolean AND x.topic > p.topic
           AND p.upto <> '' AND x.topic < p.upto ORDER BY x.topic, x.key, x.id LIMIT 1)
        UNION ALL
        (SELECT x.topic FROM outbox.waiting x WHERE x.due_at IS NULL AND @other_held::boolean AND x.topic > p.topic
           AND p.upto = '' ORDER BY x.topic, x.key, x.id LIMIT 1)
    ) n
), asked AS (
    SELECT n.topic, n.floor_at, n.held FROM named n
    UNION ALL
    SELECT o.topic, @other_floor::timestamptz, @other_held::boolean
    FROM (SELECT a.topic FROM timed a WHERE a.found UNION SELECT b.topic FROM blocked b WHERE b.found
          UNION SELECT c.topic FROM parked c WHERE c.found) o
), heads AS MATERIALIZED (
    SELECT a.topic, h.due_at AS hold_due,
           (SELECT min((SELECT w.due_at FROM outbox.waiting w
                        WHERE w.topic = a.topic AND w.lane = p.lane AND w.due_at >= a.floor_at ORDER BY w.due_at LIMIT 1))
            FROM (SELECT generate_series(0, 3) AS lane) p) AS timer_due,
           CASE WHEN a.held OR h.key IS NOT NULL THEN coalesce(
               (SELECT true FROM outbox.waiting w
                WHERE w.topic = a.topic AND w.key = h.key AND w.id >= h.from_id AND w.due_at IS NULL ORDER BY w.id LIMIT 1),
               (SELECT true FROM outbox.waiting w WHERE w.topic = a.topic AND w.due_at IS NULL ORDER BY w.key, w.id LIMIT 1))
           END AS held
    FROM asked a LEFT JOIN LATERAL (
        SELECT x.key, x.from_id, x.due_at FROM outbox.holds x WHERE x.topic = a.topic AND x.due_at >= a.floor_at ORDER BY x.due_at LIMIT 1
    ) h ON true
)
SELECT h.topic::text AS topic, h.timer_due::timestamptz AS timer_due, h.hold_due::timestamptz AS hold_due,
       coalesce(h.held, false)::boolean AS held, clock_timestamp()::timestamptz AS now,
       coalesce(t.paused, false)::boolean AS paused, coalesce(t.exclusive, false)::boolean AS exclusive
FROM heads h LEFT JOIN LATERAL (SELECT y.paused, y.exclusive FROM outbox.topics y WHERE y.name = h.topic OFFSET 0) t ON true
WHERE h.timer_due IS NOT NULL OR h.hold_due IS NOT NULL OR h.held;
