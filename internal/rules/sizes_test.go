package rules

import (
	"slices"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

func TestRetriesGrowOnlyWhileAllThatStopAreSnoozedInBulk(t *testing.T) {
	alone := verdict.Attach(errDown, verdict.Verdict{Snoozed: true, After: time.Second})
	inBulk := verdict.Attach(alone, verdict.Verdict{InBulk: true})
	var topic Topic
	// pass fills a batch with retries. The first ends with one cause, and the rest with the other.
	pass := func(first, rest error) (took int) {
		b := &Batch{Plan: topic.Plan(Subscriber, epoch)}
		for i := range b.Plan.Retries {
			b.msgs, b.Fates = append(b.msgs, Message{ID: int64(i), Group: Retries}), append(b.Fates, Fate{State: Waits, Cause: rest})
		}
		b.Fates[0].Cause = first
		topic.Record(b.Plan, Served, b, epoch)
		return b.Plan.Retries
	}
	got := []int{pass(alone, alone), pass(alone, alone)}
	for range 7 {
		got = append(got, pass(inBulk, inBulk))
	}
	got = append(got, pass(alone, inBulk), pass(inBulk, inBulk))
	if want := []int{8, 8, 8, 16, 32, 64, 128, 256, 256, 256, 8}; !slices.Equal(got, want) {
		t.Errorf("the passes took %v retries, want %v", got, want)
	}
}
