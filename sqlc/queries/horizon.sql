-- name: ReadSequence :one
SELECT (CASE WHEN is_called THEN last_value ELSE last_value - 1 END)::bigint AS last_id, clock_timestamp()::timestamptz AS now FROM outbox.message_ids;

-- name: ReadWriters :many
-- The open transactions that may yet commit a lower id, or an earlier due time. Each has
-- a lock on its own transaction id, and on those of its open savepoints, which are higher.
-- pg_locks shows only 32 bits of an id. The whole is the nearest one to the snapshot's.
SELECT l.virtualtransaction::text AS name, (l.pid IS NULL)::boolean AS prepared,
       coalesce(min(s.near + ((l.transactionid::text::bigint - s.near + 2147483648) & 4294967295) - 2147483648), 0)::bigint AS xid,
       coalesce(bool_or(l.relation = 'outbox.message_ids'::regclass), false)::boolean AS ids,
       coalesce(bool_or(l.relation <> 'outbox.message_ids'::regclass), false)::boolean AS dues
FROM pg_catalog.pg_locks l, (SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint AS near OFFSET 0) s
WHERE l.locktype = 'transactionid' AND l.mode = 'ExclusiveLock' AND l.granted
   OR l.locktype = 'relation' AND l.mode = 'RowExclusiveLock'
      AND l.database = (SELECT d.oid FROM pg_catalog.pg_database d WHERE d.datname = current_database())
      AND l.relation IN ('outbox.message_ids'::regclass, 'outbox.waiting'::regclass, 'outbox.holds'::regclass)
GROUP BY 1, 2 HAVING count(l.relation) > 0;

-- name: EndedWriters :many
-- Those of the transactions that have committed or rolled back. The others had
-- not ended for any earlier statement either.
SELECT x.id::bigint FROM (SELECT unnest(@xids::bigint[]) AS id) x
WHERE pg_visible_in_snapshot(x.id::text::xid8, pg_current_snapshot());

-- name: ReadEpoch :one
-- The epoch, or 0 if it is erased, with the sequence and the clock.
SELECT coalesce((SELECT e.value FROM outbox.current_epoch e), 0)::bigint AS epoch,
       (CASE WHEN is_called THEN last_value ELSE last_value - 1 END)::bigint AS last_id, clock_timestamp()::timestamptz AS now
FROM outbox.message_ids;

-- name: MaySample :one
-- Whether the statements above can run. They cannot on a standby, or for a role that may only read the tables.
SELECT (NOT pg_is_in_recovery() AND has_sequence_privilege('outbox.message_ids'::regclass, 'SELECT')
        AND has_table_privilege('outbox.current_epoch'::regclass, 'SELECT')
        AND has_table_privilege('pg_catalog.pg_locks'::regclass, 'SELECT'))::boolean;
