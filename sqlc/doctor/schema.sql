-- name: OutboxInstalled :one
-- The catalog answers even for a role that may not use the schema.
SELECT EXISTS (
    SELECT FROM pg_catalog.pg_tables WHERE schemaname = @schema_name::name AND tablename = 'pgoutbox_migrations'
);

-- name: MissingGrants :many
-- What the role lacks, as the middle of a GRANT statement for each object. The
-- schema comes first, since no other privilege is of use without it.
--
-- Each relation is paired with the privileges that its kind needs (r is a table,
-- S a sequence, v a view), and the pairs that the role has are dropped. WITH
-- ORDINALITY keeps the privileges in the order in which they are written here.
-- has_sequence_privilege fails on anything but a sequence, so a CASE guards it:
-- PostgreSQL may evaluate the sides of an AND in either order.
SELECT missing.clause::text
FROM (
    SELECT 1 AS part, NULL::"char" AS kind, n.nspname AS object_name,
           'USAGE ON SCHEMA ' || quote_ident(n.nspname) AS clause
    FROM pg_catalog.pg_namespace n
    WHERE n.nspname = @schema_name::name AND NOT has_schema_privilege(n.oid, 'USAGE')
    UNION ALL
    SELECT 2, c.relkind, c.relname,
           format('%s ON %s %I.%I', string_agg(needed.privilege, ', ' ORDER BY needed.place),
                  CASE c.relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END, n.nspname, c.relname)
    FROM pg_catalog.pg_class c
    JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    CROSS JOIN unnest(CASE
        WHEN c.relkind = 'v' OR c.relname = 'pgoutbox_migrations' THEN '{SELECT}'::text[]
        WHEN c.relkind = 'S' THEN '{USAGE,SELECT}'
        WHEN c.relkind = 'r' THEN '{SELECT,INSERT,UPDATE,DELETE}'
    END) WITH ORDINALITY AS needed (privilege, place)
    WHERE n.nspname = @schema_name::name AND c.relname = ANY (@relations::text[]) AND NOT CASE c.relkind
        WHEN 'S' THEN has_sequence_privilege(c.oid, needed.privilege)
        ELSE has_table_privilege(c.oid, needed.privilege)
    END
    GROUP BY n.nspname, c.relkind, c.relname
) missing
ORDER BY missing.part, missing.kind, missing.object_name;
