{{- /*
The statements that take a batch. Each deletes its rows and returns them, so
COMMIT acknowledges the batch and ROLLBACK puts it back.

They are declared :exec because internal/claim reads their rows itself, into
one buffer. The columns that they return are the lists in internal/claim/row.go.
*/ -}}

{{- /*
The byte cap. Between begin_cap and end_cap stands a query for (tid, size), in
the order of delivery. The whole is a list of the tids that fit in max_bytes.

Its first message is let through whatever its size. Otherwise a large one would
wait for ever behind a trickle of small ones that earlier statements take. It then
gets a flush of its own.

Nearly every batch fits whole. A running total costs several times what a plain
sum does, so it is worked out only for a batch that does not.
*/ -}}
{{define "size" -}}
octet_length({{.}}.payload) + coalesce(octet_length({{.}}.headers), 0)
{{- end -}}

{{define "begin_cap" -}}
(
    SELECT CASE WHEN batch.bytes <= @max_bytes::bigint THEN batch.tids ELSE batch.tids[1:(
        SELECT greatest(count(*), 1)
        FROM (SELECT sum(s.size) OVER (ROWS UNBOUNDED PRECEDING) AS bytes FROM (SELECT unnest(batch.sizes) AS size) s) so_far
        WHERE so_far.bytes <= @max_bytes::bigint)] END
    FROM (
        SELECT array_agg(picked.tid) AS tids, array_agg(picked.size) AS sizes, sum(picked.size) AS bytes
        FROM (
{{- end -}}

{{define "end_cap" -}}
{{"        "}}) picked
    ) batch
)::tid[]
{{- end -}}

{{define "ready_columns" -}}
m.id, m.inserted_at, m.queued_at, m.event_id, m.lane, m.key, m.headers, m.payload
{{- end -}}

{{define "waiting_columns" -}}
w.id, w.inserted_at, w.queued_at, w.event_id, w.lane, w.key, w.headers, w.payload, w.attempts, w.last_error, w.failed_at
{{- end -}}

{{- /*
The last column is true for a message whose key has a hold. The first subquery
runs once, and spares the lookup per row on a topic that has no holds at all.
*/ -}}
{{define "slot_columns" -}}
{{template "ready_columns"}},
    CASE WHEN (SELECT true FROM outbox.holds x WHERE x.topic = @topic::text AND x.due_at >= @due_floor::timestamptz ORDER BY x.due_at LIMIT 1)
         THEN (SELECT true FROM outbox.holds h WHERE h.topic = m.topic AND h.key = m.key) END
{{- end -}}

-- name: TakeLaneZero :exec
-- The usual case, sent before the survey has confirmed it: lane 0 of a shared
-- topic, well under the byte cap. Over the cap it takes nothing, which is
-- cheaper to work out than how much would fit.
DELETE FROM outbox.messages m WHERE m.ctid = ANY ((
    SELECT CASE WHEN sum(picked.size) <= @max_bytes::bigint THEN array_agg(picked.tid) END
    FROM (SELECT r.ctid AS tid, {{template "size" "r"}} AS size FROM outbox.messages r
          WHERE r.topic = @topic::text AND r.lane = 0 AND r.id >= @floor::bigint
            AND NOT EXISTS (SELECT 1 FROM outbox.topics t WHERE t.name = @topic::text AND (t.paused OR t.exclusive))
          ORDER BY r.id LIMIT @max_rows::integer
          FOR UPDATE SKIP LOCKED) picked
)::tid[])
RETURNING {{template "ready_columns"}};

-- name: TakeLaneZeroExclusive :exec
-- TakeLaneZero for a lease holder. Lane 0 is then a slot, and its lock keeps other
-- claims away, so the rows need no locks of their own before the delete.
DELETE FROM outbox.messages m WHERE m.ctid = ANY ((
    SELECT CASE WHEN sum(picked.size) <= @max_bytes::bigint THEN array_agg(picked.tid) END
    FROM (SELECT r.ctid AS tid, {{template "size" "r"}} AS size FROM outbox.messages r
          WHERE r.topic = @topic::text AND r.lane = 0 AND r.id >= @floor::bigint
            AND (SELECT pg_try_advisory_xact_lock(@slot_base::bigint) FROM outbox.topics t
                 WHERE t.name = @topic::text AND t.token = @token::bigint AND NOT t.paused)
          ORDER BY r.id LIMIT @max_rows::integer) picked
)::tid[])
RETURNING {{template "ready_columns"}};

