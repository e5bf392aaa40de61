package doctor

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
)

// A transaction that has taken a message id holds this lock until it ends, and
// until then consumers cannot stop looking at the ids after it.
const idHolders = `
	WITH id_holders AS MATERIALIZED (
		SELECT l.pid, l.virtualtransaction
		FROM pg_locks l
		JOIN pg_class c ON c.oid = l.relation
		JOIN pg_namespace n ON n.oid = c.relnamespace
		JOIN pg_database d ON d.oid = l.database
		WHERE n.nspname = $1 AND c.relname = 'message_ids' AND l.mode = 'RowExclusiveLock' AND d.datname = current_database()
	)`

// A snapshot holds back vacuum in its own database. A transaction that has
// written does so everywhere, through the snapshots that others take.
const holdsBackVacuum = `
	pid <> pg_backend_pid() AND (backend_xid IS NOT NULL OR backend_xmin IS NOT NULL AND datname = current_database())`

func effect(holdsIDs bool) string {
	if holdsIDs {
		return "It has added messages, so it slows every claim, and it holds back vacuum."
	}
	return "It holds back vacuum."
}

func seconds(s float64) string { return terminal.Duration(time.Duration(s * float64(time.Second))) }

func (e *exam) transactions(ctx context.Context) ([]Finding, error) {
	type transaction struct {
		PID                      int
		Role, Application, State string
		Age                      float64
		HoldsIDs                 bool
	}
	findings, err := findEach(ctx, e, func(t transaction) Finding {
		return warning(
			fmt.Sprintf("The transaction of pid %d (role %q, application %q, %s) has been open for %s. %s",
				t.PID, t.Role, t.Application, t.State, seconds(t.Age), effect(t.HoldsIDs)),
			fmt.Sprintf("Let it finish, or roll it back with: SELECT pg_terminate_backend(%d);", t.PID))
	}, idHolders+`
		SELECT pid, coalesce(usename, '')::text, application_name, coalesce(state, 'active'),
		       extract(epoch FROM now() - xact_start)::float8, EXISTS (SELECT FROM id_holders h WHERE h.pid = a.pid)
		FROM pg_stat_activity a
		WHERE xact_start < now() - make_interval(secs => $2) AND backend_type = 'client backend'
		  AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum) AND `+holdsBackVacuum+`
		ORDER BY xact_start LIMIT 10`, e.Schema, e.MaxAge.Seconds())
	if err != nil {
		return nil, err
	}

	// Other roles' sessions show their transaction ids, but not when they began.
	var hidden int64
	var role string
	err = e.pool.QueryRow(ctx, `
		SELECT count(*), quote_ident(current_user) FROM pg_stat_activity
		WHERE backend_type IS NULL AND usename IS NOT NULL AND `+holdsBackVacuum).Scan(&hidden, &role)
	if hidden > 0 {
		findings = append(findings, skipped(
			fmt.Sprintf("This role cannot see the age of %s of other roles.", terminal.Plural(hidden, "open transaction")),
			"To include them: GRANT pg_read_all_stats TO "+role+";"))
	}
	return findings, err
}

func (e *exam) prepared(ctx context.Context) ([]Finding, error) {
	type transaction struct {
		GID, Database string
		Age           float64
		HoldsIDs      bool
	}
	// A prepared transaction's locks have no pid. The lock on its own id ties them to it.
	return findEach(ctx, e, func(t transaction) Finding {
		return warning(
			fmt.Sprintf("Transaction %s was prepared %s ago in database %q. %s", t.GID, seconds(t.Age), t.Database, effect(t.HoldsIDs)),
			fmt.Sprintf("Ask its coordinator how it ended, then run in that database: COMMIT PREPARED %[1]s; or ROLLBACK PREPARED %[1]s;", t.GID))
	}, idHolders+`
		SELECT quote_literal(gid), database::text, extract(epoch FROM now() - prepared)::float8, EXISTS (
			SELECT FROM pg_locks own JOIN id_holders h USING (virtualtransaction)
			WHERE own.transactionid = p.transaction AND own.pid IS NULL AND h.pid IS NULL)
		FROM pg_prepared_xacts p
		WHERE prepared < now() - make_interval(secs => $2)
		ORDER BY prepared LIMIT 10`, e.Schema, e.MaxAge.Seconds())
}

