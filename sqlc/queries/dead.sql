-- name: Now :one
SELECT clock_timestamp()::timestamptz;

-- name: RedriveDead :many
-- The messages get new ids, in their old order. Their old ids may lie below a
-- floor, where no claim would look.
WITH revived AS (
    DELETE FROM outbox.dead d WHERE d.id = ANY (@ids::bigint[]) RETURNING d.*
), added AS (
    INSERT INTO outbox.messages (inserted_at, queued_at, event_id, lane, topic, key, headers, payload)
    SELECT r.inserted_at, clock_timestamp(), r.event_id, r.lane, r.topic, r.key, r.headers, r.payload FROM revived r ORDER BY r.id
)
SELECT r.topic, count(*) AS redriven FROM revived r GROUP BY r.topic ORDER BY r.topic;

-- name: DeleteDead :execrows
DELETE FROM outbox.dead WHERE id = ANY (@ids::bigint[]);

-- name: CountDead :one
SELECT count(*) FROM outbox.dead d
WHERE (@topic::text = '' OR d.topic = @topic::text) AND d.dead_at >= @since::timestamptz AND d.dead_at < @before::timestamptz;

-- name: CountArchived :one
SELECT count(*) FROM outbox.archive a
WHERE a.topic = @topic::text AND a.delivered_at >= @since::timestamptz AND a.delivered_at < @before::timestamptz;

-- name: Replay :execrows
-- Copies archived messages back, in the order of delivery. They are locked meanwhile,
-- so that an erasure of one waits for its copy, and then finds that too.
INSERT INTO outbox.messages (inserted_at, queued_at, event_id, lane, topic, key, headers, payload)
SELECT a.inserted_at, clock_timestamp(), a.event_id, a.lane, a.topic, a.key, a.headers, a.payload
FROM (SELECT unnest(@delivered_ats::timestamptz[]) AS delivered_at, unnest(@ids::bigint[]) AS id) wanted, LATERAL (
    SELECT * FROM outbox.archive x WHERE x.topic = @topic::text AND x.delivered_at = wanted.delivered_at AND x.id = wanted.id FOR KEY SHARE) a
ORDER BY wanted.delivered_at, wanted.id;
