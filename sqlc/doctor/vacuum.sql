-- name: OldTransactions :many
-- The ten oldest transactions of clients that hold back vacuum. One that has only
-- a snapshot (backend_xmin) does so in its own database. One that has written
-- (backend_xid) does so everywhere, through the snapshots that others take. A
-- running VACUUM has a snapshot too, but other vacuums ignore it.
--
-- A transaction that has taken a message id holds a RowExclusiveLock on the
-- sequence until it ends, and until then consumers cannot stop looking at the
-- ids after it. MATERIALIZED reads pg_locks once, and not once for each row.
WITH id_holders AS MATERIALIZED (
    SELECT l.pid
    FROM pg_catalog.pg_locks l
    JOIN pg_catalog.pg_class c ON c.oid = l.relation
    JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_catalog.pg_database d ON d.oid = l.database
    WHERE n.nspname = @schema_name::name AND c.relname = 'message_ids' AND l.mode = 'RowExclusiveLock'
      AND d.datname = current_database()
)
SELECT a.pid::integer AS pid, coalesce(a.usename, '')::text AS role, a.application_name::text AS application,
       coalesce(a.state, 'active')::text AS state,
       extract(epoch FROM now() - a.xact_start)::float8 AS age_seconds,
       EXISTS (SELECT FROM id_holders h WHERE h.pid = a.pid) AS holds_ids
FROM pg_catalog.pg_stat_activity a
WHERE a.xact_start < now() - make_interval(secs => @max_age_seconds::float8)
  AND a.backend_type = 'client backend' AND a.pid <> pg_backend_pid()
  AND a.pid NOT IN (SELECT v.pid FROM pg_catalog.pg_stat_progress_vacuum v)
  AND (a.backend_xid IS NOT NULL OR a.backend_xmin IS NOT NULL AND a.datname = current_database())
ORDER BY a.xact_start, a.pid
LIMIT 10;

-- name: CountHiddenTransactions :one
-- The transactions that hold back vacuum, as in OldTransactions, but whose age
-- this role may not see. Another role's session shows its user and transaction
-- ids, while its backend_type and start are NULL.
SELECT count(*)
FROM pg_catalog.pg_stat_activity a
WHERE a.backend_type IS NULL AND a.usename IS NOT NULL AND a.pid <> pg_backend_pid()
  AND (a.backend_xid IS NOT NULL OR a.backend_xmin IS NOT NULL AND a.datname = current_database());

-- name: OldPreparedTransactions :many
-- The ten oldest prepared transactions. id_holders is as in OldTransactions, but
-- a prepared transaction's locks have no pid. It does hold a lock on its own
-- transaction id, and all its locks share that one's virtualtransaction.
WITH id_holders AS MATERIALIZED (
    SELECT l.virtualtransaction
    FROM pg_catalog.pg_locks l
    JOIN pg_catalog.pg_class c ON c.oid = l.relation
    JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_catalog.pg_database d ON d.oid = l.database
    WHERE n.nspname = @schema_name::name AND c.relname = 'message_ids' AND l.mode = 'RowExclusiveLock'
      AND d.datname = current_database() AND l.pid IS NULL
)
SELECT quote_literal(p.gid)::text AS quoted_gid, p.database::text AS database,
       extract(epoch FROM now() - p.prepared)::float8 AS age_seconds,
       EXISTS (
           SELECT FROM pg_catalog.pg_locks own JOIN id_holders h ON h.virtualtransaction = own.virtualtransaction
           WHERE own.transactionid = p.transaction AND own.pid IS NULL
       ) AS holds_ids
FROM pg_catalog.pg_prepared_xacts p
WHERE p.prepared < now() - make_interval(secs => @max_age_seconds::float8)
ORDER BY p.prepared, p.gid
LIMIT 10;

-- name: LaggingSlots :many
-- A replication slot's xmin keeps the old rows of every table, and its
-- catalog_xmin those of the system catalogs. age() counts the transactions since.
-- A slot that is not in use can only fall further behind, so its limit is -1: it
-- is listed at any lag. A slot that keeps no rows has a NULL lag, and is left out.
SELECT s.slot_name::text AS name, s.active::boolean AS active, (s.xmin IS NOT NULL)::boolean AS holds_rows,
       greatest(age(s.xmin), age(s.catalog_xmin))::bigint AS lag
FROM pg_catalog.pg_replication_slots s
WHERE greatest(age(s.xmin), age(s.catalog_xmin)) > CASE WHEN s.active THEN @max_lag::bigint ELSE -1 END
ORDER BY s.slot_name;

-- name: LaggingStandbys :many
-- A standby with no slot leaves its feedback on the process that serves it.
SELECT r.application_name::text AS name, age(r.backend_xmin)::bigint AS lag
FROM pg_catalog.pg_stat_replication r
WHERE age(r.backend_xmin) > @max_lag::bigint
ORDER BY r.application_name, r.pid;

-- name: AutovacuumRuns :one
-- Without track_counts, autovacuum never learns that a table needs it.
SELECT (current_setting('autovacuum')::boolean AND current_setting('track_counts')::boolean)::boolean;

-- name: TablesWithoutAutovacuum :many
-- An option is stored as it was typed (off, false, 0), so it is cast to be read.
-- The CASE keeps the cast away from the other options, which are not booleans.
SELECT format('%I.%I', n.nspname, c.relname)::text AS quoted_name
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
CROSS JOIN pg_options_to_table(c.reloptions) o
WHERE n.nspname = @schema_name::name AND c.relname = ANY (@relations::text[])
  AND CASE o.option_name WHEN 'autovacuum_enabled' THEN NOT o.option_value::boolean END
ORDER BY quoted_name;

-- name: BloatedTables :many
-- The tables with more dead rows than both the limit and their live rows.
-- greatest() ignores a NULL, so it is NULL only if neither kind of vacuum has run.
SELECT format('%I.%I', t.schemaname, t.relname)::text AS quoted_name,
       t.n_dead_tup::bigint AS dead_rows, t.n_live_tup::bigint AS live_rows,
       (greatest(t.last_vacuum, t.last_autovacuum) IS NOT NULL)::boolean AS vacuumed,
       coalesce(extract(epoch FROM now() - greatest(t.last_vacuum, t.last_autovacuum)), 0)::float8 AS seconds_since_vacuum
FROM pg_catalog.pg_stat_all_tables t
WHERE t.schemaname = @schema_name::name AND t.relname = ANY (@relations::text[])
  AND t.n_dead_tup > greatest(@max_dead_rows::bigint, t.n_live_tup)
ORDER BY quoted_name;
