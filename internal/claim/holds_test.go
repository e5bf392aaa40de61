package claim

import (
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/rules"
)

// holdOne leaves the key "k" with a hold that is due, and opens another claim by plan.
func holdOne(t *testing.T, place Place, plan rules.Plan) (_ *Claim, held hold) {
	t.Helper()
	first, _ := claimOne(t)
	if err := first.Commit(t.Context(), []Placement{{Row: &first.Rows[0], Place: place}}); err != nil {
		t.Fatal(err)
	}
	first.Close(t.Context())
	c, err := first.topic.Open(t.Context(), Request{MaxRows: 10, MaxBytes: 1 << 20, IdleLimit: time.Minute, Plan: plan})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close(t.Context()) })
	return c, hold{Key: "k", Lane: first.Rows[0].Lane}
}

func TestOnlyFailedKeysWaitForTheNextStep(t *testing.T) {
	for place, want := range map[Place]int{Blocking: 0, Slow: 1, Behind: 1} {
		if c, _ := holdOne(t, place, rules.Plan{Places: 1, Parked: 1}); len(c.Rows) != want {
			t.Errorf("%s: claimed %d rows, want %d", place, len(c.Rows), want)
		}
	}
}

// An operator locks a failed message and then its hold. A claim that locked them the
// other way round would deadlock with that.
func TestHoldThatHasFailedSinceItWasListedIsNotLocked(t *testing.T) {
	c, stale := holdOne(t, Blocking, rules.Plan{Parked: 1})
	if err := c.takeReleased(t.Context(), []hold{stale}, []int16{stale.Lane}, false); err != nil || len(c.Rows) > 0 {
		t.Fatalf("took %d rows, with error %v", len(c.Rows), err)
	}
	db := c.topic.db
	if _, err := db.Pool.Exec(t.Context(), db.Schema.Qualify("SELECT FROM outbox.holds FOR UPDATE NOWAIT")); err != nil {
		t.Error(err)
	}
}
