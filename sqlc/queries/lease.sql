-- name: ReserveTopic :one
-- Makes the session the holder if no live one is, which stops new claims by
-- others. A lapsed holder is fenced off at once; one that let go may still
-- commit the flush it has open. Returns no row while another holds the topic.
INSERT INTO outbox.topics AS t (name, exclusive, holder) VALUES (@topic::text, true, @session_id::bigint)
ON CONFLICT (name) DO UPDATE SET
    exclusive = true, holder = excluded.holder,
    token = t.token + CASE WHEN t.holder <> excluded.holder THEN 1 ELSE 0 END,
    deposing = t.deposing OR coalesce(t.holder <> excluded.holder, false)
WHERE t.holder IS NULL OR t.holder = excluded.holder
   -- A holder that this snapshot has not met is newer than it, and so is live.
   OR (t.holder = (SELECT b.holder FROM outbox.topics b WHERE b.name = @topic::text)
       AND NOT EXISTS (SELECT 1 FROM outbox.live_sessions s WHERE s.id = t.holder))
RETURNING t.deposing;

-- name: EndTaggedBackends :exec
-- Ends the connections that have one of the tags. pg_locks shows an advisory
-- lock's key in two halves.
SELECT pg_terminate_backend(l.pid) FROM pg_catalog.pg_locks l
WHERE l.locktype = 'advisory' AND l.objsubid = 1 AND l.pid IS NOT NULL
  AND (l.classid::bigint << 32 | l.objid::bigint) = ANY (@tags::bigint[])
  AND l.database = (SELECT d.oid FROM pg_catalog.pg_database d WHERE d.datname = current_database());

-- name: AwaitGate :exec
-- Waits for the topic's open flushes. Claims queue behind it, hence the timeout.
SELECT outbox.set_local('{lock_timeout,250ms}'), pg_advisory_xact_lock(@gate::bigint);

-- name: RaiseToken :one
UPDATE outbox.topics SET token = token + 1, deposing = false WHERE name = @topic::text AND holder = @session_id::bigint
RETURNING token;

-- name: ReleaseTopic :exec
-- A token below 0 matches any.
UPDATE outbox.topics SET holder = NULL
WHERE name = @topic::text AND holder = @session_id::bigint AND (token = @token::bigint OR @token::bigint < 0);

-- name: LeasedTopics :many
SELECT name, token FROM outbox.topics WHERE holder = @session_id::bigint;

-- name: ShowsLease :one
SELECT EXISTS (SELECT 1 FROM outbox.topics WHERE name = @topic::text AND holder = @session_id::bigint AND token = @token::bigint);

-- name: TakenTopics :many
SELECT t.name FROM outbox.topics t
WHERE t.name = ANY (@topics::text[]) AND t.holder IN (SELECT s.id FROM outbox.live_sessions s);

-- name: MakeShared :one
-- Returns whether a live holder stands in the way.
WITH shared AS (
    UPDATE outbox.topics t SET exclusive = false, holder = NULL
    WHERE t.name = @topic::text AND NOT EXISTS (SELECT 1 FROM outbox.live_sessions s WHERE s.id = t.holder)
    RETURNING 1
)
SELECT (NOT EXISTS (SELECT 1 FROM shared) AND EXISTS (SELECT 1 FROM outbox.topics x WHERE x.name = @topic::text))::boolean AS held;
