-- name: Columns :many
-- A table's columns, each as "name type". to_regclass is NULL for a table that does
-- not exist, which so has none. System columns have negative numbers.
SELECT (a.attname || ' ' || format_type(a.atttypid, NULL))::text
FROM pg_catalog.pg_attribute a
WHERE a.attrelid = to_regclass(@quoted_table::text) AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attname;

-- name: OldTopics :many
-- Each topic that has messages to move or a ttl to copy: the FULL JOIN keeps those
-- with only one of the two. With no messages, the range of ids is empty, 1 to 0.
--
-- A ttl that the outbox already has is newer, perhaps set since the last run, so
-- it stays. COLLATE "C" is that of the outbox's names, whatever the old table's is.
SELECT coalesce(pending.topic, ttls.topic)::text AS topic, coalesce(pending.messages, 0)::bigint AS messages,
       coalesce(pending.first_id, 1)::bigint AS first_id, coalesce(pending.last_id, 0)::bigint AS last_id,
       coalesce(ttls.expiration_nanos, 0)::bigint AS ttl_nanos
FROM (
    SELECT m.topic, count(*) AS messages, min(m.id) AS first_id, max(m.id) AS last_id
    FROM hatchet.messages m GROUP BY m.topic
) pending
FULL JOIN (
    SELECT t.topic, t.expiration_nanos FROM hatchet.topics t
    WHERE t.expiration_nanos > 0
      AND NOT EXISTS (SELECT FROM outbox.topics own WHERE own.name = t.topic COLLATE "C" AND own.ttl <> '0')
) ttls ON ttls.topic = pending.topic
ORDER BY 1;

-- name: OldTopicsWithoutTTLs :many
-- OldTopics for the old library's first version, which has no table of topics.
SELECT m.topic, count(*) AS messages, min(m.id)::bigint AS first_id, max(m.id)::bigint AS last_id, 0::bigint AS ttl_nanos
FROM hatchet.messages m
GROUP BY m.topic
ORDER BY m.topic;

-- name: CountOldMessages :one
SELECT count(*) FROM hatchet.messages;

-- name: MaxPayload :one
SELECT max_payload FROM outbox.settings;

-- name: LockOldMessages :many
-- Locks a topic's next messages, and measures them. It waits for a locked row,
-- since skipping one would break the order. Measuring reads the whole payload, so
-- it is done outside the subquery, for only the rows that the LIMIT lets through.
SELECT locked.id, octet_length(locked.payload::text)::bigint AS payload_bytes
FROM (
    SELECT m.id, m.payload FROM hatchet.messages m
    WHERE m.topic = @topic AND m.id > @after_id::bigint AND m.id <= @last_id::bigint
    ORDER BY m.id LIMIT @max_messages::bigint FOR UPDATE
) locked
ORDER BY locked.id;

-- name: TakeOldMessages :many
-- Deletes messages and returns them. RETURNING has no order, so a SELECT sorts it.
-- The text of the jsonb is what the old library gave its flushers.
WITH taken AS (
    DELETE FROM hatchet.messages m WHERE m.topic = @topic AND m.id = ANY (@ids::bigint[])
    RETURNING m.id, m.inserted_at, m.payload
)
SELECT taken.payload::text AS payload, taken.inserted_at FROM taken ORDER BY taken.id;

-- name: RestoreInsertedAt :exec
-- Gives the messages just added the times that they had in the old table. As after
-- a redrive, flushers see the original time, and the ttl runs from queued_at.
--
-- ids ascends, and times is in the same order. width_bucket finds an id's place
-- in ids by binary search, which pairs it with its time with no join to plan.
-- Imported messages have no key, so they are in lane 0, and one range of the primary
-- key holds them all. The last condition spares other producers' messages in it.
UPDATE outbox.messages m
SET queued_at = m.inserted_at, inserted_at = (@times::timestamptz[])[width_bucket(m.id, @ids::bigint[])]
WHERE m.topic = @topic AND m.lane = 0 AND m.id BETWEEN @first_id::bigint AND @last_id::bigint
  AND m.id = (@ids::bigint[])[width_bucket(m.id, @ids::bigint[])];
