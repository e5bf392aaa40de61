-- name: Enter :one
-- Starts a claim. It changes the settings that the claim's statements need, and returns
-- the user's, to be restored for the flusher. The lasting ones hold for the flusher too.
-- Then the claim takes the gate, its session's tag and, under a lease, the
-- holder's: see claim.Locks. num_nulls only folds the results into one column.
SELECT outbox.set_local((@settings::text)::text[])::text AS replaced,
       num_nulls(outbox.set_local((@lasting::text)::text[]),
                 CASE WHEN @gate::bigint <> 0 THEN pg_advisory_xact_lock_shared(@gate::bigint)::text END,
                 CASE WHEN @session_tag::bigint <> 0 THEN pg_advisory_xact_lock_shared(@session_tag::bigint)::text END,
                 CASE WHEN @tag::bigint <> 0 THEN pg_advisory_xact_lock_shared(@tag::bigint)::text END)::integer AS ignored;

-- name: SetLocal :exec
SELECT outbox.set_local((@settings::text)::text[]);

-- name: Lend :one
-- Comes before a flusher gets the transaction. It may switch role, as for row-level
-- security, so this returns the claim's own. See internal/claim/savepoint.go.
SELECT current_setting('role')::text AS role FROM outbox.set_local((@settings::text)::text[]);

-- name: TryGates :many
-- The gates of a claim of several topics. It returns those that it got, and waits for none. It
-- leaves an exclusive topic's alone, since its next holder would have to wait for this claim's flush.
SELECT g.key::bigint FROM (SELECT unnest(@topics::text[]) AS topic, unnest(@keys::bigint[]) AS key) g
WHERE CASE WHEN (SELECT t.exclusive FROM outbox.topics t WHERE t.name = g.topic) THEN false
           ELSE pg_try_advisory_xact_lock_shared(g.key) END;

-- name: Survey :many
-- For each topic: its state, the earliest due time of each priority and of the holds, and
-- a glance at its ready messages. The glance is the lane and the id of the first few, in
-- turn. It is one scan, which starts at lane_zero and skips the ids below lowest. With a
-- limit of 0 there is none. The two counts of pages show what it cost.
--
-- due_floors has 5 elements for each topic. The arrays are read by position, and
-- ordering them by ordinality costs no sort.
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
       x.failed_at::timestamptz AS outage_at,
       -- The ids of those that were in flight themselves are made negative.
       ARRAY(SELECT CASE WHEN c.in_flight THEN -c.id ELSE c.id END FROM outbox.crash_counts c
             WHERE c.topic = n.topic AND c.crashes >= 3)::bigint[] AS near_crashes,
       pg_stat_get_xact_blocks_fetched('outbox.messages_pkey'::regclass)::bigint AS pages_before,
       ARRAY(SELECT ARRAY[m.lane::bigint, m.id] FROM outbox.messages m
             WHERE m.topic = n.topic AND (m.lane, m.id) >= (0::smallint, (@lane_zero::bigint[])[n.i]) AND m.id >= (@lowest::bigint[])[n.i]
             ORDER BY m.lane, m.id LIMIT (@limits::integer[])[n.i])::bigint[] AS glance,
       pg_stat_get_xact_blocks_fetched('outbox.messages_pkey'::regclass)::bigint AS pages_after,
       (ARRAY(SELECT (SELECT w.due_at FROM outbox.waiting w
                      WHERE w.topic = n.topic AND w.lane = p.lane AND w.due_at >= (@due_floors::timestamptz[])[5 * n.i - 4 + p.lane]
                      ORDER BY w.due_at LIMIT 1)
              FROM (SELECT generate_series(0, 3) AS lane) p)
        || (SELECT h.due_at FROM outbox.holds h
            WHERE h.topic = n.topic AND h.due_at >= (@due_floors::timestamptz[])[5 * n.i]
            ORDER BY h.due_at LIMIT 1))::timestamptz[] AS dues
FROM unnest(@topics::text[]) WITH ORDINALITY AS n (topic, i)
LEFT JOIN LATERAL (SELECT * FROM outbox.topics y WHERE y.name = n.topic OFFSET 0) t ON true
LEFT JOIN LATERAL (SELECT * FROM outbox.troubles y WHERE y.topic = n.topic OFFSET 0) x ON true
ORDER BY n.i;

-- name: Heads :one
-- The lowest id in each lane of each topic, or 0 for none. floors and the result have 36
-- elements for each topic. It costs far more than a glance, but passes no dead row below a floor.
SELECT ARRAY(SELECT coalesce((SELECT m.id FROM outbox.messages m
                              WHERE m.topic = (@topics::text[])[(f.n + 35) / 36] AND m.lane = (f.n - 1) % 36 AND m.id >= f.id
                              ORDER BY m.id LIMIT 1), 0)
             FROM unnest(@floors::bigint[]) WITH ORDINALITY AS f (id, n) ORDER BY f.n)::bigint[] AS heads;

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
SELECT coalesce(sum(c.workers), 0)::integer
FROM (SELECT x.session_id, x.workers FROM outbox.consumers x
      WHERE x.topic = @topic::text AND coalesce(x.workers_until, 'infinity') > statement_timestamp()
      UNION ALL
      SELECT p.session_id, p.workers FROM outbox.pattern_consumers p WHERE @topic::text LIKE p.like_pattern) c
WHERE (SELECT true FROM outbox.live_sessions s WHERE s.id = c.session_id);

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

-- name: TrySlots :many
-- LockSlots for several topics, each with the lanes from its first to its last, and a limit of
-- its own. It returns the keys of the locks.
SELECT (t.base + l.lane)::bigint
FROM (SELECT unnest(@bases::bigint[]) AS base, unnest(@firsts::integer[]) AS first, unnest(@lasts::integer[]) AS last,
             unnest(@limits::integer[]) AS most) t, LATERAL (
    SELECT x.lane FROM (SELECT unnest((@lanes::smallint[])[t.first:t.last]) AS lane) x
    WHERE pg_try_advisory_xact_lock(t.base + x.lane) LIMIT t.most
) l
LIMIT @max_slots::integer;
