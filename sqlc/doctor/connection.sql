-- name: Server :one
-- server_version_num is the major version times 10000, plus the minor one.
SELECT (current_setting('server_version_num')::integer / 10000)::integer AS major_version,
       pg_is_in_recovery()::boolean AS standby,
       current_setting('transaction_read_only')::boolean AS read_only;

-- name: Notify :exec
SELECT pg_notify(@channel::text, '');

-- name: BackendPID :one
SELECT pg_backend_pid()::bigint;

-- name: QuotedRole :one
-- The current role, quoted where a GRANT statement would need that.
SELECT quote_ident(current_user)::text;

-- name: Timeouts :many
-- The timeouts that are on, as this connection got them. An older server has no
-- row for one that it lacks. The source "client" is the URL or PGOPTIONS.
SELECT s.name::text AS name, s.setting::bigint AS milliseconds, s.source::text AS source
FROM pg_catalog.pg_settings s
WHERE s.name IN ('statement_timeout', 'transaction_timeout', 'lock_timeout',
                 'idle_in_transaction_session_timeout', 'idle_session_timeout')
  AND s.setting <> '0'
ORDER BY s.name;

-- name: Login :one
-- The role and the database whose settings a new connection gets, quoted for ALTER ROLE.
SELECT quote_ident(session_user)::text AS quoted_role, quote_ident(current_database())::text AS quoted_database;
