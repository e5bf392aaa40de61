package doctor

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgoutbox/pgoutbox"
)

const insufficientPrivilege = "42501"

func denied(err error) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.Code == insufficientPrivilege
}

func (e *exam) schema(ctx context.Context) ([]Finding, error) {
	var status pgoutbox.SchemaStatus
	// It is making the client that refuses a schema which can never work.
	err := e.withClient(ctx, func(*pgoutbox.Client) (err error) {
		status, err = pgoutbox.MigrationStatus(ctx, e.pool, pgoutbox.WithSchema(e.Schema))
		return err
	})
	e.schemaUsable = err == nil && status.Current >= status.Latest
	switch {
	case denied(err):
		return []Finding{skipped("This role may not read the schema's version.", "")}, nil
	case errors.Is(err, pgoutbox.ErrForeignSchema):
		return []Finding{failure(fmt.Sprintf("Schema %q holds the tables of something else.", e.Schema),
			"Give the outbox a schema of its own with --schema. If these are hatchet-dev/pgoutbox's, see: pgoutbox import --help")}, nil
	case errors.Is(err, pgoutbox.ErrSchemaTooNew):
		return []Finding{failure(fmt.Sprintf("Schema %q was migrated by a newer pgoutbox, and this one cannot use it.", e.Schema),
			"Upgrade this command, and any service that is as old.")}, nil
	case err != nil:
		return nil, err
	case status.Current < status.Latest:
		summary := fmt.Sprintf("Schema %q is at version %d, and needs version %d.", e.Schema, status.Current, status.Latest)
		if status.Current == 0 {
			summary = fmt.Sprintf("There is no outbox in schema %q.", e.Schema)
		}
		return []Finding{failure(summary, "Check --schema and the database's name. If they are right, run: "+e.command("migrate"))}, nil
	case status.Current > status.Latest:
		return []Finding{warning(fmt.Sprintf("Schema %q is at version %d, which is newer than this pgoutbox, but compatible.", e.Schema, status.Current),
			"Upgrade this command, so that it checks all of the schema.")}, nil
	}
	return nil, nil
}

// missingGrants lists what the role lacks, as the middle of a GRANT statement for each object.
const missingGrants = `
	SELECT 'USAGE ON SCHEMA ' || quote_ident(nspname)
	FROM pg_namespace WHERE nspname = $1 AND NOT has_schema_privilege(oid, 'USAGE')
	UNION ALL (
		SELECT format('%s ON %s %I.%I', string_agg(privilege, ', ' ORDER BY position),
		              CASE c.relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END, $1::text, c.relname)
		FROM pg_class c
		JOIN pg_namespace n ON n.oid = c.relnamespace
		CROSS JOIN unnest(CASE
			WHEN c.relkind = 'v' OR c.relname = 'pgoutbox_migrations' THEN '{SELECT}'::text[]
			WHEN c.relkind = 'S' THEN '{USAGE,SELECT}'
			WHEN c.relkind = 'r' THEN '{SELECT,INSERT,UPDATE,DELETE}'
		END) WITH ORDINALITY AS needed (privilege, position)
		WHERE n.nspname = $1 AND c.relname = ANY ($2::text[]) AND NOT CASE c.relkind
			WHEN 'S' THEN has_sequence_privilege(c.oid, privilege)
			ELSE has_table_privilege(c.oid, privilege)
		END
		GROUP BY c.relkind, c.relname ORDER BY c.relkind, c.relname
	)`

var createdRelation = regexp.MustCompile(`CREATE (?:UNLOGGED )?(?:TABLE|VIEW|SEQUENCE) "?outbox"?\.(\w+)`)

// outboxRelations reads the names from the migrations, so that it cannot fall behind them.
func outboxRelations() (names []string, err error) {
	script, err := pgoutbox.MigrationSQL(0)
	for _, match := range createdRelation.FindAllStringSubmatch(script, -1) {
		names = append(names, match[1])
	}
	return names, err
}

func (e *exam) grants(ctx context.Context) ([]Finding, error) {
	var (
		role      string
		installed bool
	)
	err := e.pool.QueryRow(ctx, `
		SELECT quote_ident(current_user), EXISTS (
			SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'pgoutbox_migrations')`, e.Schema).Scan(&role, &installed)
	if err != nil {
		return nil, err
	}
	if !installed {
		return []Finding{skipped("The outbox is not installed.", "")}, nil
	}
	rows, err := e.pool.Query(ctx, missingGrants, e.Schema, e.relations)
	if err != nil {
		return nil, err
	}
	missing, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil || len(missing) == 0 {
		return nil, err
	}
	summary := fmt.Sprintf("Role %s cannot consume or operate the outbox: it lacks %s", role, missing[0])
	fix := "GRANT " + strings.Join(missing, " TO "+role+"; GRANT ") + " TO " + role + ";"
	if len(missing) > 1 {
		summary += fmt.Sprintf(", and privileges on %d more", len(missing)-1)
	}
	if len(missing) > 2 {
		fix = fmt.Sprintf("GRANT USAGE ON SCHEMA %[1]s TO %[2]s; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA %[1]s TO %[2]s; "+
			"GRANT USAGE, SELECT ON ALL SEQUENCES IN SCHEMA %[1]s TO %[2]s;", e.quotedSchema(), role)
	}
	return []Finding{failure(summary+".", "Unless the role only produces, run as the schema's owner: "+fix)}, nil
}
