-- name: MessageIDs :one
-- The highest id in the tables, and the one that the sequence will issue next.
-- A sequence is read as it is now, after the snapshot of the tables was taken, so
-- a producer that adds meanwhile cannot make it look behind.
--
-- The archive can be huge and has no index on id. Ids rise with time, so only
-- the latest deliveries of each topic are read.
SELECT coalesce(greatest(
           (SELECT max(m.id) FROM outbox.messages m),
           (SELECT max(w.id) FROM outbox.waiting w),
           (SELECT max(d.id) FROM outbox.dead d),
           (SELECT max(latest.id)
            FROM outbox.topics t
            CROSS JOIN LATERAL (
                SELECT a.id FROM outbox.archive a WHERE a.topic = t.name ORDER BY a.delivered_at DESC LIMIT 10000
            ) latest)
       ), 0)::bigint AS highest,
       (s.last_value + s.is_called::integer)::bigint AS next
FROM outbox.message_ids s;

-- name: Subscriptions :many
-- The logical replication subscriptions that write to any of the outbox's tables.
SELECT DISTINCT quote_ident(s.subname)::text AS quoted_name, s.subenabled::boolean AS enabled
FROM pg_catalog.pg_subscription_rel r
JOIN pg_catalog.pg_subscription s ON s.oid = r.srsubid
JOIN pg_catalog.pg_class c ON c.oid = r.srrelid
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = @schema_name::name AND c.relname = ANY (@relations::text[])
ORDER BY quoted_name;
