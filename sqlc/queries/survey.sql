-- name: Enter :one
-- Starts a claim. It changes the settings that the claim's statements need, and returns
-- the user's, to be restored for the flusher. The lasting ones hold for the flusher too.
-- Then the claim takes the gate, its session's tag and, under a lease, the
-- holder's: see claim.Locks. num_nulls only folds the results into one column.
SELECT outbox.set_local((@settings::text)::text[])::text AS replaced,
       num_nulls(outbox.set_local((@lasting::text)::text[]),
                 pg_advisory_xact_lock_shared(@gate::bigint),
                 CASE WHEN @session_tag::bigint <> 0 THEN pg_advisory_xact_lock_shared(@session_tag::bigint)::text END,
                 CASE WHEN @tag::bigint <> 0 THEN pg_advisory_xact_lock_shared(@tag::bigint)::text END)::integer AS ignored;

-- name: SetLocal :exec
SELECT outbox.set_local((@settings::text)::text[]);

-- name: Lend :one
-- Comes before a flusher gets the transaction. It may switch role, as for row-level
-- security, so this returns the claim's own. See internal/claim/savepoint.go.
SELECT current_setting('role')::text AS role FROM outbox.set_local((@settings::text)::text[]);

-- name: Survey :one
-- The topic's state, the lowest id in each lane (0 for none), and the earliest
-- due time of each priority and of the holds. The arrays are read by position.
-- Ordering them by ordinality costs no sort.
SELECT coalesce((SELECT e.value FROM outbox.current_epoch e), 0)::bigint AS epoch,
       clock_timestamp()::timestamptz AS now,
       coalesce(t.paused, false)::boolean AS paused,
       coalesce(t.exclusive, false)::boolean AS exclusive,
       coalesce(t.holder, 0)::bigint AS holder,
       coalesce(t.token, 0)::bigint AS token,
       coalesce(t.probation > 0, false)::boolean AS probation,
       coalesce(t.archive_for > interval '0', false)::boolean AS archive,
       coalesce(x.crashes > 0, false)::boolean AS crashed,
       coalesce(x.grace_used, false)::boolean AS grace_used,
       ARRAY(SELECT n.id FROM outbox.crash_counts n WHERE n.topic = @topic::text AND NOT n.in_flight AND n.crashes >= 3)::bigint[] AS stuck_ids,
       ARRAY(SELECT n.id FROM outbox.crash_counts n WHERE n.topic = @topic::text AND n.in_flight AND n.crashes >= 3)::bigint[] AS trial_ids,
       ARRAY(SELECT coalesce((SELECT m.id FROM outbox.messages m
                              WHERE m.topic = @topic::text AND m.lane = f.n - 1 AND m.id >= f.id
                              ORDER BY m.id LIMIT 1), 0)
             FROM unnest(@floors::bigint[]) WITH ORDINALITY AS f (id, n) ORDER BY f.n)::bigint[] AS heads,
       (ARRAY(SELECT (SELECT w.due_at FROM outbox.waiting w
                      WHERE w.topic = @topic::text AND w.lane = p.n - 1 AND w.due_at >= p.due_at
                      ORDER BY w.due_at LIMIT 1)
              FROM unnest((@due_floors::timestamptz[])[1:4]) WITH ORDINALITY AS p (due_at, n) ORDER BY p.n)
        || (SELECT h.due_at FROM outbox.holds h
            WHERE h.topic = @topic::text AND h.due_at >= (@due_floors::timestamptz[])[5]
            ORDER BY h.due_at LIMIT 1))::timestamptz[] AS dues
FROM (SELECT 1) one
LEFT JOIN outbox.topics t ON t.name = @topic::text
LEFT JOIN outbox.troubles x ON x.topic = @topic::text;

-- name: SurveyUntried :one
-- Follows a Survey that found something due, which may be a crowd of overdue retries.
-- It looks behind those for what has never failed: delayed messages, released holds,
-- and those of slow keys. It returns the earliest of each kind that is due, as Survey
-- does, and when to look again. For that it reads ahead only a little.
SELECT (ARRAY(SELECT (SELECT w.due_at FROM outbox.waiting w
                      WHERE w.topic = @topic::text AND w.lane = p.n - 1 AND w.due_at BETWEEN p.due_at AND statement_timestamp()
                        AND w.last_error = ''
                      ORDER BY w.due_at LIMIT 1)
              FROM unnest((@due_floors::timestamptz[])[1:4]) WITH ORDINALITY AS p (due_at, n) ORDER BY p.n)
        || (SELECT h.due_at FROM outbox.holds h
            WHERE h.topic = @topic::text AND h.due_at BETWEEN (@due_floors::timestamptz[])[5] AND statement_timestamp()
              AND h.message_id = 0
            ORDER BY h.due_at LIMIT 1)
        || (SELECT h.due_at FROM outbox.holds h
            WHERE h.topic = @topic::text AND h.due_at BETWEEN (@due_floors::timestamptz[])[6] AND statement_timestamp()
              AND h.message_id < 0
            ORDER BY h.due_at LIMIT 1))::timestamptz[] AS dues,
       (SELECT min((SELECT coalesce(min(a.due_at) FILTER (WHERE a.untried), max(a.due_at))
                    FROM (SELECT w.due_at, w.last_error = '' AS untried FROM outbox.waiting w
                          WHERE w.topic = @topic::text AND w.lane = p.lane AND w.due_at > statement_timestamp()
                          ORDER BY w.due_at LIMIT 64) a))
        FROM (SELECT generate_series(0, 3) AS lane) p)::timestamptz AS next_due;

