version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - misspell
    - nilerr
    - nolintlint
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
        - (github.com/jackc/pgx/v5.Tx).Rollback
        - (*database/sql.Tx).Rollback
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      rules:
        # scripts/check-imports checks the same boundary through indirect imports.
        core:
          files:
            - ${config-path}/*.go
            - ${config-path}/outboxtest/*.go
            - ${config-path}/internal/**
            - "!${config-path}/internal/{cli,testenv}/**"
          deny:
            - { pkg: github.com/twmb/franz-go, desc: broker clients belong in destinations/ }
            - { pkg: github.com/nats-io, desc: broker clients belong in destinations/ }
            - { pkg: github.com/rabbitmq, desc: broker clients belong in destinations/ }
            - { pkg: github.com/redis, desc: broker clients belong in destinations/ }
            - { pkg: go.opentelemetry.io, desc: OpenTelemetry belongs in outboxotel/ }
            - { pkg: github.com/prometheus, desc: metrics belong in the command }
        # The rest keep imports running one way. docs/contributing/architecture.md has the picture.
        library:
          files:
            - "${config-path}/**"
            - "!${config-path}/{cmd,examples,bench,e2e,internal/cli,internal/testenv}/**"
            - "!$test"
          deny:
            - { pkg: github.com/pgoutbox/pgoutbox/internal/cli/, desc: only the command may use this }
            - { pkg: github.com/pgoutbox/pgoutbox/internal/testenv/, desc: the library never starts a server }
        # The root wires the engine together, and runs no SQL itself.
        root:
          files:
            - "${config-path}/*.go"
          deny:
            - { pkg: github.com/pgoutbox/pgoutbox/internal/claim$, desc: this belongs in an engine package }
            - { pkg: github.com/pgoutbox/pgoutbox/internal/floor$, desc: this belongs in an engine package }
            - { pkg: github.com/pgoutbox/pgoutbox/internal/dbsqlc$, desc: this belongs in an engine package }
        # Each rule from here on keeps one layer from being imported by those beside or below it.
        jobs:
          files:
            - "${config-path}/internal/**"
            - "!${config-path}/internal/{cli,testenv,integration,triage}/**"
          deny:
            - { pkg: github.com/pgoutbox/pgoutbox$, desc: the engine is never handed the client }
            - { pkg: github.com/pgoutbox/pgoutbox/internal/produce$, desc: only the root may use this }
            - { pkg: github.com/pgoutbox/pgoutbox/internal/consume$, desc: only the root may use this }
            - { pkg: github.com/pgoutbox/pgoutbox/internal/maintain$, desc: only the root may use this }
            - { pkg: github.com/pgoutbox/pgoutbox/internal/operate$, desc: only the root may use this }
            - { pkg: github.com/pgoutbox/pgoutbox/internal/inbox$, desc: only the root may use this }
        delivery:
          files:
            - "${config-path}/internal/**"
            - "!${config-path}/internal/{cli,testenv,integration}/**"
            - "!${config-path}/internal/consume/**"
          deny:
            - { pkg: github.com/pgoutbox/pgoutbox/internal/delivery$, desc: only the root and consume may use this }
            - { pkg: github.com/pgoutbox/pgoutbox/internal/lease$, desc: only the root and consume may use this }
        mechanisms:
          files:
            - "${config-path}/internal/{claim,census,scan,session,notify,schema,floor,dbwrap,dbsqlc,lane,headers,pattern,verdict,support}/**"
            - "!$test"
          deny:
            - { pkg: github.com/pgoutbox/pgoutbox/internal/claim$, desc: this is not below the importer }
            - { pkg: github.com/pgoutbox/pgoutbox/internal/session$, desc: this is not below the importer }
            - { pkg: github.com/pgoutbox/pgoutbox/internal/notify$, desc: this is not below the importer }
            - { pkg: github.com/pgoutbox/pgoutbox/internal/schema$, desc: this is not below the importer }
        database:
          files:
            - "${config-path}/internal/{floor,dbwrap,dbsqlc,lane,headers,pattern,verdict,support}/**"
          deny:
            - { pkg: github.com/pgoutbox/pgoutbox/internal/census$, desc: this is not below the importer }
            - { pkg: github.com/pgoutbox/pgoutbox/internal/floor$, desc: this is not below the importer }
            - { pkg: github.com/pgoutbox/pgoutbox/internal/dbwrap$, desc: this is not below the importer }
            - { pkg: github.com/pgoutbox/pgoutbox/internal/rules$, desc: this is not below the importer }
        # The rules stay pure, so that a simulation can run them.
        rules:
          files:
            - "${config-path}/internal/rules/**"
            - "!$test"
          list-mode: strict
          allow: [cmp, hash/fnv, math, slices, strconv, time, github.com/pgoutbox/pgoutbox/internal/verdict, github.com/pgoutbox/pgoutbox/internal/support/backoff]
        leaves:
          files:
            - "${config-path}/internal/{floor,lane,headers,pattern,verdict,support}/**"
          deny:
            - { pkg: github.com/pgoutbox/pgoutbox/internal/dbsqlc$, desc: these packages run no SQL }

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
