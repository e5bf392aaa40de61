{{- /*
The statements that store messages. The less one returns, the less it costs the server. An Insert
returns no ids. An Add does, and also carries its wake-up, which saves a round trip. follow_up is 0,
or the id of the transaction if the wake-up is left for the client to send after the commit.
*/ -}}

{{define "one" -}}
INSERT INTO outbox.messages (topic, lane, event_id, key, headers, payload)
VALUES (@topic::text, @lane::smallint, @event_id::uuid, @key::text, nullif(@headers::bytea, ''), @payload::bytea)
{{- end -}}

{{- /*
The messages as rows, from an array per column. unnest reads each array from its start, so ids are
drawn in the caller's order. It pads a short array with NULL, so a column that no message uses is not sent.
*/ -}}
{{define "unnested" -}}
unnest(@topics::text[]) AS topic, unnest(@lanes::smallint[]) AS lane, unnest(@event_ids::uuid[]) AS event_id,
               unnest(@keys::text[]) AS key, unnest(@headers::bytea[]) AS headers, unnest(@payloads::bytea[]) AS payload
{{- end -}}

{{define "columns" -}}
coalesce(u.topic, @topic::text) AS topic, coalesce(u.lane, 0::smallint) AS lane, u.event_id,
           coalesce(u.key, '') AS key, nullif(u.headers, '') AS headers, u.payload
{{- end -}}

{{define "many" -}}
INSERT INTO outbox.messages (topic, lane, event_id, key, headers, payload)
    SELECT {{template "columns"}}
    FROM (SELECT {{template "unnested"}}) u
{{- end -}}

{{define "wake" -}}
outbox.wake(@channel::text, @note::text, @wake_lock::bigint)::bigint AS follow_up
{{- end -}}

-- name: InsertBare :exec
-- For a message with no key, headers or priority. Each argument costs about a hundredth of a small transaction.
INSERT INTO outbox.messages (topic, lane, event_id, payload) VALUES (@topic::text, 0, @event_id::uuid, @payload::bytea);

-- name: InsertOne :exec
{{template "one"}};

-- name: InsertMany :exec
{{template "many"}};

-- name: AddOne :one
{{template "one"}}
RETURNING id, {{template "wake"}};

-- name: InsertManyAndWake :one
WITH added AS (
    {{template "many"}}
)
SELECT {{template "wake"}};

-- name: AddMany :one
-- RETURNING promises no order, hence the ORDER BY.
WITH added AS (
    {{template "many"}}
    RETURNING id
)
SELECT ARRAY(SELECT id FROM added ORDER BY id)::bigint[] AS ids, {{template "wake"}};

{{- /*
The steps for messages with a delay or a dedup key. Dedup keys go in sorted, so that two calls cannot
deadlock on them. With the argument true, each kept message also has a column replace_key.
*/ -}}
{{define "scheduled" -}}
input AS (
    SELECT {{template "columns"}}, u.position, u.delay, u.deliver_at, coalesce(u.dedup_key, '') AS dedup_key
    {{- if .}},
           coalesce(u.replace_key, '') AS replace_key{{end}}
    FROM (SELECT {{template "unnested"}},
               generate_subscripts(@event_ids::uuid[], 1) AS position, unnest(@delays::interval[]) AS delay,
               unnest(@deliver_ats::timestamptz[]) AS deliver_at, unnest(@dedup_keys::text[]) AS dedup_key
               {{- if .}}, unnest(@replace_keys::text[]) AS replace_key{{end}}) u
), fresh AS (
    INSERT INTO outbox.dedup AS d (topic, key)
    SELECT i.topic, i.dedup_key FROM input i WHERE i.dedup_key <> '' ORDER BY i.topic COLLATE "C", i.dedup_key COLLATE "C"
    ON CONFLICT (topic, key) DO UPDATE SET added_at = clock_timestamp()
    WHERE d.added_at <= clock_timestamp() - (SELECT s.dedup_window FROM outbox.settings s)
    RETURNING d.topic, d.key
), kept AS MATERIALIZED (
    SELECT nextval('outbox.message_ids') AS id, o.position, o.topic, o.lane, o.event_id, o.key, o.headers, o.payload,{{if .}} o.replace_key,{{end}}
           CASE WHEN o.deliver_at > '-infinity' THEN greatest(o.deliver_at, clock_timestamp())
                WHEN o.delay > interval '0' THEN clock_timestamp() + o.delay END AS due_at
    FROM (SELECT * FROM input i WHERE i.dedup_key = '' OR (i.topic, i.dedup_key) IN (SELECT f.topic, f.key FROM fresh f) ORDER BY i.position) o
), ready AS (
    INSERT INTO outbox.messages (id, topic, lane, event_id, key, headers, payload)
    SELECT k.id, k.topic, k.lane, k.event_id, k.key, k.headers, k.payload FROM kept k WHERE k.due_at IS NULL
)
{{- end -}}

{{define "delayed" -}}
INSERT INTO outbox.waiting (id, topic, lane, event_id, headers, payload, queued_at, due_at)
    SELECT k.id, k.topic, k.lane, k.event_id, k.headers, k.payload, k.due_at, k.due_at FROM kept k WHERE k.due_at IS NOT NULL
{{- end -}}

{{define "kept_ids" -}}
ARRAY(SELECT k.id FROM kept k ORDER BY k.id)::bigint[] AS ids, ARRAY(SELECT k.position::bigint FROM kept k ORDER BY k.id)::bigint[] AS positions
{{- end}}

-- name: AddScheduled :one
-- For messages with a delay or a dedup key. positions says which of them were kept, counting from 1.
WITH {{template "scheduled" false}}, delayed AS (
    {{template "delayed"}}
)
SELECT {{template "kept_ids"}},
       {{template "wake"}};

-- name: AddReplacing :one
-- AddScheduled for messages of which some have a replace key. Of those that share one, all get an id,
-- but only the last is stored. Counting the stored rows makes sure that they are there before the keys
-- move. The keys are locked in sorted order: a volatile function is called after the ORDER BY.
WITH {{template "scheduled" true}}, latest AS MATERIALIZED (
    SELECT DISTINCT ON (k.topic, k.replace_key) k.topic, k.replace_key, k.lane, k.id FROM kept k
    WHERE k.replace_key <> '' ORDER BY k.topic, k.replace_key, k.id DESC
), delayed AS (
    {{template "delayed"}}
      AND (k.replace_key = '' OR k.id IN (SELECT l.id FROM latest l))
    RETURNING 1
), moved AS MATERIALIZED (
    SELECT outbox.move_replace_key(l.topic, l.replace_key, l.lane, l.id) FROM latest l
    WHERE (SELECT count(*) FROM delayed) > 0
    ORDER BY l.topic COLLATE "C", l.replace_key COLLATE "C"
)
SELECT {{template "kept_ids"}},
       (SELECT count(*) FROM moved)::bigint AS moved, {{template "wake"}};