-- name: StartEpoch :exec
INSERT INTO outbox.epoch (value) VALUES (@value) ON CONFLICT DO NOTHING;

-- name: CountWorkers :one
-- The workers of every live client, among which the topic's slots are shared.
SELECT coalesce(sum(c.workers), 0)::integer FROM outbox.consumers c
WHERE c.topic = @topic::text AND coalesce(c.workers_until, 'infinity') > statement_timestamp()
  AND (SELECT true FROM outbox.live_sessions s WHERE s.id = c.session_id);

-- name: DueHolds :many
-- The holds of one kind that have been due longest. The kind is the sign of message_id:
-- see internal/claim/holds.go. An older client can make a hold due whose call is running.
SELECT h.key, h.lane FROM outbox.holds h
WHERE h.topic = @topic::text AND h.due_at >= @due_floor::timestamptz AND h.due_at <= statement_timestamp()
  AND least(h.message_id, 1) = @kind::bigint
  AND (h.message_id <= 0 OR (SELECT true FROM outbox.running_calls c WHERE c.id = h.message_id) IS NULL)
ORDER BY h.due_at LIMIT @max_rows::integer;

-- name: NewestDueHolds :many
-- The holds whose retry has only just come due.
SELECT h.key, h.lane FROM outbox.holds h
WHERE h.topic = @topic::text AND h.due_at >= @due_floor::timestamptz AND h.due_at <= statement_timestamp()
  AND h.message_id > 0 AND (SELECT true FROM outbox.running_calls c WHERE c.id = h.message_id) IS NULL
ORDER BY h.due_at DESC LIMIT @max_rows::integer;

-- name: LockSlots :many
-- Locks up to max_slots of the lanes, trying them in the order given, and returns
-- those in no particular order: a sort would try every lock before the LIMIT.
-- Their rows must be read by a later statement, whose snapshot sees all that the
-- previous owner did.
SELECT l.lane::smallint FROM (SELECT unnest(@lanes::smallint[]) AS lane) l
WHERE pg_try_advisory_xact_lock(l.lane + @slot_base::bigint)
LIMIT @max_slots::integer;

-- name: Poll :many
-- For idle subscriptions: when each topic next has work. A ready message is due
-- now, and is looked for only where poll is true. A floor counts only in the
-- epoch that it was learned in.
WITH polled AS (
    SELECT unnest(@topics::text[]) AS topic, unnest(@polls::boolean[]) AS poll, unnest(@epochs::bigint[]) AS epoch,
           unnest(@floors::bigint[]) AS id, unnest(@due_floors::timestamptz[]) AS due_at
), floors AS (
    SELECT w.topic, w.poll, CASE WHEN w.epoch = e.value THEN w.id ELSE 0 END AS id,
           CASE WHEN w.epoch = e.value THEN w.due_at ELSE '-infinity' END AS due_at
    FROM polled w LEFT JOIN outbox.current_epoch e ON true
    WHERE w.topic NOT IN (SELECT t.name FROM outbox.topics t WHERE t.paused)
), found AS MATERIALIZED (
    SELECT f.topic,
           CASE WHEN f.poll AND coalesce(
                    (SELECT true FROM outbox.messages m WHERE m.topic = f.topic AND m.lane = 0 AND m.id >= f.id LIMIT 1),
                    (SELECT true FROM outbox.messages m WHERE m.topic = f.topic AND m.lane > 0 AND m.id >= f.id LIMIT 1))
                THEN statement_timestamp()
                ELSE least((SELECT min((SELECT w.due_at FROM outbox.waiting w
                                        WHERE w.topic = f.topic AND w.lane = p.lane AND w.due_at >= f.due_at
                                        ORDER BY w.due_at LIMIT 1))
                            FROM (SELECT generate_series(0, 3) AS lane) p),
                           (SELECT h.due_at FROM outbox.holds h WHERE h.topic = f.topic AND h.due_at >= f.due_at
                            ORDER BY h.due_at LIMIT 1))
           END AS due_at
    FROM floors f
)
SELECT topic::text, due_at::timestamptz, clock_timestamp()::timestamptz AS now FROM found WHERE due_at IS NOT NULL;
