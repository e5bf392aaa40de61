-- name: RecordHandled :one
-- Returns false if the receiver has handled the event before.
WITH recorded AS (
    INSERT INTO outbox.inbox (receiver, event_id) VALUES (@receiver::text, @event_id::uuid)
    ON CONFLICT DO NOTHING
    RETURNING 1
)
SELECT EXISTS (SELECT 1 FROM recorded) AS first;
