version: "2"
sql:
  - engine: postgresql
    schema: [prelude.sql, ../migrations, postlude.sql]
    queries: [queries, expanded]
    gen:
      go:
        package: dbsqlc
        out: ../internal/dbsqlc
        sql_package: pgx/v5
        omit_unused_structs: true
        omit_sqlc_version: true
        query_parameter_limit: 3
        overrides:
          - { db_type: pg_catalog.interval, go_type: time.Duration }
          - { db_type: interval, go_type: time.Duration }
