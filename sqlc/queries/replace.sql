-- name: Cancel :one
-- What the SQL function cancel_message does, for a role that may use the tables but not that function.
SELECT outbox.move_replace_key(@topic::text, @replace_key::text, NULL, NULL)::boolean AS found;

-- name: MoveReplaceKeys :exec
-- Gives stored messages their replace keys, in the order that AddReplacing locks them in.
SELECT count(*) FROM (
    SELECT outbox.move_replace_key(u.topic, u.replace_key, u.lane, u.id)
    FROM (SELECT unnest(@topics::text[]) AS topic, unnest(@replace_keys::text[]) AS replace_key,
                 unnest(@lanes::smallint[]) AS lane, unnest(@ids::bigint[]) AS id) u
    ORDER BY u.topic COLLATE "C", u.replace_key COLLATE "C", u.id
) moved;

-- name: ReplaceKeyBlocks :one
-- The size of the table replace_keys, in blocks.
SELECT (pg_relation_size('outbox.replace_keys') / current_setting('block_size')::bigint)::bigint;

-- name: SweepReplaceKeys :execrows
-- Removes, from a range of the table's blocks, the keys that have no waiting message. One that is being
-- flushed still shows as waiting. If a producer has moved a key since the snapshot, the row that gets
-- locked is its new one. The DELETE cannot see that ctid, so the key stays.
-- The function move_replace_key explains the advisory lock, and the range of one id.
DELETE FROM outbox.replace_keys d WHERE d.ctid = ANY (ARRAY(
    SELECT r.ctid FROM outbox.replace_keys r
    WHERE r.ctid >= format('(%s,0)', @from_block::bigint)::tid AND r.ctid < format('(%s,0)', @to_block::bigint)::tid
      AND CASE WHEN EXISTS (
                   SELECT FROM (SELECT unnest(r.messages) AS ref) m
                   WHERE (SELECT w.inserted_at FROM outbox.waiting w
                          WHERE w.topic = r.topic AND w.lane = (m.ref).lane AND w.id BETWEEN (m.ref).id AND (m.ref).id
                          ORDER BY w.id) = (m.ref).inserted_at)
               THEN false
               ELSE pg_try_advisory_xact_lock(r.tableoid::integer, hashtext(r.key) & 63) END
    FOR UPDATE SKIP LOCKED));
