-- name: FirstIDs :many
-- The lowest id in each lane of the topics that has any, whatever the floors. It skips
-- through the index, one step per lane. The sequence is read after the snapshot was taken.
WITH RECURSIVE firsts AS (
    SELECT t.topic, (-1)::smallint AS lane, 0::bigint AS id FROM (SELECT unnest(@topics::text[]) AS topic) t
    UNION ALL
    SELECT f.topic, n.lane, n.id FROM firsts f, LATERAL (
        SELECT m.lane, m.id FROM outbox.messages m WHERE m.topic = f.topic AND m.lane > f.lane ORDER BY m.lane, m.id LIMIT 1
    ) n
)
SELECT f.topic::text AS topic, f.lane::smallint AS lane, f.id::bigint AS id,
       coalesce((SELECT e.value FROM outbox.current_epoch e), 0)::bigint AS epoch,
       (SELECT s.last_value FROM outbox.message_ids s)::bigint AS last_id
FROM firsts f WHERE f.lane >= 0;

-- name: UnheldKeys :many
-- The keys with a message that waits for a hold, though the key has none, or one that starts
-- at a later message. It skips through the index, one step per key.
WITH RECURSIVE firsts AS (
    SELECT t.topic, n.key, n.lane, n.id FROM (SELECT unnest(@topics::text[]) AS topic) t, LATERAL (
        SELECT w.key, w.lane, w.id FROM outbox.waiting w WHERE w.topic = t.topic AND w.due_at IS NULL ORDER BY w.key, w.id LIMIT 1
    ) n
    UNION ALL
    SELECT f.topic, n.key, n.lane, n.id FROM firsts f, LATERAL (
        SELECT w.key, w.lane, w.id FROM outbox.waiting w
        WHERE w.topic = f.topic AND w.key > f.key AND w.due_at IS NULL ORDER BY w.key, w.id LIMIT 1
    ) n
)
SELECT f.topic::text AS topic, f.key::text AS key, f.lane::smallint AS lane, f.id::bigint AS id FROM firsts f
WHERE coalesce((SELECT h.from_id > f.id FROM outbox.holds h WHERE h.topic = f.topic AND h.key = f.key), true)
LIMIT @max_rows::integer;

-- name: RestoreHold :execrows
-- Gives such a key a hold that is due, or has its hold start earlier. Like any making of a hold,
-- that takes the lock of its slot. A hold that turns out needless is removed by the next claim.
INSERT INTO outbox.holds AS h (topic, key, lane, from_id, message_id, due_at)
SELECT @topic::text, @key::text, @lane::smallint, @from_id::bigint, 0, clock_timestamp()
WHERE pg_try_advisory_xact_lock(@slot_lock::bigint)
ON CONFLICT (topic, key) DO UPDATE SET from_id = least(h.from_id, excluded.from_id);
