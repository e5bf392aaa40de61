-- name: NotifyQueueUsage :one
-- From 0 to 1. The whole server has one queue, for all its databases.
SELECT pg_notification_queue_usage()::float8;

-- name: PossibleListeners :many
-- The session of the given pid, or with 0 the three that are likeliest to hold up
-- the NOTIFY queue. PostgreSQL does not show who listens. But a listener takes
-- nothing from the queue while it is in a transaction, or while it waits to write
-- to a client that has stopped reading. For another role's session the times and
-- the wait are NULL, unless this role may see them.
SELECT a.pid::integer AS pid, coalesce(a.usename, '')::text AS role, a.application_name::text AS application,
       coalesce(a.datname, '')::text AS database, (a.xact_start IS NOT NULL)::boolean AS in_transaction,
       coalesce(extract(epoch FROM now() - a.xact_start), 0)::float8 AS age_seconds,
       coalesce(a.wait_event = 'ClientWrite', false)::boolean AS not_reading
FROM pg_catalog.pg_stat_activity a
WHERE a.pid = @pid::integer
   OR @pid::integer = 0 AND a.backend_type = 'client backend' AND a.pid <> pg_backend_pid()
      AND (a.xact_start IS NOT NULL OR a.wait_event = 'ClientWrite')
ORDER BY coalesce(a.xact_start, a.state_change), a.pid
LIMIT 3;
