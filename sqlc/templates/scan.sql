{{- /*
Every search of messages, in any table, reads its pages with the one statement Scan.
These are the columns that each table gives it. "at" is when the message is due, died or was delivered.
*/ -}}
{{define "messages" -}}
SELECT 'messages' AS source, x.topic, x.lane, x.id, NULL::timestamptz AS at, 0 AS attempts, '' AS last_error,
            x.inserted_at, x.event_id, x.key, x.headers, x.payload FROM outbox.messages x
{{- end -}}
{{define "waiting" -}}
SELECT 'waiting' AS source, x.topic, x.lane, x.id, x.due_at AS at, x.attempts, x.last_error,
            x.inserted_at, x.event_id, x.key, x.headers, x.payload FROM outbox.waiting x
{{- end -}}
{{define "dead" -}}
SELECT 'dead' AS source, x.topic, x.lane, x.id, x.dead_at AS at, x.attempts, x.last_error,
            x.inserted_at, x.event_id, x.key, x.headers, x.payload FROM outbox.dead x
{{- end -}}
{{define "archive" -}}
SELECT 'archived' AS source, x.topic, x.lane, x.id, x.delivered_at AS at, 0 AS attempts, '' AS last_error,
            x.inserted_at, x.event_id, x.key, x.headers, x.payload FROM outbox.archive x
{{- end -}}

{{- /* The argument of these is the direction: ASC or DESC. */ -}}
{{define "past"}}{{if eq . "ASC"}}>{{else}}<{{end}}{{end -}}
{{define "not_past"}}{{if eq . "ASC"}}<={{else}}>={{end}}{{end -}}
{{define "chosen"}}{{if eq . "ASC"}}NOT {{end}}@newest_first::boolean AND @path::text{{end -}}

{{define "dead_paths"}}
    UNION ALL ({{template "dead"}}
        WHERE {{template "chosen" .}} = 'dead' AND x.id {{template "past" .}} @after_id::bigint
        ORDER BY x.id {{.}} LIMIT @page_rows::bigint)
    UNION ALL ({{template "dead"}}
        WHERE {{template "chosen" .}} = 'dead by id' AND x.id = ANY (@ids::bigint[]) AND x.id {{template "past" .}} @after_id::bigint
        ORDER BY x.id {{.}} LIMIT @page_rows::bigint)
    UNION ALL ({{template "dead"}}
        WHERE {{template "chosen" .}} = 'dead by topic'
          AND (x.topic, x.id) {{template "past" .}} (@topic::text, @after_id::bigint) AND x.topic {{template "not_past" .}} @topic::text
        ORDER BY x.topic {{.}}, x.id {{.}} LIMIT @page_rows::bigint)
    UNION ALL ({{template "dead"}}
        WHERE {{template "chosen" .}} = 'dead by key' AND x.key <> ''
          AND (x.key, x.id) {{template "past" .}} (@key::text, @after_id::bigint) AND x.key {{template "not_past" .}} @key::text
        ORDER BY x.key {{.}}, x.id {{.}} LIMIT @page_rows::bigint)
    UNION ALL (SELECT * FROM ({{template "dead"}} WHERE x.event_id = sqlc.narg(event_id)::uuid OFFSET 0) e
        WHERE {{template "chosen" .}} = 'dead by event' AND e.id {{template "past" .}} @after_id::bigint
        ORDER BY e.id {{.}} LIMIT @page_rows::bigint)
{{- end -}}

{{define "archive_paths"}}
    UNION ALL ({{template "archive"}}
        WHERE {{template "chosen" .}} = 'archive by topic' AND x.topic = @topic::text
          AND (x.delivered_at, x.id) {{template "past" .}} (@after_at::timestamptz, @after_id::bigint)
          {{- if eq . "ASC"}} AND x.delivered_at < @before::timestamptz{{end}}
        ORDER BY x.delivered_at {{.}}, x.id {{.}} LIMIT @page_rows::bigint)
    UNION ALL ({{template "archive"}}
        WHERE {{template "chosen" .}} = 'archive by key' AND x.key <> '' AND x.key {{template "not_past" .}} @key::text
          AND (x.key, x.delivered_at, x.id) {{template "past" .}} (@key::text, @after_at::timestamptz, @after_id::bigint)
        ORDER BY x.key {{.}}, x.delivered_at {{.}}, x.id {{.}} LIMIT @page_rows::bigint)
    UNION ALL (SELECT * FROM ({{template "archive"}} WHERE x.event_id = sqlc.narg(event_id)::uuid OFFSET 0) e
        WHERE {{template "chosen" .}} = 'archive by event' AND (e.at, e.id) {{template "past" .}} (@after_at::timestamptz, @after_id::bigint)
        ORDER BY e.at {{.}}, e.id {{.}} LIMIT @page_rows::bigint)
{{- end -}}

{{define "pending_anywhere" -}}
WHERE (x.topic, x.lane, x.id) > (@after_topic::text, @after_lane::smallint, @after_id::bigint)
            ORDER BY x.topic, x.lane, x.id LIMIT @page_rows::bigint
{{- end -}}
{{define "pending_in_topic" -}}
WHERE x.topic = @topic::text AND (x.lane, x.id) > (@after_lane::smallint, @after_id::bigint) AND x.lane <= @last_lane::smallint
            ORDER BY x.lane, x.id LIMIT @page_rows::bigint
{{- end -}}
{{define "recent" -}}
WHERE @path::text = 'recent' AND x.id > @after_id::bigint AND (@topic::text = '' OR x.topic = @topic::text)
{{- end -}}

