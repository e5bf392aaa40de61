package census

import (
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
)

// Heads is what a reading found. A topic that has nothing is not in it.
type Heads struct {
	Ready   []Ready
	Waiting []Waiting
	// EpochErased says that nothing could be learned, because the database has no epoch.
	EpochErased bool
}

// Ready is the first ready message of one lane.
type Ready = dbsqlc.ReadyHeadsRow

// Waiting is a topic that has waiting messages or holds.
type Waiting dbsqlc.WaitingHeadsRow

// HasMessages is false for a topic that has only holds with nothing behind them.
func (w Waiting) HasMessages() bool { return w.TimerDue.Valid || w.Held }

// due returns the earliest due time of a message or a hold. It is not Valid if there is none.
func (w Waiting) due() pgtype.Timestamptz {
	if !isFinite(w.TimerDue) || isFinite(w.HoldDue) && w.HoldDue.Time.Before(w.TimerDue.Time) {
		return w.HoldDue
	}
	return w.TimerDue
}

// Filled lists the topics that have a message, ready or waiting, in order.
func (h Heads) Filled() []string {
	var names []string
	for _, head := range h.Ready {
		names = append(names, head.Topic)
	}
	for _, head := range h.Waiting {
		if head.HasMessages() {
			names = append(names, head.Topic)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Work is a reason to claim from a topic: a ready message, or a due time.
type Work struct {
	Topic            string
	Ready, Exclusive bool
	// DueIn is 0 for a ready message. It is measured by the database's clock, which may differ from ours.
	DueIn time.Duration
}

// Work yields the work of the topics that are not paused. A topic may come more than once.
func (h Heads) Work(yield func(Work) bool) {
	for _, head := range h.Ready {
		if !head.Paused && !yield(Work{Topic: head.Topic, Ready: true, Exclusive: head.Exclusive}) {
			return
		}
	}
	for _, head := range h.Waiting {
		due := head.due()
		if head.Paused || !isFinite(due) {
			continue
		}
		if !yield(Work{Topic: head.Topic, Exclusive: head.Exclusive, DueIn: due.Time.Sub(head.Now.Time)}) {
			return
		}
	}
}

// HasDueMessage reports whether the wait of a message with a due time of its own is over.
func (w Waiting) HasDueMessage() bool {
	return isFinite(w.TimerDue) && !w.TimerDue.Time.After(w.Now.Time)
}

func isFinite(t pgtype.Timestamptz) bool { return t.Valid && t.InfinityModifier == pgtype.Finite }
