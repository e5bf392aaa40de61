package doctor

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/cli/doctor/doctorsql"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
)

func effect(holdsIDs bool) string {
	if holdsIDs {
		return "It holds back vacuum. It has added messages, so claims will be slow for a moment when it ends."
	}
	return "It holds back vacuum."
}

func seconds(s float64) string { return terminal.Duration(time.Duration(s * float64(time.Second))) }

func (e *exam) transactions(ctx context.Context) ([]Finding, error) {
	old, err := e.queries.OldTransactions(ctx, e.MaxAge.Seconds(), e.Schema)
	findings, err := findEach(old, err, func(t doctorsql.OldTransactionsRow) Finding {
		return warning(
			fmt.Sprintf("The transaction of pid %d (role %q, application %q, %s) has been open for %s. %s",
				t.PID, t.Role, t.Application, t.State, seconds(t.AgeSeconds), effect(t.HoldsIDs)),
			fmt.Sprintf("Let it finish, or roll it back with: SELECT pg_terminate_backend(%d);", t.PID))
	})
	if err != nil {
		return nil, err
	}

	hidden, err := e.queries.CountHiddenTransactions(ctx)
	if err != nil || hidden == 0 {
		return findings, err
	}
	role, err := e.queries.QuotedRole(ctx)
	if err != nil {
		return findings, err
	}
	return append(findings, skipped(
		fmt.Sprintf("This role cannot see the age of %s of other roles.", terminal.Plural(hidden, "open transaction")),
		"To include them: GRANT pg_read_all_stats TO "+role+";")), nil
}

func (e *exam) prepared(ctx context.Context) ([]Finding, error) {
	old, err := e.queries.OldPreparedTransactions(ctx, e.MaxAge.Seconds(), e.Schema)
	return findEach(old, err, func(t doctorsql.OldPreparedTransactionsRow) Finding {
		return warning(
			fmt.Sprintf("Transaction %s was prepared %s ago in database %q. %s", t.QuotedGID, seconds(t.AgeSeconds), t.Database, effect(t.HoldsIDs)),
			fmt.Sprintf("Ask its coordinator how it ended, then run in that database: COMMIT PREPARED %[1]s; or ROLLBACK PREPARED %[1]s;", t.QuotedGID))
	})
}

func (e *exam) replication(ctx context.Context) ([]Finding, error) {
	slots, err := e.queries.LaggingSlots(ctx, e.MaxXIDLag)
	ofSlots, err := findEach(slots, err, func(s doctorsql.LaggingSlotsRow) Finding {
		held := "vacuum of the system catalogs"
		if s.HoldsRows {
			held = "vacuum of every table"
		}
		state, fix := "is in use but", "Find out why its standby or subscriber is behind."
		if !s.Active {
			state, fix = "is not in use and", "Start its standby or subscriber, or if that is gone for good: SELECT pg_drop_replication_slot('"+s.Name+"');"
		}
		return warning(fmt.Sprintf("Replication slot %q %s is %s behind. It holds back %s.",
			s.Name, state, terminal.Plural(s.Lag, "transaction"), held), fix)
	})
	if err != nil {
		return nil, err
	}

	standbys, err := e.queries.LaggingStandbys(ctx, e.MaxXIDLag)
	ofStandbys, err := findEach(standbys, err, func(s doctorsql.LaggingStandbysRow) Finding {
		return warning(fmt.Sprintf("Standby %q holds back vacuum by %s.", s.Name, terminal.Plural(s.Lag, "transaction")),
			"End the long query on that standby, or turn off its hot_standby_feedback.")
	})
	return append(ofSlots, ofStandbys...), err
}

func (e *exam) deadRows(ctx context.Context) ([]Finding, error) {
	autovacuum, err := e.queries.AutovacuumRuns(ctx)
	if err != nil {
		return nil, err
	}
	var findings []Finding
	if !autovacuum {
		findings = append(findings, warning("Autovacuum is off, so delivered messages keep their space.",
			"Set autovacuum and track_counts to on in the server's configuration."))
	}

	names, err := e.queries.TablesWithoutAutovacuum(ctx, e.Schema, e.relations)
	exempt, err := findEach(names, err, func(name string) Finding {
		return warning(fmt.Sprintf("Autovacuum is off for table %s.", name), fmt.Sprintf("Run: ALTER TABLE %s RESET (autovacuum_enabled);", name))
	})
	if err != nil {
		return findings, err
	}

	tables, err := e.queries.BloatedTables(ctx, e.Schema, e.relations, e.MaxDeadRows)
	bloated, err := findEach(tables, err, func(t doctorsql.BloatedTablesRow) Finding {
		vacuumed := "has never been vacuumed"
		if t.Vacuumed {
			vacuumed = "was last vacuumed " + seconds(t.SecondsSinceVacuum) + " ago"
		}
		return warning(fmt.Sprintf("Table %s has about %d dead rows to %d live ones, and %s.", t.QuotedName, t.DeadRows, t.LiveRows, vacuumed),
			fmt.Sprintf("Deal with anything above that holds back vacuum, then run: VACUUM %s;", t.QuotedName))
	})
	return slices.Concat(findings, exempt, bloated), err
}