-- name: TakeUnordered :exec
-- The ready messages of one priority. A row that was locked and then did not
-- fit would be hidden from other claims, so the LIMIT first counts how many fit.
DELETE FROM outbox.messages m WHERE m.ctid = ANY ({{template "begin_cap"}}
            SELECT r.ctid AS tid, {{template "size" "r"}} AS size FROM outbox.messages r
            WHERE r.topic = @topic::text AND r.lane = @lane::smallint AND r.id >= @floor::bigint
            ORDER BY r.id
            LIMIT (SELECT greatest(count(*), 1)
                   FROM (SELECT sum(a.size) OVER (ROWS UNBOUNDED PRECEDING) AS bytes
                         FROM (SELECT {{template "size" "a"}} AS size FROM outbox.messages a
                               WHERE a.topic = @topic::text AND a.lane = @lane::smallint AND a.id >= @floor::bigint
                               ORDER BY a.id LIMIT @max_rows::integer) a) ahead
                   WHERE ahead.bytes <= @max_bytes::bigint)
            FOR UPDATE SKIP LOCKED
{{template "end_cap"}})
RETURNING {{template "ready_columns"}};

{{- /*
TakeUnordered for the waiting messages of one priority that are due. The argument
says which of them, and from which end.
*/ -}}
{{define "take_due" -}}
DELETE FROM outbox.waiting w WHERE w.ctid = ANY ({{template "begin_cap"}}
            SELECT r.ctid AS tid, {{template "size" "r"}} AS size FROM outbox.waiting r
            WHERE r.topic = @topic::text AND r.lane = @lane::smallint
              AND r.due_at BETWEEN @due_floor::timestamptz AND statement_timestamp(){{if eq . "untried"}} AND r.last_error = ''{{end}}
            ORDER BY {{if eq . "newest"}}r.due_at DESC, r.id DESC{{else}}r.due_at, r.id{{end}}
            LIMIT (SELECT greatest(count(*), 1)
                   FROM (SELECT sum(a.size) OVER (ROWS UNBOUNDED PRECEDING) AS bytes
                         FROM (SELECT {{template "size" "a"}} AS size FROM outbox.waiting a
                               WHERE a.topic = @topic::text AND a.lane = @lane::smallint
                                 AND a.due_at BETWEEN @due_floor::timestamptz AND statement_timestamp(){{if eq . "untried"}} AND a.last_error = ''{{end}}
                               ORDER BY {{if eq . "newest"}}a.due_at DESC, a.id DESC{{else}}a.due_at, a.id{{end}} LIMIT @max_rows::integer) a) ahead
                   WHERE ahead.bytes <= @max_bytes::bigint)
            FOR UPDATE SKIP LOCKED
{{template "end_cap"}})
RETURNING {{template "waiting_columns"}};
{{- end}}

-- name: TakeDelayed :exec
-- The delayed messages of one priority that are due, and have never failed.
{{template "take_due" "untried"}}

-- name: TakeOldestDue :exec
-- The retries of one priority that have been due longest.
{{template "take_due" "oldest"}}

-- name: TakeNewestDue :exec
-- The retries of one priority that have only just come due.
{{template "take_due" "newest"}}

-- name: TakeHeld :exec
-- Up to per_key waiting messages of each key whose hold is due. The caller has
-- locked their slots. The hold is checked again, since another claim may have renewed
-- it; greatest() keeps the planner from looking it up by its time.
DELETE FROM outbox.waiting w WHERE w.ctid = ANY ({{template "begin_cap"}}
            SELECT r.tid, r.size
            FROM (SELECT unnest(@keys::text[]) AS key) k, LATERAL (
                SELECT a.ctid AS tid, {{template "size" "a"}} AS size FROM outbox.waiting a
                WHERE a.topic = @topic::text AND a.key = k.key AND a.due_at IS NULL
                  AND a.id >= (SELECT h.from_id FROM outbox.holds h
                               WHERE h.topic = @topic::text AND h.key = k.key AND (h.message_id = 0 OR @retrying::boolean)
                                 AND greatest(h.due_at, statement_timestamp()) = statement_timestamp())
                ORDER BY a.id LIMIT @per_key::integer
            ) r
            LIMIT @max_rows::integer
{{template "end_cap"}})
RETURNING {{template "waiting_columns"}};

