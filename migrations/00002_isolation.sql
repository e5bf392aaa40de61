-- +goose Up

SET LOCAL lock_timeout = '100ms';

-- This only adds relations. Changing one would have to wait for every open flush.

-- A row per detached call. Its message is in waiting meanwhile, due at ends_at,
-- so a client that does not know this table still delivers it in the end.
CREATE TABLE outbox.calls (
    id         bigint      PRIMARY KEY, -- the message
    session_id bigint      NOT NULL, -- 0 if its client has none, or has lost it: then only ends_at frees it
    token      bigint      NOT NULL, -- tells this call from a later one for the same message
    ends_at    timestamptz NOT NULL,
    lane       smallint    NOT NULL,
    topic      text        COLLATE "C" NOT NULL,
    key        text        COLLATE "C" NOT NULL
) WITH (vacuum_truncate = false);

CREATE VIEW outbox.running_calls AS
SELECT c.id FROM outbox.calls c
WHERE c.ends_at > statement_timestamp()
  AND (c.session_id = 0 OR (SELECT true FROM outbox.live_sessions s WHERE s.id = c.session_id));

-- What has gone wrong on a topic since its last delivery.
CREATE TABLE outbox.troubles (
    topic      text    COLLATE "C" PRIMARY KEY,
    grace_used boolean NOT NULL DEFAULT false, -- a message has died under OutageGrace
    crashes    integer NOT NULL DEFAULT 0
);

-- How many crashes a message has been near. From the third on, claims take care with it.
CREATE TABLE outbox.crash_counts (
    topic      text        COLLATE "C" NOT NULL,
    id         bigint      NOT NULL,
    -- True if it was being sent itself. False if it was the first of a batch, which
    -- may have crashed at any of its messages.
    in_flight  boolean     NOT NULL,
    crashes    integer     NOT NULL DEFAULT 1,
    on_trial   integer     NOT NULL DEFAULT 0, -- how many came while it was on trial
    counted_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (topic, id, in_flight)
) WITH (vacuum_truncate = false);
CREATE INDEX crash_counts_high ON outbox.crash_counts (topic, in_flight) WHERE crashes >= 3;

-- +goose StatementBegin
-- Roles that were granted the tables one by one must go on working. Whoever may
-- use holds may use the new relations in the same way.
DO $$
DECLARE
    granted record;
BEGIN
    FOR granted IN
        SELECT a.privilege_type AS privilege, CASE WHEN a.grantee = 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS role
        FROM pg_catalog.pg_class c, aclexplode(coalesce(c.relacl, acldefault('r', c.relowner))) a
        WHERE c.oid = 'outbox.holds'::regclass
    LOOP
        EXECUTE format('GRANT %s ON outbox.calls, outbox.running_calls, outbox.troubles, outbox.crash_counts TO %s', granted.privilege, granted.role);
    END LOOP;
END
$$;
-- +goose StatementEnd

UPDATE outbox.settings SET schema_version = 2, oldest_client = 1;
