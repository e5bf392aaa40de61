{{- /* A page of the dead letters that a filter picks. An empty topic or key, or NULL ids, picks any. */ -}}
{{define "page" -}}
WHERE d.id > @after_id::bigint
  AND (@topic::text = '' OR d.topic = @topic::text) AND (@key::text = '' OR d.key = @key::text)
  AND (@ids::bigint[] IS NULL OR d.id = ANY (@ids::bigint[]))
  AND d.dead_at >= @since::timestamptz AND d.dead_at < @before::timestamptz
ORDER BY d.id LIMIT @max_rows::bigint
{{- end -}}

-- name: ListDead :many
SELECT * FROM outbox.dead d
{{template "page"}};

-- name: MatchDead :many
-- The ids of a page of dead letters, for counting, redriving or deleting.
SELECT d.id FROM outbox.dead d
{{template "page"}};

-- name: Now :one
SELECT clock_timestamp()::timestamptz;

-- name: RedriveDead :many
-- The messages get new ids, in their old order. Their old ids may lie below a
-- floor, where no claim would look.
WITH revived AS (
    DELETE FROM outbox.dead d WHERE d.id = ANY (@ids::bigint[]) RETURNING d.*
), added AS (
    INSERT INTO outbox.messages (inserted_at, queued_at, event_id, lane, topic, key, headers, payload)
    SELECT r.inserted_at, clock_timestamp(), r.event_id, r.lane, r.topic, r.key, r.headers, r.payload FROM revived r ORDER BY r.id
)
SELECT r.topic, count(*) AS redriven FROM revived r GROUP BY r.topic ORDER BY r.topic;

-- name: DeleteDead :execrows
DELETE FROM outbox.dead WHERE id = ANY (@ids::bigint[]);

-- name: CountArchived :one
SELECT count(*) FROM outbox.archive a
WHERE a.topic = @topic::text AND a.delivered_at >= @since::timestamptz AND a.delivered_at < @before::timestamptz;

-- name: Replay :one
-- Copies a page back in the order of delivery. Returns no row when none is left.
WITH page AS (
    SELECT * FROM outbox.archive a
    WHERE a.topic = @topic::text AND (a.delivered_at, a.id) > (@since::timestamptz, @after_id::bigint) AND a.delivered_at < @before::timestamptz
    ORDER BY a.delivered_at, a.id LIMIT @max_rows::integer
), added AS (
    INSERT INTO outbox.messages (inserted_at, queued_at, event_id, lane, topic, key, headers, payload)
    SELECT p.inserted_at, clock_timestamp(), p.event_id, p.lane, p.topic, p.key, p.headers, p.payload FROM page p ORDER BY p.delivered_at, p.id
)
SELECT p.delivered_at, p.id, count(*) OVER () AS replayed FROM page p ORDER BY p.delivered_at DESC, p.id DESC LIMIT 1;