-- name: AdvanceHolds :many
-- Follows TakeHeld. A key with nothing left waiting loses its hold, and is returned.
-- One that was taken from goes to the back of the line, and starts at its next
-- message. That is a retry only if it has failed too. A hold that TakeHeld would
-- have refused is not locked: an operator may be waiting for it, with its message.
WITH left_over AS MATERIALIZED (
    SELECT h.tid, h.from_id, w.id AS next_id, w.failed
    FROM (SELECT unnest(@keys::text[]) AS key) k, LATERAL (
        SELECT x.ctid AS tid, x.topic, x.key, x.from_id FROM outbox.holds x
        WHERE x.topic = @topic::text AND x.key = k.key AND (x.message_id = 0 OR @retrying::boolean) FOR UPDATE
    ) h LEFT JOIN LATERAL (
        SELECT y.id, y.last_error <> '' AS failed FROM outbox.waiting y
        WHERE y.topic = h.topic AND y.key = h.key AND y.due_at IS NULL AND y.id >= h.from_id
        ORDER BY y.id LIMIT 1
    ) w ON true
), advanced AS (
    UPDATE outbox.holds h SET due_at = greatest(h.due_at, clock_timestamp()),
        from_id = (SELECT l.next_id FROM left_over l WHERE l.tid = h.ctid),
        message_id = (SELECT CASE WHEN l.failed THEN l.next_id ELSE 0 END FROM left_over l WHERE l.tid = h.ctid)
    WHERE h.ctid = ANY (ARRAY(SELECT l.tid FROM left_over l WHERE l.next_id > l.from_id))
)
DELETE FROM outbox.holds h WHERE h.ctid = ANY (ARRAY(SELECT l.tid FROM left_over l WHERE l.next_id IS NULL))
RETURNING h.key;

-- name: TakeSlot :exec
-- The ready messages of one slot, which the caller has locked. It waits for a
-- locked row: skipping one could send a key's later message ahead of it.
DELETE FROM outbox.messages m WHERE m.ctid = ANY ({{template "begin_cap"}}
            SELECT r.ctid AS tid, {{template "size" "r"}} AS size FROM outbox.messages r
            WHERE r.topic = @topic::text AND r.lane = @lane::smallint AND r.id >= @floor::bigint
            ORDER BY r.id LIMIT @max_rows::integer
{{template "end_cap"}})
RETURNING {{template "slot_columns"}};

-- name: TakeSlots :exec
-- TakeSlot over several slots, oldest first. With a branch per lane PostgreSQL
-- merges them lazily, and reads one batch in all. A lane that the caller has not
-- locked is given a floor above every id.
DELETE FROM outbox.messages m WHERE m.ctid = ANY ({{template "begin_cap"}}
            SELECT r.tid, r.size FROM (
            {{- range $i, $slot := .Slots}}
                {{if $i}}UNION ALL {{end}}(SELECT ctid{{if not $i}} AS tid{{end}}, id, {{template "size" "a"}}{{if not $i}} AS size{{end}} FROM outbox.messages a WHERE topic = @topic::text AND lane = {{$slot.Lane}} AND id >= (@floors::bigint[])[{{$slot.Subscript}}] ORDER BY id)
            {{- end}}
            ) r
            ORDER BY r.id LIMIT @max_rows::integer
{{template "end_cap"}})
RETURNING {{template "slot_columns"}};

-- name: TakeSlotsEvenly :exec
-- TakeSlot over several slots, with up to per_slot messages from each.
DELETE FROM outbox.messages m WHERE m.ctid = ANY ({{template "begin_cap"}}
            SELECT r.tid, r.size
            FROM (SELECT unnest(@lanes::smallint[]) AS lane, unnest(@floors::bigint[]) AS id) f, LATERAL (
                SELECT a.ctid AS tid, {{template "size" "a"}} AS size FROM outbox.messages a
                WHERE a.topic = @topic::text AND a.lane = f.lane AND a.id >= f.id
                ORDER BY a.id LIMIT @per_slot::integer
            ) r
            LIMIT @max_rows::integer
{{template "end_cap"}})
RETURNING {{template "slot_columns"}};

