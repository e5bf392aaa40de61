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
