-- name: Place :exec
-- Stores again the claimed messages that are not simply gone. The places are
-- those of internal/claim/settle.go, whose test sends a message to each.
-- One that returns to messages keeps its id: every snapshot sees its old row or
-- its new one, so no floor can have passed it.
WITH input AS (
    SELECT unnest(@places::text[]) AS place, unnest(@ids::bigint[]) AS id,
           unnest(@inserted_ats::timestamptz[]) AS inserted_at, unnest(@queued_ats::timestamptz[]) AS queued_at,
           unnest(@failed_ats::timestamptz[]) AS failed_at, unnest(@event_ids::uuid[]) AS event_id,
           unnest(@lanes::smallint[]) AS lane, unnest(@keys::text[]) AS key,
           unnest(@headers::bytea[]) AS headers, unnest(@payloads::bytea[]) AS payload,
           unnest(@attempts::integer[]) AS attempts, unnest(@last_errors::text[]) AS last_error,
           unnest(@delays::interval[]) AS delay
), ready AS (
    INSERT INTO outbox.messages (id, inserted_at, queued_at, event_id, lane, topic, key, headers, payload)
    SELECT i.id, i.inserted_at, i.queued_at, i.event_id, i.lane, @topic::text, i.key, i.headers, i.payload
    FROM input i WHERE i.place = 'ready'
), waiting AS (
    INSERT INTO outbox.waiting (id, inserted_at, queued_at, due_at, failed_at, event_id, attempts, lane, topic, key, last_error, headers, payload)
    SELECT i.id, i.inserted_at, coalesce(i.queued_at, i.inserted_at),
           CASE WHEN i.place = 'timer' THEN clock_timestamp() + i.delay END,
           CASE WHEN i.last_error <> '' THEN coalesce(i.failed_at, clock_timestamp()) END,
           i.event_id, i.attempts, i.lane, @topic::text, i.key, i.last_error, i.headers, i.payload
    FROM input i WHERE i.place IN ('timer', 'blocking', 'slow', 'behind')
), blocked AS (
    INSERT INTO outbox.holds AS h (topic, key, lane, from_id, message_id, due_at)
    SELECT @topic::text, i.key, i.lane, min(i.id),
           coalesce(min(i.id) FILTER (WHERE i.place = 'blocking'), min(-1) FILTER (WHERE i.place = 'slow'), 0),
           clock_timestamp() + max(i.delay)
    FROM input i WHERE i.place IN ('blocking', 'slow', 'behind') GROUP BY i.key, i.lane
    ON CONFLICT (topic, key) DO UPDATE SET
        from_id = least(h.from_id, excluded.from_id),
        message_id = CASE WHEN excluded.message_id = 0 THEN h.message_id ELSE excluded.message_id END,
        due_at = CASE WHEN excluded.message_id = 0 THEN h.due_at ELSE excluded.due_at END
    WHERE excluded.message_id <> 0 OR excluded.from_id < h.from_id
), dead AS (
    INSERT INTO outbox.dead (id, inserted_at, event_id, attempts, lane, topic, key, last_error, headers, payload)
    SELECT i.id, i.inserted_at, i.event_id, i.attempts, i.lane, @topic::text, i.key, i.last_error, i.headers, i.payload
    FROM input i WHERE i.place = 'dead'
)
INSERT INTO outbox.archive (id, inserted_at, event_id, lane, topic, key, headers, payload)
SELECT i.id, i.inserted_at, i.event_id, i.lane, @topic::text, i.key, i.headers, i.payload
FROM input i WHERE i.place = 'archive';

-- name: CheckToken :exec
SELECT outbox.check_token(@topic::text, @token::bigint);

-- name: UseGrace :execrows
-- Takes the one death that OutageGrace allows between two deliveries. renewed says
-- that the caller has just delivered. It gives way to a claim that is doing the same.
INSERT INTO outbox.troubles AS t (topic, grace_used)
SELECT @topic::text, true WHERE pg_try_advisory_xact_lock(@lock_key::bigint)
ON CONFLICT (topic) DO UPDATE SET grace_used = true WHERE NOT t.grace_used OR @renewed::boolean;

-- name: ClearTroubles :exec
-- Follows a delivery. If the row is locked, the next delivery does it.
UPDATE outbox.troubles t SET crashes = 0, grace_used = @grace_used::boolean, failing_since = NULL, failed_at = NULL, last_error = '', refusing = false
WHERE t.topic = (SELECT x.topic FROM outbox.troubles x WHERE x.topic = @topic::text FOR UPDATE SKIP LOCKED);

-- name: SaveOutages :many
-- Records that the topics' destinations are failing, and returns those that it wrote. An outage
-- keeps its first start, unless the record is left over from an earlier one. A claim that is using a
-- topic's grace has its row locked and may want another, so that topic is left out, or the two could deadlock.
INSERT INTO outbox.troubles AS t (topic, failing_since, failed_at, last_error, refusing, no_policy)
SELECT i.topic, least(old.failing_since, clock_timestamp() - i.age), clock_timestamp(), i.last_error, i.refusing OR old.refusing IS TRUE, i.no_policy
FROM (SELECT unnest(@topics::text[]) COLLATE "C" AS topic, unnest(@grace_locks::bigint[]) AS grace_lock, unnest(@ages::interval[]) AS age,
             unnest(@last_errors::text[]) AS last_error, unnest(@refusing::boolean[]) AS refusing, unnest(@inherited::boolean[]) AS inherited,
             unnest(@no_policy::boolean[]) AS no_policy) i
LEFT JOIN outbox.troubles old ON old.topic = i.topic AND (i.inherited OR old.failed_at > clock_timestamp() - i.age - @longest_gap::interval)
WHERE pg_try_advisory_xact_lock(i.grace_lock)
ORDER BY i.topic
ON CONFLICT (topic) DO UPDATE SET
    failing_since = excluded.failing_since, failed_at = excluded.failed_at, last_error = excluded.last_error, refusing = excluded.refusing,
    no_policy = excluded.no_policy
RETURNING t.topic;

-- name: EndOutages :exec
UPDATE outbox.troubles t SET failing_since = NULL, failed_at = NULL, last_error = ''
WHERE t.topic = ANY (ARRAY(
    SELECT x.topic FROM outbox.troubles x WHERE x.topic = ANY (@topics::text[]) AND x.failing_since IS NOT NULL AND NOT x.refusing
    FOR UPDATE SKIP LOCKED));