-- name: TakeMixed :exec
-- Up to so many ready messages from each of the lanes, of any topics. It is TakeUnordered for
-- a priority's lane, and TakeSlot for a slot, which the caller has locked. After the
-- topic comes a column that is true if the byte cap has left some message out.
WITH sized AS MATERIALIZED (
    SELECT picked.tid, sum(picked.size) OVER so_far <= @max_bytes::bigint OR count(*) OVER so_far = 1 AS fits
    FROM (SELECT unnest(@topics::text[]) AS topic, unnest(@lanes::smallint[]) AS lane,
                 unnest(@floors::bigint[]) AS id, unnest(@limits::integer[]) AS most) f, LATERAL (
        SELECT * FROM (SELECT a.ctid AS tid, {{template "size" "a"}} AS size FROM outbox.messages a
                       WHERE f.lane < 4 AND a.topic = f.topic AND a.lane = f.lane AND a.id >= f.id
                       ORDER BY a.id LIMIT f.most FOR UPDATE SKIP LOCKED) unordered
        UNION ALL
        (SELECT a.ctid, {{template "size" "a"}} FROM outbox.messages a
         WHERE f.lane >= 4 AND a.topic = f.topic AND a.lane = f.lane AND a.id >= f.id
         ORDER BY a.id LIMIT f.most)
    ) picked
    WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)
)
DELETE FROM outbox.messages m WHERE m.ctid = ANY (ARRAY(SELECT s.tid FROM sized s WHERE s.fits))
RETURNING {{template "ready_columns"}},
    (SELECT true FROM outbox.holds h WHERE m.lane >= 4 AND h.topic = m.topic AND h.key = m.key),
    m.topic, (SELECT true FROM sized s WHERE NOT s.fits LIMIT 1);

-- name: FindTakeable :many
-- Those of the ids that can go now without overtaking a message not among them.
SELECT m.id, m.lane, ({{template "size" "m"}})::bigint AS size FROM outbox.messages m
WHERE m.topic = @topic::text AND m.lane = ANY (@lanes::smallint[]) AND m.id = ANY (@ids::bigint[])
  AND CASE WHEN m.lane >= 4 OR (m.lane = 0 AND @exclusive::boolean) THEN
      (SELECT true FROM outbox.holds h WHERE h.topic = m.topic AND h.key = m.key) IS NULL
      AND (SELECT true
           FROM (SELECT generate_series(0, 35) AS lane, unnest(@floors::bigint[]) AS id) f, LATERAL (
               SELECT 1 FROM outbox.messages e
               WHERE e.topic = m.topic AND e.lane = f.lane AND e.id >= f.id AND e.id < m.id
                 AND e.id <> ALL (@ids::bigint[]) AND (e.key = m.key OR @exclusive::boolean)
               LIMIT 1) earlier
           WHERE f.lane = m.lane OR (@exclusive::boolean AND f.lane NOT BETWEEN 1 AND 3)
           LIMIT 1) IS NULL
  ELSE true END;

-- name: TakeByID :exec
-- The messages that FindTakeable found, less those that someone else has locked since.
DELETE FROM outbox.messages m WHERE m.ctid = ANY (ARRAY(
    SELECT r.tid FROM (SELECT unnest(@lanes::smallint[]) AS lane, unnest(@ids::bigint[]) AS id) wanted, LATERAL (
        SELECT a.ctid AS tid FROM outbox.messages a
        WHERE a.topic = @topic::text AND a.lane = wanted.lane AND a.id = wanted.id
        FOR UPDATE SKIP LOCKED
    ) r
))
RETURNING {{template "ready_columns"}};

-- name: Retake :one
-- Takes again rows that the caller has just rolled back, and counts them. It has
-- their contents already. For the BETWEEN, see useIndexes in internal/dbwrap.
WITH wanted AS (
    SELECT unnest(@lanes::smallint[]) AS lane, unnest(@ids::bigint[]) AS id, unnest(@waited::boolean[]) AS waited
), ready AS (
    DELETE FROM outbox.messages m WHERE m.ctid = ANY (ARRAY(
        SELECT r.tid FROM wanted x, LATERAL (
            SELECT a.ctid AS tid FROM outbox.messages a
            WHERE NOT x.waited AND a.topic = @topic::text AND a.lane = x.lane AND a.id = x.id FOR UPDATE SKIP LOCKED) r))
    RETURNING 1
), later AS (
    DELETE FROM outbox.waiting w WHERE w.ctid = ANY (ARRAY(
        SELECT r.tid FROM wanted x, LATERAL (
            SELECT a.ctid AS tid FROM outbox.waiting a
            WHERE x.waited AND a.topic = @topic::text AND a.lane = x.lane AND a.id BETWEEN x.id AND x.id ORDER BY a.id FOR UPDATE SKIP LOCKED) r))
    RETURNING 1
)
SELECT ((SELECT count(*) FROM ready) + (SELECT count(*) FROM later))::bigint;
