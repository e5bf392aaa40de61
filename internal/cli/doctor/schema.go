package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/installed"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/schema"
)

func denied(err error) bool { return dbwrap.Code(err) == dbwrap.InsufficientPrivilege }

func (e *exam) schema(ctx context.Context) ([]Finding, error) {
	status, err := installed.Read(ctx, e.pool, e.Schema)
	if err == nil && !status.RowsMissing {
		// It is making the client that refuses a schema which can never work.
		err = e.withClient(ctx, func(*pgoutbox.Client) error { return nil })
	}
	e.schemaUsable = err == nil && !status.RowsMissing && status.Current >= status.Latest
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
	case status.RowsMissing:
		return []Finding{failure(
			fmt.Sprintf("Schema %q has its tables, but lacks the rows that its migrations wrote. A TRUNCATE or a schema-only dump leaves it so.", e.Schema),
			"Unless its rows are about to be copied in, start a client or run: "+e.command("migrate"))}, nil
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
	return e.indexes(ctx)
}

// indexes looks for those that a migration leaves out on large tables.
func (e *exam) indexes(ctx context.Context) ([]Finding, error) {
	script, err := pgoutbox.MigrationSQL(0, pgoutbox.WithSchema(e.Schema))
	if err != nil {
		return nil, err
	}
	missing, err := schema.MissingIndexes(ctx, e.pool, script)
	if err != nil || len(missing) == 0 {
		return nil, err
	}
	var problems, statements []string
	for _, index := range missing {
		problem := " is missing"
		if index.Invalid {
			problem = " is invalid"
		}
		problems, statements = append(problems, index.Name+problem), append(statements, index.Statements()...)
	}
	if slices.ContainsFunc(missing, func(i schema.Index) bool { return i.Building }) {
		return []Finding{warning("The indexes for finding a dead or archived message are being built, and searches are slow until then.",
			"Wait. A build waits for the transactions that were open before it: see the view pg_stat_progress_create_index.")}, nil
	}
	return []Finding{warning("Finding a dead or archived message is slow: the index "+strings.Join(problems, ", ")+".",
		"As the schema's owner, run "+e.command("migrate")+", or each of these by itself: "+strings.Join(statements, " "))}, nil
}

// outboxRelations names the tables, views and sequences that the migrations create.
func outboxRelations() ([]string, error) {
	script, err := pgoutbox.MigrationSQL(0)
	return schema.Relations(script), err
}

func (e *exam) grants(ctx context.Context) ([]Finding, error) {
	installed, err := e.queries.OutboxInstalled(ctx, e.Schema)
	if err != nil {
		return nil, err
	}
	if !installed {
		return []Finding{skipped("The outbox is not installed.", "")}, nil
	}
	missing, err := e.queries.MissingGrants(ctx, e.Schema, e.relations)
	if err != nil || len(missing) == 0 {
		return nil, err
	}
	role, err := e.queries.QuotedRole(ctx)
	if err != nil {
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
