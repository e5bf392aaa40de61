-- name: MissingIndexes :many
-- Those of the indexes that are not there, or are invalid because their build has not finished.
-- Another role's build shows nothing but its pid, so its table is found through its lock.
SELECT wanted.name::text AS name, (i.indexrelid IS NOT NULL)::boolean AS invalid,
       (pg_has_role(t.relowner, 'USAGE') AND has_schema_privilege(n.oid, 'CREATE')
        AND NOT current_setting('transaction_read_only')::boolean)::boolean AS may_build,
       EXISTS (SELECT 1 FROM pg_catalog.pg_stat_progress_create_index p
               WHERE p.datname = current_database()
                 AND EXISTS (SELECT 1 FROM pg_catalog.pg_locks l WHERE l.pid = p.pid AND l.relation = t.oid)) AS table_busy
FROM (SELECT unnest(@names::text[]) AS name, unnest(@tables::text[]) AS table_name) wanted
JOIN pg_catalog.pg_namespace n ON n.nspname = @schema_name::text
JOIN pg_catalog.pg_class t ON t.relnamespace = n.oid AND t.relname = wanted.table_name
LEFT JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.name
LEFT JOIN pg_catalog.pg_index i ON i.indexrelid = c.oid AND i.indrelid = t.oid
WHERE i.indisvalid IS NOT TRUE
ORDER BY wanted.name;