func (e *exam) replication(ctx context.Context) ([]Finding, error) {
	type slot struct {
		Name              string
		Active, HoldsRows bool
		Lag               int64
	}
	slots, err := findEach(ctx, e, func(s slot) Finding {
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
	}, `
		SELECT slot_name::text, active, xmin IS NOT NULL, greatest(age(xmin), age(catalog_xmin))
		FROM pg_replication_slots
		WHERE greatest(age(xmin), age(catalog_xmin)) > CASE WHEN active THEN $1::bigint ELSE -1 END
		ORDER BY slot_name`, e.MaxXIDLag)
	if err != nil {
		return nil, err
	}

	// A standby with no slot leaves its feedback on the process that serves it.
	type standby struct {
		Name string
		Lag  int64
	}
	standbys, err := findEach(ctx, e, func(s standby) Finding {
		return warning(fmt.Sprintf("Standby %q holds back vacuum by %s.", s.Name, terminal.Plural(s.Lag, "transaction")),
			"End the long query on that standby, or turn off its hot_standby_feedback.")
	}, `
		SELECT application_name, age(backend_xmin) FROM pg_stat_replication
		WHERE age(backend_xmin) > $1::bigint ORDER BY application_name`, e.MaxXIDLag)
	return append(slots, standbys...), err
}

func (e *exam) deadRows(ctx context.Context) ([]Finding, error) {
	var autovacuum bool
	err := e.pool.QueryRow(ctx, "SELECT current_setting('autovacuum')::bool AND current_setting('track_counts')::bool").Scan(&autovacuum)
	if err != nil {
		return nil, err
	}
	var findings []Finding
	if !autovacuum {
		findings = append(findings, warning("Autovacuum is off, so delivered messages keep their space.",
			"Set autovacuum and track_counts to on in the server's configuration."))
	}

	exempt, err := findEach(ctx, e, func(t struct{ Name string }) Finding {
		return warning(fmt.Sprintf("Autovacuum is off for table %s.", t.Name), fmt.Sprintf("Run: ALTER TABLE %s RESET (autovacuum_enabled);", t.Name))
	}, `
		SELECT format('%I.%I', n.nspname, c.relname)
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, pg_options_to_table(c.reloptions)
		WHERE n.nspname = $1 AND c.relname = ANY ($2::text[])
		  AND CASE option_name WHEN 'autovacuum_enabled' THEN NOT option_value::bool END
		ORDER BY 1`, e.Schema, e.relations)
	if err != nil {
		return findings, err
	}

	type table struct {
		Name       string
		Dead, Live int64
		Vacuumed   *float64
	}
	bloated, err := findEach(ctx, e, func(t table) Finding {
		vacuumed := "has never been vacuumed"
		if t.Vacuumed != nil {
			vacuumed = "was last vacuumed " + seconds(*t.Vacuumed) + " ago"
		}
		return warning(fmt.Sprintf("Table %s has about %d dead rows to %d live ones, and %s.", t.Name, t.Dead, t.Live, vacuumed),
			fmt.Sprintf("Deal with anything above that holds back vacuum, then run: VACUUM %s;", t.Name))
	}, `
		SELECT format('%I.%I', schemaname, relname), n_dead_tup, n_live_tup,
		       extract(epoch FROM now() - greatest(last_vacuum, last_autovacuum))::float8
		FROM pg_stat_all_tables
		WHERE schemaname = $1 AND relname = ANY ($2::text[]) AND n_dead_tup > greatest($3::bigint, n_live_tup)
		ORDER BY 1`, e.Schema, e.relations, e.MaxDeadRows)
	return slices.Concat(findings, exempt, bloated), err
}
