package environment

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

const forbidDDL = `
CREATE FUNCTION forbid() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'ran %', tg_tag; END $$;
CREATE EVENT TRIGGER forbid ON ddl_command_start EXECUTE FUNCTION forbid()`

// documentedSQL returns the n SQL blocks of a section of the manual's page on production.
func documentedSQL(t *testing.T, heading string, n int) []string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(clitest.Root(t), "docs", "production.md"))
	must(t, err)
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	var blocks []string
	for _, match := range regexp.MustCompile("(?s)```sql\n(.*?)```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, match[1])
	}
	if len(blocks) != n {
		t.Fatalf("the section %q has %d SQL blocks, want %d", heading, len(blocks), n)
	}
	return blocks
}

func TestDocumentedGrants(t *testing.T) {
	t.Parallel()
	const roles = "outbox_owner, outbox_worker, outbox_producer"
	grants := documentedSQL(t, "Grants", 3)
	asAdmin, asOwner, forReplacing := grants[0], grants[1], grants[2]
	databaseURL := pgtest.Database(t)
	admin := pgtest.PoolAt(t, databaseURL)
	for role := range strings.SplitSeq(roles, ", ") {
		execute(t, admin, "CREATE ROLE "+role+" LOGIN")
	}
	t.Cleanup(func() {
		_, err := admin.Exec(context.Background(), "DROP EVENT TRIGGER IF EXISTS forbid; DROP SCHEMA IF EXISTS outbox CASCADE; DROP ROLE "+roles)
		must(t, err)
	})
	as := func(role string) func(*pgxpool.Config) { return func(c *pgxpool.Config) { c.ConnConfig.User = role } }
	neverDenied := onError(dbwrap.InsufficientPrivilege, func(err *pgconn.PgError) { t.Error(err) })

	owner := pgtest.PoolAt(t, databaseURL, as("outbox_owner"), neverDenied)
	if query[bool](t, owner, "SELECT has_database_privilege(current_database(), 'CREATE')") {
		t.Fatal("the owner has CREATE on the database")
	}
	execute(t, admin, asAdmin)
	must(t, pgoutbox.Migrate(t.Context(), owner))
	execute(t, owner, asOwner)

	execute(t, admin, forbidDDL)
	must(t, pgoutbox.Migrate(t.Context(), owner))
	workers := pgtest.PoolAt(t, databaseURL, as("outbox_worker"), neverDenied)
	producers := pgtest.PoolAt(t, databaseURL, as("outbox_producer"), neverDenied)
	worker := newApp(t, workers, tourOptions(wakeUps(t, workers))...)
	producer := newApp(t, producers, wakeUps(t, producers), pgoutbox.WithMaintenance(false))
	tour(t, producer, worker, newApp(t, workers, tourOptions()...))
	must(t, producer.Health().Err())

	execute(t, producers, "SELECT outbox.add_message('sql', 'now'), outbox.add_message('sql', 'later', delay => '1 ms', dedup_key => 'k')")
	fromSQL := worker.subscribe("sql", fastPolling)
	fromSQL.await("now")
	fromSQL.await("later")

	execute(t, admin, "ALTER EVENT TRIGGER forbid DISABLE")
	execute(t, owner, forReplacing)
	execute(t, admin, "ALTER EVENT TRIGGER forbid ENABLE")
	producer.add("reminders", pgoutbox.MessageOpts{Payload: []byte("first"), Delay: time.Hour, ReplaceKey: "k"})
	execute(t, producers, "SELECT outbox.add_message('reminders', 'moved', delay => '1 hour', replace_key => 'k')")
	if !query[bool](t, producers, "SELECT outbox.cancel_message('reminders', 'k')") {
		t.Error("the producer found nothing to cancel")
	}

	must(t, worker.Pause(t.Context(), "orders"))
	_, err := worker.Replay(t.Context(), pgoutbox.ReplayFilter{Topic: "orders"})
	must(t, err)
	_, err = worker.Purge(t.Context(), "orders")
	must(t, err)

	for _, table := range []string{"messages", "waiting"} {
		_, err = pgtest.PoolAt(t, databaseURL, as("outbox_producer")).Exec(t.Context(), "SELECT payload FROM outbox."+table)
		if dbwrap.Code(err) != dbwrap.InsufficientPrivilege {
			t.Errorf("a producer that reads the payloads of %s got %v, want a refusal", table, err)
		}
	}
}
