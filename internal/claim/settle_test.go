package claim

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/floor"
	"github.com/pgoutbox/pgoutbox/internal/schema"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// claimOne opens a claim of one keyed message, in a schema of the test's own.
func claimOne(t *testing.T) (*Claim, *dbwrap.DB) {
	t.Helper()
	ctx := t.Context()
	name, _ := dbwrap.NewSchema(pgtest.Schema(t))
	db := dbwrap.New(pgtest.Pool(t), name)
	migrations, err := schema.Load(os.DirFS("../../migrations"), name)
	if err == nil {
		err = migrations.Apply(ctx, db)
	}
	if err == nil {
		_, err = db.Pool.Exec(ctx, name.Qualify("SELECT outbox.add_message('orders', 'paid', key => 'k')"))
	}
	if err != nil {
		t.Fatal(err)
	}
	c, err := NewTopic(db, &floor.Horizon{}, "orders").Open(ctx, Request{MaxRows: 10, MaxBytes: 1 << 20, IdleLimit: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close(ctx) })
	if len(c.Rows) != 1 {
		t.Fatalf("claimed %d rows, want 1", len(c.Rows))
	}
	return c, db
}

// whereStored describes every row that the outbox has for messages.
func whereStored(t *testing.T, db *dbwrap.DB) string {
	t.Helper()
	var rows []string
	err := db.Pool.QueryRow(t.Context(), db.Schema.Qualify(`SELECT ARRAY(
		SELECT 'messages' FROM outbox.messages
		UNION ALL SELECT CASE WHEN due_at IS NULL THEN 'waiting for its key' ELSE 'waiting for a time' END FROM outbox.waiting
		UNION ALL SELECT CASE message_id WHEN 0 THEN 'hold' WHEN -1 THEN 'hold of a slow key' ELSE 'hold that names it' END FROM outbox.holds
		UNION ALL SELECT 'dead' FROM outbox.dead
		UNION ALL SELECT 'archive' FROM outbox.archive
		ORDER BY 1)`)).Scan(&rows)
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("%q", rows)
}

func TestEveryPlaceStoresItsMessage(t *testing.T) {
	want := map[Place]string{
		Ready:    `["messages"]`,
		Timer:    `["waiting for a time"]`,
		Blocking: `["hold that names it" "waiting for its key"]`,
		Slow:     `["hold of a slow key" "waiting for its key"]`,
		Behind:   `["hold" "waiting for its key"]`,
		Dead:     `["dead"]`,
		Archived: `["archive"]`,
	}
	for _, place := range places {
		t.Run(string(place), func(t *testing.T) {
			c, db := claimOne(t)
			if err := c.Commit(t.Context(), []Placement{{Row: &c.Rows[0], Place: place, Delay: time.Hour}}); err != nil {
				t.Fatal(err)
			}
			if got := whereStored(t, db); got != want[place] {
				t.Errorf("stored as %s, want %s", got, want[place])
			}
		})
	}
}

func TestAnUnknownPlaceLosesNothing(t *testing.T) {
	c, db := claimOne(t)
	if err := c.Commit(t.Context(), []Placement{{Row: &c.Rows[0], Place: "elsewhere"}}); err == nil {
		t.Error("Commit accepted the place")
	}
	c.Close(t.Context())
	if got := whereStored(t, db); got != `["messages"]` {
		t.Errorf("stored as %s, want it back in messages", got)
	}
}
