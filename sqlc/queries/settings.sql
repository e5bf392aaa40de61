-- name: Pause :exec
-- Pausing again keeps the first time.
WITH paused AS (
    INSERT INTO outbox.topics AS t (name, paused) VALUES (@topic::text, true)
    ON CONFLICT (name) DO UPDATE SET paused = true WHERE NOT t.paused
    RETURNING t.name
)
INSERT INTO outbox.pauses (topic) SELECT p.name FROM paused p
ON CONFLICT (topic) DO UPDATE SET paused_at = excluded.paused_at;

-- name: Resume :exec
WITH resumed AS (
    UPDATE outbox.topics t SET paused = false WHERE t.name = @topic::text AND t.paused RETURNING t.name
)
DELETE FROM outbox.pauses p WHERE p.topic IN (SELECT r.name FROM resumed r);

-- name: ForgetTopic :exec
-- Removes the topic's row if it has only the defaults, so that a mistyped name leaves nothing
-- behind. A topic that was ever leased keeps its row, since its token must never go back.
DELETE FROM outbox.topics t
WHERE t.name = @topic::text AND NOT (t.paused OR t.exclusive OR t.deposing OR t.dead_on_expiry)
  AND t.holder IS NULL AND (t.token, t.expired, t.probation) = (0, 0, 0) AND (t.ttl, t.archive_for) = (interval '0', interval '0')
  -- The sweep of the archive goes by the rows of topics.
  AND NOT EXISTS (SELECT 1 FROM outbox.archive a WHERE a.topic = @topic::text);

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
