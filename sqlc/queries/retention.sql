-- name: SweepDepartures :execrows
DELETE FROM outbox.departures d WHERE d.ctid = ANY (ARRAY(
    SELECT x.ctid FROM outbox.departures x WHERE x.left_at < statement_timestamp() - interval '30 days'
    LIMIT @max_rows::integer FOR UPDATE SKIP LOCKED));