-- name: Scan :many
-- Reads up to page_rows rows along one path, which is an index in one direction. It returns those
-- that match, and the page's last row even if that does not, to say where the next page starts.
--
-- Each path leaves the planner one index, whatever its statistics say. A key or topic is given as
-- a range, so that no other index has the order. An event id's few rows are picked behind OFFSET 0,
-- and then sorted.
--
-- A pending message moves between messages and waiting with the same topic, lane and id. So the two
-- are read as one table. The path 'recent' is no page: it reads all tables at one moment, from an id on.
WITH page AS (
    (SELECT * FROM (
        ({{template "messages"}}
            {{template "pending_anywhere"}})
        UNION ALL ({{template "waiting"}}
            {{template "pending_anywhere"}})
        ) b WHERE @path::text = 'pending' ORDER BY b.topic, b.lane, b.id LIMIT @page_rows::bigint)
    UNION ALL (SELECT * FROM (
        ({{template "messages"}}
            {{template "pending_in_topic"}})
        UNION ALL ({{template "waiting"}}
            {{template "pending_in_topic"}})
        ) b WHERE @path::text = 'pending by topic' ORDER BY b.lane, b.id LIMIT @page_rows::bigint)
    {{- template "dead_paths" "ASC"}}
    {{- template "dead_paths" "DESC"}}
    {{- template "archive_paths" "ASC"}}
    {{- template "archive_paths" "DESC"}}
    UNION ALL ({{template "archive"}}
        WHERE @path::text = 'archive'
          AND (@after_topic::text = '' OR (x.topic, x.delivered_at, x.id) < (@after_topic::text, @after_at::timestamptz, @after_id::bigint))
        ORDER BY x.topic DESC, x.delivered_at DESC, x.id DESC LIMIT @page_rows::bigint)
    UNION ALL ({{template "messages"}}
        {{template "recent"}})
    UNION ALL ({{template "waiting"}}
        {{template "recent"}})
    UNION ALL ({{template "dead"}}
        {{template "recent"}})
    UNION ALL (SELECT a.* FROM outbox.topics t, LATERAL ({{template "archive"}}
        {{template "recent"}}
          AND x.topic = t.name AND x.delivered_at >= @after_at::timestamptz OFFSET 0) a)
), judged AS (
    -- The database's locale may know the case of no letter beyond ASCII, so the caller names those that matter.
    SELECT p.*, row_number() OVER () AS place, lead(true) OVER () IS NULL AS ends_page,
           (@topic::text = '' OR p.topic = @topic::text) AND (@key::text = '' OR p.key = @key::text)
           AND (sqlc.narg(event_id)::uuid IS NULL OR p.event_id = sqlc.narg(event_id)::uuid)
           AND (p.at IS NULL OR p.at >= @since::timestamptz AND p.at < @before::timestamptz)
           AND p.headers LIKE ALL (@header_patterns::bytea[])
           AND (@error::text = '' OR strpos(lower(CASE WHEN @other_cases::text = '' THEN p.last_error
                ELSE translate(p.last_error, @other_cases::text, @own_cases::text) END COLLATE "C"), @error::text) > 0) AS fits
    FROM page p
), stated AS (
    -- The states of pending messages are those of the query Peek.
    SELECT j.*, coalesce(j.at, h.due_at) AS shown_at, CASE
               WHEN j.source IN ('dead', 'archived') THEN j.source
               WHEN j.last_error <> '' THEN 'retrying'
               WHEN h.message_id <> j.id THEN 'held back'
               WHEN coalesce(j.at, h.due_at) > statement_timestamp()
                    AND (SELECT true FROM outbox.running_calls c WHERE c.id = j.id) IS NULL THEN 'delayed'
               ELSE 'ready' END AS state
    FROM judged j LEFT JOIN LATERAL (
        SELECT y.message_id, y.due_at FROM outbox.holds y
        WHERE j.at IS NULL AND y.topic = j.topic AND y.key = j.key
          AND (j.key <> '' OR j.source = 'waiting' OR j.lane = 0 AND (SELECT t.exclusive FROM outbox.topics t WHERE t.name = j.topic))
        LIMIT 1) h ON true
    WHERE j.fits OR j.ends_page
), picked AS (
    SELECT s.*, coalesce(s.fits AND s.state = ANY (@states::text[]), false) AS hit FROM stated s
)
SELECT k.hit::boolean AS hit, k.place::bigint AS place, k.ends_page::boolean AS ends_page, k.state::text AS state,
       k.topic::text AS topic, k.lane::smallint AS lane, k.id::bigint AS id, k.shown_at::timestamptz AS at,
       k.attempts::integer AS attempts, k.inserted_at::timestamptz AS inserted_at, k.event_id::uuid AS event_id, k.key::text AS key,
       (CASE WHEN @in_full::boolean THEN k.last_error ELSE '' END)::text AS last_error,
       (CASE WHEN k.hit AND (@in_full::boolean OR cardinality(@header_patterns::bytea[]) > 0) THEN k.headers END)::bytea AS headers,
       (CASE WHEN k.hit AND @in_full::boolean THEN k.payload END)::bytea AS payload
FROM picked k WHERE k.hit OR k.ends_page
LIMIT @max_matches::bigint;
