-- name: AddSuspect :one
-- Records that a message is about to be flushed. If such a record is there already, the
-- last flush never ended. Then it is removed instead, and the message is on trial. If it
-- was so before, that is one more trial that has crashed.
WITH left_over AS (
    DELETE FROM outbox.suspects s WHERE s.id = @id::bigint RETURNING s.id
), added AS (
    INSERT INTO outbox.suspects (id) SELECT @id::bigint WHERE NOT EXISTS (SELECT 1 FROM left_over) ON CONFLICT DO NOTHING
), counted AS (
    INSERT INTO outbox.crash_counts AS n (topic, id, in_flight, crashes) SELECT @topic::text, l.id, true, 3 FROM left_over l
    ON CONFLICT (topic, id, in_flight) DO UPDATE SET
        crashes = greatest(n.crashes, 3), on_trial = n.on_trial + (n.crashes >= 3)::integer, counted_at = excluded.counted_at
    RETURNING n.on_trial
)
SELECT EXISTS (SELECT 1 FROM left_over) AS left_over, coalesce((SELECT c.on_trial FROM counted c), 0)::integer AS crashed_trials;

-- name: ClearSuspect :exec
-- Follows a flush that did not crash, and counts it off the topic's probation. If the
-- message's call has ended too, its trial is over.
WITH cleared AS (
    DELETE FROM outbox.suspects s WHERE s.id = @id::bigint
), acquitted AS (
    DELETE FROM outbox.crash_counts n WHERE @call_ended::boolean AND n.topic = @topic::text AND n.id = @id::bigint AND n.in_flight
)
UPDATE outbox.topics SET probation = probation - 1 WHERE name = @topic::text AND probation > 0;

-- name: ForgetStuck :exec
-- Follows the commit of a batch that these messages were stuck in.
DELETE FROM outbox.crash_counts n WHERE n.ctid = ANY (ARRAY(
    SELECT x.ctid FROM outbox.crash_counts x
    WHERE x.topic = @topic::text AND x.id = ANY (@ids::bigint[]) AND NOT x.in_flight FOR UPDATE SKIP LOCKED));

-- name: StartProbation :exec
INSERT INTO outbox.topics AS t (name, probation) VALUES (@topic::text, @messages::integer)
ON CONFLICT (name) DO UPDATE SET probation = greatest(t.probation, excluded.probation);

-- name: EndProbation :exec
UPDATE outbox.topics SET probation = 0 WHERE name = @topic::text;
