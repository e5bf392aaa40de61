-- name: SetTopic :exec
-- A NULL leaves that setting as it is.
INSERT INTO outbox.topics AS t (name, paused, ttl, dead_on_expiry, archive_for)
VALUES (@topic::text, coalesce(sqlc.narg(paused)::boolean, false), coalesce(sqlc.narg(ttl)::interval, interval '0'),
        coalesce(sqlc.narg(dead_on_expiry)::boolean, false), coalesce(sqlc.narg(archive_for)::interval, interval '0'))
ON CONFLICT (name) DO UPDATE SET
    paused = coalesce(sqlc.narg(paused)::boolean, t.paused),
    ttl = coalesce(sqlc.narg(ttl)::interval, t.ttl),
    dead_on_expiry = coalesce(sqlc.narg(dead_on_expiry)::boolean, t.dead_on_expiry),
    archive_for = coalesce(sqlc.narg(archive_for)::interval, t.archive_for);

-- name: SetTopics :exec
-- A NULL leaves that setting as it is. A row that has these values already is not written,
-- so a restart costs little. Rows are locked in the order of their names, or two
-- clients could deadlock.
INSERT INTO outbox.topics AS t (name, ttl, dead_on_expiry, archive_for)
SELECT DISTINCT n.name COLLATE "C", coalesce(sqlc.narg(ttl)::interval, interval '0'),
       coalesce(sqlc.narg(dead_on_expiry)::boolean, false), coalesce(sqlc.narg(archive_for)::interval, interval '0')
FROM (SELECT unnest(@topics::text[]) AS name) n
WHERE NOT EXISTS (
    SELECT 1 FROM outbox.topics o
    WHERE o.name = n.name
      AND (o.exclusive AND @shared_only::boolean
           OR o.ttl = coalesce(sqlc.narg(ttl)::interval, o.ttl)
              AND o.dead_on_expiry = coalesce(sqlc.narg(dead_on_expiry)::boolean, o.dead_on_expiry)
              AND o.archive_for = coalesce(sqlc.narg(archive_for)::interval, o.archive_for)))
ORDER BY 1
ON CONFLICT (name) DO UPDATE SET
    ttl = coalesce(sqlc.narg(ttl)::interval, t.ttl),
    dead_on_expiry = coalesce(sqlc.narg(dead_on_expiry)::boolean, t.dead_on_expiry),
    archive_for = coalesce(sqlc.narg(archive_for)::interval, t.archive_for);

-- name: SharedTopicsLike :many
SELECT name FROM outbox.topics WHERE name LIKE @pattern::text AND NOT exclusive ORDER BY name;

-- name: SetSettings :exec
-- A zero leaves that setting as it is.
UPDATE outbox.settings SET
    dedup_window = coalesce(nullif(@dedup_window::interval, interval '0'), dedup_window),
    dead_retention = coalesce(nullif(@dead_retention::interval, interval '0'), dead_retention),
    inbox_retention = coalesce(nullif(@inbox_retention::interval, interval '0'), inbox_retention),
    max_payload = coalesce(nullif(@max_payload::integer, 0), max_payload);

-- name: SchemaContents :one
SELECT EXISTS (SELECT 1 FROM pg_catalog.pg_namespace n WHERE n.nspname = @schema_name::text) AS present,
       ARRAY(SELECT c.relname::text FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
             WHERE n.nspname = @schema_name::text AND c.relname = ANY (@names::text[]) ORDER BY 1)::text[] AS relations;

-- name: RecordedVersion :one
SELECT coalesce(max(version_id), 0)::bigint FROM outbox.pgoutbox_migrations WHERE is_applied;

-- name: InstalledVersion :one
SELECT schema_version::bigint, oldest_client::bigint FROM outbox.installed_version;

-- name: StoredVersion :one
SELECT schema_version, oldest_client FROM outbox.settings;

-- name: RestoreRows :exec
-- Writes the rows that the migrations wrote, where they are missing.
WITH restored AS (
    INSERT INTO outbox.settings (schema_version, oldest_client) VALUES (@schema_version::bigint, @oldest_client::bigint)
    ON CONFLICT DO NOTHING
)
INSERT INTO outbox.pgoutbox_migrations (version_id, is_applied)
SELECT v.version, true FROM (SELECT generate_series(0, @schema_version::bigint) AS version) v
WHERE v.version NOT IN (SELECT m.version_id FROM outbox.pgoutbox_migrations m)
ORDER BY v.version;

-- name: Lock :exec
SELECT pg_advisory_xact_lock(@key::bigint);

-- name: TryLock :one
SELECT pg_try_advisory_xact_lock(@key::bigint)::boolean;
