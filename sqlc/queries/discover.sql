-- name: Discover :many
-- For a pattern: the topics in a range of names that have work before long, and when.
-- A ready message is due now, and is looked for only if ready is true. An empty upto
-- leaves the range open. Each table is read by skipping through an index, one step per
-- topic, so a topic with no message costs nothing.
WITH RECURSIVE filled AS (
    SELECT n.topic FROM (
        SELECT m.topic FROM outbox.messages m
        WHERE @ready::boolean AND m.topic >= @from_name::text AND (@upto::text = '' OR m.topic < @upto::text)
        ORDER BY m.topic LIMIT 1) n
    UNION ALL
    SELECT n.topic FROM filled p, LATERAL (
        SELECT m.topic FROM outbox.messages m WHERE m.topic > p.topic AND (@upto::text = '' OR m.topic < @upto::text)
        ORDER BY m.topic LIMIT 1) n
), timed AS (
    -- This one takes a step for each priority too.
    SELECT (sqlc.arg(from_name)::text COLLATE "C")::text AS topic, (-1)::smallint AS lane, NULL::timestamptz AS due_at
    UNION ALL
    SELECT n.topic, n.lane, n.due_at FROM timed t, LATERAL (
        SELECT w.topic, w.lane, w.due_at FROM outbox.waiting w
        WHERE w.due_at IS NOT NULL AND (w.topic, w.lane) > (t.topic, t.lane) AND (@upto::text = '' OR w.topic < @upto::text)
        ORDER BY w.topic, w.lane, w.due_at LIMIT 1) n
), held AS (
    SELECT n.topic, n.due_at FROM (
        SELECT h.topic, h.due_at FROM outbox.holds h
        WHERE h.due_at IS NOT NULL AND h.topic >= @from_name::text AND (@upto::text = '' OR h.topic < @upto::text)
        ORDER BY h.topic, h.due_at LIMIT 1) n
    UNION ALL
    SELECT n.topic, n.due_at FROM held p, LATERAL (
        SELECT h.topic, h.due_at FROM outbox.holds h
        WHERE h.due_at IS NOT NULL AND h.topic > p.topic AND (@upto::text = '' OR h.topic < @upto::text)
        ORDER BY h.topic, h.due_at LIMIT 1) n
), found AS (
    SELECT f.topic, true AS ready, statement_timestamp() AS due_at FROM filled f
    UNION ALL SELECT t.topic, false, t.due_at FROM timed t
    UNION ALL SELECT h.topic, false, h.due_at FROM held h
)
SELECT f.topic::text AS topic, f.ready::boolean AS ready, (f.due_at - clock_timestamp())::interval AS due_in,
       coalesce(t.exclusive, false)::boolean AS exclusive
FROM found f LEFT JOIN LATERAL (SELECT y.paused, y.exclusive FROM outbox.topics y WHERE y.name = f.topic OFFSET 0) t ON true
WHERE f.due_at <= statement_timestamp() + @within::interval AND t.paused IS NOT TRUE;
