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

  # The command's queries have packages of their own, so the library does not carry them.
  - engine: postgresql
    schema: [prelude.sql, ../migrations, postlude.sql]
    queries: doctor
    gen:
      go:
        package: doctorsql
        out: ../internal/cli/doctor/doctorsql
        sql_package: pgx/v5
        omit_unused_structs: true
        omit_sqlc_version: true
        query_parameter_limit: 3
        initialisms: [id, gid, pid]
        rename: { holds_ids: HoldsIDs }

  - engine: postgresql
    schema: [prelude.sql, ../migrations, importer/hatchet_schema.sql]
    queries: importer/queries.sql
    gen:
      go:
        package: importersql
        out: ../internal/cli/importer/importersql
        sql_package: pgx/v5
        omit_unused_structs: true
        omit_sqlc_version: true
        query_parameter_limit: 3
        initialisms: [id, ttl]
        rename: { ids: IDs }
        overrides:
          - { db_type: pg_catalog.timestamptz, go_type: time.Time }
          - { db_type: timestamptz, go_type: time.Time }
