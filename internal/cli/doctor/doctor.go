// Package doctor looks for what keeps an outbox from working well, and says
// what to do about each thing that it finds.
//
// [Run] goes through a list of checks, one after another. These always hold:
//
//   - It changes nothing in the database, so it is safe to run in production.
//   - Every check reports at least one [Finding], and every warning or failure
//     comes with a fix.
//   - A check that fails or hangs becomes a finding, and the others still run.
//   - Queries run in pgx's exec mode, which prepares no statement, because the
//     doctor has to work behind the very pooler that it reports.
//
// # Adding a check
//
//  1. Write its SQL in sqlc/doctor/ at the root of the repository, and run
//     "make generate", which adds a method to [doctorsql.Queries]. That SQL reads
//     PostgreSQL's catalogs, must work on every supported version, and takes the
//     schema's name as a parameter. To read the outbox's own tables, prefer the
//     public client, through exam.withClient.
//  2. Write a method of exam that returns its findings, or none if all is well.
//     Put it in the file for its subject: connection.go, settings.go, queue.go,
//     schema.go, move.go, vacuum.go or topics.go. A fix must be one that a relay's
//     user can apply too: SQL, a flag or a URL's parameter, not only a Go option.
//  3. Add a line to the list named checks, in doctor.go. A check may use what an
//     earlier one left in the exam, so their order matters.
//  4. Cause the condition on a real server in cmd/pgoutbox/doctor*_test.go, and
//     describe the check in docs/commands.md.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/doctor/doctorsql"
	"github.com/pgoutbox/pgoutbox/internal/cli/redact"
	"github.com/pgoutbox/pgoutbox/internal/cli/remedy"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
)

// checkTimeout keeps one blocked check from hiding the findings of the others.
const checkTimeout = 30 * time.Second

// Config names the outbox, and the limits beyond which something is a finding.
type Config struct {
	Schema string
	// MaxAge is how long a transaction may stay open, a message may wait, and a topic
	// may be critical before that is a failure.
	MaxAge time.Duration
	// MaxXIDLag is how many transactions a standby or replication slot may be behind.
	MaxXIDLag int64
	// MaxDeadRows is how many deleted rows a table may hold for vacuum.
	MaxDeadRows int64
}

// exam is one run of the doctor. Each check is a method of it.
type exam struct {
	Config

	pool    *pgxpool.Pool
	queries *doctorsql.Queries
	// relations names the outbox's own. The schema may hold the application's too.
	relations []string
	// preparesStatements is whether the user's URL would have pgx prepare statements.
	preparesStatements bool
	// What earlier checks learned, for the later ones.
	readOnly, queueCrowded, wakeUpsLost, schemaUsable bool
}

type check struct {
	name string
	run  func(*exam, context.Context) ([]Finding, error)
	// fine is what it means that run found nothing.
	fine string
}

// checks run, and are reported, in this order.
var checks = []check{
	{"server", (*exam).server, "The server is supported and accepts writes."},
	{"timeouts", (*exam).timeouts, "No timeout is set."},
	{"encoding", (*exam).encoding, "Connections speak UTF-8."},
	{"notify-queue", (*exam).notifyQueue, "The NOTIFY queue has room."},
	{"wake-ups", (*exam).wakeUps, "A notification reached a listener."},
	{"pooler", (*exam).pooler, "The connection goes straight to PostgreSQL."},
	{"schema", (*exam).schema, "The schema is up to date."},
	{"grants", (*exam).grants, "This role can produce, consume and operate."},
	{"subscriptions", (*exam).subscriptions, "No logical replication writes to the outbox."},
	{"ids", (*exam).ids, "New messages get higher ids than those in the tables."},
	{"transactions", (*exam).transactions, "No old transaction holds back vacuum or claims."},
	{"prepared", (*exam).prepared, "No prepared transaction has been left behind."},
	{"replication", (*exam).replication, "No slot or standby holds back vacuum."},
	{"dead-rows", (*exam).deadRows, "Vacuum keeps up."},
	{"topics", (*exam).topics, "No topic needs attention."},
}

// Run runs every check against the database of poolConfig. A check that cannot run is a finding, not an error.
func Run(ctx context.Context, poolConfig *pgxpool.Config, cfg Config) (Report, error) {
	e := &exam{Config: cfg, preparesStatements: slices.Contains(
		[]pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeDescribeExec},
		poolConfig.ConnConfig.DefaultQueryExecMode)}
	// The doctor has to work behind the very pooler that it reports.
	poolConfig = poolConfig.Copy()
	poolConfig.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec
	var err error
	if e.pool, err = pgxpool.NewWithConfig(ctx, poolConfig); err != nil {
		return Report{}, err
	}
	defer e.pool.Close()
	e.queries = doctorsql.New(e.pool)
	if e.relations, err = outboxRelations(); err != nil {
		return Report{}, err
	}

	var report Report
	for _, c := range checks {
		findings := e.run(ctx, c)
		if err := ctx.Err(); err != nil {
			return Report{}, err
		}
		report.add(c.name, findings)
	}
	return report, nil
}

// withClient calls fn with a client that changes nothing.
func (e *exam) withClient(ctx context.Context, fn func(*pgoutbox.Client) error) error {
	client, err := pgoutbox.New(ctx, e.pool, pgoutbox.WithSchema(e.Schema), pgoutbox.WithAutoMigrate(false), pgoutbox.WithMaintenance(false),
		pgoutbox.WithBehindAfter(e.MaxAge))
	if err != nil {
		return err
	}
	return errors.Join(fn(client), client.Close(ctx))
}

func (e *exam) run(ctx context.Context, c check) []Finding {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	findings, err := c.run(e, ctx)
	if err != nil {
		fix := "Deal with that error, and run the doctor again."
		if errors.Is(err, context.DeadlineExceeded) {
			fix = "Look for a lock that a migration or a VACUUM FULL holds, and run the doctor again."
		} else if dbwrap.Code(err) == dbwrap.QueryCanceled {
			fix = "Raise statement_timeout for this role or URL, or look for a lock that a migration holds. Then run the doctor again."
		}
		findings = append(findings, failure("The check could not run: "+redact.Text(err.Error()), fix))
	}
	if len(findings) == 0 {
		return []Finding{{Level: OK, Summary: c.fine}}
	}
	return findings
}

// command returns a command line that acts on this outbox, ready to paste.
func (e *exam) command(subcommand string) string {
	return remedy.Outbox{Schema: e.Schema}.Command(subcommand)
}

func (e *exam) quotedSchema() string { return pgx.Identifier{e.Schema}.Sanitize() }

// findEach turns each row of a query's result into a finding.
func findEach[Row any](rows []Row, err error, describe func(Row) Finding) ([]Finding, error) {
	if err != nil {
		return nil, fmt.Errorf("query the catalog: %w", err)
	}
	findings := make([]Finding, len(rows))
	for i, row := range rows {
		findings[i] = describe(row)
	}
	return findings, nil
}
