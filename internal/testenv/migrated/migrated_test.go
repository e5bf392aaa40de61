package migrated_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/migrated"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/scene"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// restrictKey is a line of pg_dump's that differs in every dump.
var restrictKey = regexp.MustCompile(`(?m)^\\(un)?restrict .*$`)

func dump(t *testing.T, schema string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), pgtest.Bin(t, "pg_dump"), "--schema", schema, pgtest.URL(t)).Output()
	if err != nil {
		t.Fatal(err)
	}
	return restrictKey.ReplaceAllString(string(out), "")
}

func TestSchemaIsReusedAsItWasBeforeItsTest(t *testing.T) {
	var name, before string
	t.Run("first", func(t *testing.T) {
		name = migrated.Schema(t)
		before = dump(t, name)
		o := scene.At(t, pgtest.Pool(t), name)
		o.AddStuck("orders", "key", "refused")
		o.AddDead("orders", "gone", "dead")
		o.AddArchived("archived", "key", "archived")
		o.Must(o.Client.AcquireTopic(t.Context(), "ledger"))
	})
	if again := migrated.Schema(t); again != name {
		t.Fatalf("got the schema %s, want %s again", again, name)
	}
	if after := dump(t, name); after != before {
		t.Errorf("the schema was\n%s\nand is now\n%s", before, after)
	}
}

func TestAlteredSchemaIsNotReused(t *testing.T) {
	pool := pgtest.Pool(t)
	for _, change := range []string{
		"ALTER TABLE outbox.messages ADD CHECK (false)",
		"ALTER FUNCTION outbox.wake SECURITY DEFINER",
		"GRANT USAGE ON SCHEMA outbox TO PUBLIC",
		"VACUUM outbox.messages",
		"UPDATE outbox.settings SET max_payload = 1",
		"DROP SCHEMA outbox CASCADE",
	} {
		var name string
		t.Run(change, func(t *testing.T) {
			name = migrated.Schema(t)
			if _, err := pool.Exec(t.Context(), strings.ReplaceAll(change, "outbox", name)); err != nil {
				t.Fatal(err)
			}
		})
		var kept bool
		if err := pool.QueryRow(t.Context(), "SELECT to_regnamespace($1) IS NOT NULL", name).Scan(&kept); err != nil || kept {
			t.Errorf("after %s: the schema was kept (error: %v)", change, err)
		}
	}
}
