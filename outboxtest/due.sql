-- Ends every wait in a topic, but for those of detached calls that are still running. The
-- new due time is the present and no earlier, since a claim does not look again at times
-- that it has passed.
WITH messages AS (
    UPDATE outbox.waiting w SET due_at = clock_timestamp()
    WHERE w.topic = $1 AND w.due_at > statement_timestamp()
      AND NOT EXISTS (SELECT FROM outbox.running_calls c WHERE c.id = w.id)
), keys AS (
    UPDATE outbox.holds h SET due_at = clock_timestamp()
    WHERE h.topic = $1 AND h.due_at > statement_timestamp()
      AND NOT EXISTS (SELECT FROM outbox.running_calls c WHERE c.id = h.message_id)
)
-- A running subscriber has planned its next pass by the old times, so wake it.
SELECT pg_notify($2, json_build_object('topic', $1::text)::text);
