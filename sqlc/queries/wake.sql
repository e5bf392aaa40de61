-- name: Notify :one
-- Returns false if the queue has no room. See the SQL function wake.
SELECT (CASE WHEN pg_notification_queue_usage() < 0.5
             THEN (SELECT count(pg_notify(@channel::text, n.note)::text) > 0 FROM unnest(@notes::text[]) AS n (note))
             ELSE false END)::boolean AS sent;

-- name: Wake :one
-- The wake-up that an add would carry, as a statement of its own. See AddOne.
SELECT outbox.wake(@channel::text, @note::text, @wake_lock::bigint)::bigint AS follow_up;

-- name: CurrentTransaction :one
SELECT pg_current_xact_id()::text::bigint;

-- name: FollowUp :one
-- Notifies once per note whose transaction has committed, and returns the
-- transactions still open. An id from before a failover may lie in the future,
-- which pg_xact_status refuses; it counts as open until it is given up.
-- An empty note only asks about its transaction. sent is -1 if the queue has no room.
WITH pending AS (
    SELECT unnest(@xids::bigint[]) AS xid, unnest(@notes::text[]) AS note
), checked AS MATERIALIZED (
    SELECT p.xid, p.note,
           CASE WHEN p.xid::text::xid8 < pg_snapshot_xmax(pg_current_snapshot())
                THEN pg_xact_status(p.xid::text::xid8) ELSE 'in progress' END AS status
    FROM pending p
)
SELECT ARRAY(SELECT c.xid FROM checked c WHERE c.status = 'in progress')::bigint[] AS open,
       (CASE WHEN pg_notification_queue_usage() >= 0.5 THEN -1
             ELSE (SELECT count(pg_notify(@channel::text, n.note)::text)
                   FROM (SELECT DISTINCT c.note FROM checked c WHERE c.status = 'committed' AND c.note <> '') n) END)::bigint AS sent;

-- name: Ping :one
SELECT current_setting('transaction_read_only')::boolean AS read_only;

-- name: OpenTransactions :one
-- The server's open transactions, as far as they began to write before the latest one to commit did.
SELECT ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())::text::bigint)::bigint[] AS xids;

-- name: CommitsAreQueueing :one
-- Whether a transaction that has run NOTIFY is waiting to commit. They take turns at a lock on "database 0".
SELECT EXISTS (
    SELECT 1 FROM pg_catalog.pg_locks l
    WHERE l.locktype = 'object' AND l.classid = 'pg_catalog.pg_database'::regclass AND l.objid = 0 AND NOT l.granted
) AS queueing;

-- name: Hush :many
-- Takes the locks that keep the SQL function add_message from notifying, for this second and the next.
-- It returns those that it got, and sends their topics' notes. add_message works out the key in the same way.
WITH wanted AS MATERIALIZED (
    SELECT t.topic, t.note, hashtextextended((@channel::text || ' ' || t.topic) COLLATE "C", floor(date_part('epoch', statement_timestamp()))::bigint + s.ahead) AS key
    FROM (SELECT unnest(@topics::text[]) AS topic, unnest(@notes::text[]) AS note) t, generate_series(0, 1) AS s (ahead)
    WHERE pg_notification_queue_usage() < 0.5
)
SELECT w.topic::text AS topic, w.key::bigint AS key, pg_notify(@channel::text, w.note)::text AS sent
FROM wanted w WHERE pg_try_advisory_lock(w.key);

-- name: Unhush :exec
SELECT pg_advisory_unlock(unnest(@keys::bigint[]));
