-- name: EraseMessages :many
-- Deletes the messages, in whichever table each is by now. delivered_at is NULL for one that was not
-- archived when it was found. It skips what is locked or has a detached call, so it waits for nothing
-- and cannot deadlock. It returns the messages that it saw, by their place in the arrays.
WITH wanted AS (
    SELECT generate_series(1, cardinality(@ids::bigint[])) AS place, unnest(@topics::text[]) AS topic, unnest(@lanes::smallint[]) AS lane,
           unnest(@ids::bigint[]) AS id, unnest(@delivered_ats::timestamptz[]) AS delivered_at
), seen AS MATERIALIZED (
    SELECT w.place, w.id, r.source, r.tid FROM wanted w, LATERAL (
        SELECT 'messages' AS source, x.ctid AS tid FROM outbox.messages x
        WHERE w.delivered_at IS NULL AND x.topic = w.topic AND x.lane = w.lane AND x.id = w.id
        -- For the BETWEEN, see useIndexes in internal/dbwrap.
        UNION ALL (SELECT 'waiting', x.ctid FROM outbox.waiting x
                   WHERE w.delivered_at IS NULL AND x.topic = w.topic AND x.lane = w.lane AND x.id BETWEEN w.id AND w.id ORDER BY x.id LIMIT 1)
        UNION ALL SELECT 'dead', x.ctid FROM outbox.dead x WHERE w.delivered_at IS NULL AND x.id = w.id
        UNION ALL SELECT 'archive', x.ctid FROM outbox.archive x WHERE x.topic = w.topic AND x.delivered_at = w.delivered_at AND x.id = w.id
        LIMIT 1) r
), ready AS (
    DELETE FROM outbox.messages m WHERE m.ctid = ANY (ARRAY(
        SELECT x.ctid FROM outbox.messages x WHERE x.ctid = ANY (ARRAY(SELECT s.tid FROM seen s WHERE s.source = 'messages'))
        FOR UPDATE SKIP LOCKED))
    RETURNING m.id
), later AS (
    DELETE FROM outbox.waiting w WHERE w.ctid = ANY (ARRAY(
        SELECT x.ctid FROM outbox.waiting x WHERE x.ctid = ANY (ARRAY(
            SELECT s.tid FROM seen s WHERE s.source = 'waiting' AND (SELECT true FROM outbox.running_calls c WHERE c.id = s.id) IS NULL))
        FOR UPDATE SKIP LOCKED))
    RETURNING w.id
), given_up AS (
    DELETE FROM outbox.dead d WHERE d.ctid = ANY (ARRAY(
        SELECT x.ctid FROM outbox.dead x WHERE x.ctid = ANY (ARRAY(SELECT s.tid FROM seen s WHERE s.source = 'dead'))
        FOR UPDATE SKIP LOCKED))
    RETURNING d.id
), delivered AS (
    DELETE FROM outbox.archive a WHERE a.ctid = ANY (ARRAY(
        SELECT x.ctid FROM outbox.archive x WHERE x.ctid = ANY (ARRAY(SELECT s.tid FROM seen s WHERE s.source = 'archive'))
        FOR UPDATE SKIP LOCKED))
    RETURNING a.id
), gone AS (
    SELECT id FROM ready UNION ALL SELECT id FROM later UNION ALL SELECT id FROM given_up UNION ALL SELECT id FROM delivered
), abandoned AS (
    -- A call that never ended has left its row, which has the key in it.
    DELETE FROM outbox.calls c WHERE c.id = ANY (ARRAY(
        SELECT x.id FROM outbox.calls x WHERE x.id = ANY (ARRAY(SELECT g.id FROM gone g)) FOR UPDATE SKIP LOCKED))
)
SELECT s.place::integer AS place, (s.id IN (SELECT g.id FROM gone g))::boolean AS erased, (s.source = 'waiting')::boolean AS waited FROM seen s;

-- name: DropEmptyHolds :exec
-- Removes those of the keys' holds that have nothing behind them. The caller has locked
-- their slot in an earlier statement, so no claim is parking a message that this cannot see.
DELETE FROM outbox.holds h WHERE h.ctid = ANY (ARRAY(
    SELECT r.tid FROM (SELECT unnest(@keys::text[]) AS key) k, LATERAL (
        SELECT x.ctid AS tid FROM outbox.holds x
        WHERE x.topic = @topic::text AND x.key = k.key
          AND (SELECT true FROM outbox.waiting w WHERE w.topic = x.topic AND w.key = x.key AND w.due_at IS NULL ORDER BY w.id LIMIT 1) IS NULL
        FOR UPDATE SKIP LOCKED) r));

-- name: EraseTopicErrors :exec
-- A failing topic's last error may quote an erased message. Its next failure stores a new one.
UPDATE outbox.troubles t SET last_error = '(erased)' WHERE t.topic = ANY (ARRAY(
    SELECT x.topic FROM outbox.troubles x WHERE x.topic = ANY (@topics::text[]) AND x.last_error <> '' FOR UPDATE SKIP LOCKED));

-- name: ScanDedupKeys :one
-- Reads a page of dedup keys, from the given one on, and counts or erases those that match. One
-- that an open transaction is adding again is skipped, and counted as locked. next_topic is empty after the last page.
WITH page AS MATERIALIZED (
    SELECT d.ctid AS tid, d.topic, d.key FROM outbox.dedup d
    WHERE (d.topic, d.key) >= (@from_topic::text, @from_key::text) AND (@topic::text = '' OR d.topic <= @topic::text)
    ORDER BY d.topic, d.key LIMIT sqlc.arg(page_rows)::integer + 1
), next AS (
    SELECT p.topic, p.key FROM page p OFFSET @page_rows::integer
), matched AS (
    SELECT p.tid FROM (SELECT * FROM page LIMIT @page_rows::integer) p
    WHERE CASE WHEN @exact::boolean THEN p.key = @prefix::text ELSE starts_with(p.key, @prefix::text) END
), erased AS (
    DELETE FROM outbox.dedup d WHERE d.ctid = ANY (ARRAY(
        SELECT x.ctid FROM outbox.dedup x WHERE @erase::boolean AND x.ctid = ANY (ARRAY(SELECT m.tid FROM matched m)) FOR UPDATE SKIP LOCKED))
    RETURNING 1
)
SELECT (CASE WHEN @erase::boolean THEN (SELECT count(*) FROM erased) ELSE (SELECT count(*) FROM matched) END)::bigint AS taken,
       (@erase::boolean AND (SELECT count(*) FROM erased) < (SELECT count(*) FROM matched))::boolean AS locked,
       coalesce((SELECT n.topic FROM next n), '')::text AS next_topic, coalesce((SELECT n.key FROM next n), '')::text AS next_key;
