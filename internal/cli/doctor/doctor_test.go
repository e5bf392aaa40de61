package doctor_test

// Most checks are tested through the command, in cmd/pgoutbox. The tests here
// need PostgreSQL 17, and CI runs only internal/ on servers of other versions.

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/dburl"
	"github.com/pgoutbox/pgoutbox/internal/cli/doctor"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// finds runs the doctor on an outbox in which nothing may fail, and returns the finding that says all of texts.
func finds(t *testing.T, url, check string, level doctor.Level, texts ...string) doctor.Finding {
	t.Helper()
	cfg, err := dburl.Parse(url)
	must(t, err)
	report, err := doctor.Run(t.Context(), cfg, doctor.Config{Schema: "outbox", MaxAge: time.Hour})
	must(t, err)
	i := slices.IndexFunc(report.Findings, func(f doctor.Finding) bool {
		return f.Check == check && f.Level == level && !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(f.Summary+f.Fix, text) })
	})
	if i < 0 || report.Failures > 0 {
		t.Fatalf("want no failure, and a %s of check %s that says %q:\n%s", level, check, texts, report)
	}
	return report.Findings[i]
}

func TestAShortTransactionTimeoutIsAWarning(t *testing.T) {
	t.Parallel()
	pgtest.SkipBefore(t, 17)
	url := pgtest.Database(t)
	must(t, pgoutbox.Migrate(t.Context(), pgtest.PoolAt(t, url)))
	finds(t, url+"&transaction_timeout=1900", "timeouts", doctor.Warning, "transaction_timeout is 1.9s")
	finds(t, url+"&transaction_timeout=60000", "timeouts", doctor.OK, "transaction_timeout is 1m")
}

func TestTheListenerThatFillsTheQueueIsNamed(t *testing.T) {
	t.Parallel()
	pgtest.SkipBefore(t, 17)
	ctx := t.Context()
	url := pgtest.Server(t, localpg.Config{Settings: map[string]string{"max_notify_queue_pages": "64"}}).URL()
	pool := pgtest.PoolAt(t, url)
	must(t, pgoutbox.Migrate(ctx, pool))
	session := func(application string, statements ...string) string {
		conn, err := pgx.Connect(ctx, url+"&application_name="+application)
		must(t, err)
		t.Cleanup(func() { _ = conn.Close(context.Background()) })
		for _, statement := range statements {
			_, err = conn.Exec(ctx, statement)
			must(t, err)
		}
		return fmt.Sprintf(`pid %d (role "postgres", application %q, database "postgres", in a transaction for`, conn.PgConn().PID(), application)
	}
	// The older transaction would get the blame, if the doctor did not ask the server.
	bystander, listener := session("reports", "BEGIN"), session("cache", "LISTEN news", "BEGIN")
	fillPage := func() error {
		_, err := pool.Exec(ctx, "SELECT pg_notify('news', repeat('x', 7900))")
		return err
	}

	for range 16 {
		must(t, fillPage())
	}
	finds(t, url, "notify-queue", doctor.Warning, "may be", bystander, listener)

	var err error
	for range 64 {
		err = fillPage()
	}
	if dbwrap.Code(err) != "54000" {
		t.Fatalf("the queue is not full: %v", err)
	}
	full := finds(t, url, "notify-queue", doctor.Warning, "100% full", listener)
	if strings.Contains(full.Summary, bystander) {
		t.Errorf("a session that does not listen is blamed: %s", full.Summary)
	}

	_, err = pool.Exec(ctx, full.Fix[strings.Index(full.Fix, "SELECT"):])
	must(t, err)
	pgtest.Eventually(t, "the queue to empty", func() bool {
		var usage float64
		must(t, pool.QueryRow(ctx, "SELECT pg_notification_queue_usage()").Scan(&usage))
		return usage == 0
	})
	finds(t, url, "notify-queue", doctor.OK)
}
