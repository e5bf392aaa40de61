// Package operate is what an operator can see and do: statistics, a look at
// pending messages, pausing and purging, dead letters, replay from the archive,
// and finding and erasing messages. The command and the dashboard reach it through the
// root package, whose methods of the same names document what each does. The one
// exception is [CountDedupKeys].
//
// # Invariants
//
//   - A purge, a replay and work on dead letters go in pages, each a short
//     transaction. They cover only the rows that were there when they began, so
//     they end however busy the topic is.
//   - A message that returns to its topic gets a new id. Its old one may lie below
//     a floor, where no claim would look.
//   - An action that gives a topic work wakes its subscriptions.
//
// # Lock order
//
// In PostgreSQL: messages, and then holds, which are skipped if locked. Only the
// removal of one named message waits for a flush that has it. An erasure waits
// by trying again, with nothing locked, and for a slot 100 ms at most. The package
// has no locks in Go.
package operate

import (
	"context"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/census"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

const (
	// pageSize is how many messages one statement moves.
	pageSize = 1000
	// countSize is how many messages one statement counts.
	countSize = 10 * pageSize
	// defaultListLimit is how many messages a listing has if it is given no limit.
	defaultListLimit = 100
)

// Observer is the part of the user's observer that sees an operator's actions.
type Observer interface {
	Dead(ctx context.Context, topic string, count int)
}

// Operator acts on one outbox. It is safe for concurrent use.
type Operator struct {
	DB       *dbwrap.DB
	Census   *census.Census
	Observer Observer
	// Announce wakes a topic's subscriptions.
	Announce func(ctx context.Context, topic string)
	// DefaultTTL is the client's, which statistics show for a topic that has none.
	DefaultTTL time.Duration
}

// checkKey refuses a key that no message can have. field says where it was given.
func checkKey(field, key string) error {
	return errs.Option(field, limits.TextProblem("key", key, limits.Key))
}

// noLaterThanNow returns the end of a range of time, brought forward to the
// database's present if it is open or lies ahead.
func (o *Operator) noLaterThanNow(ctx context.Context, end time.Time) (time.Time, error) {
	now, err := o.DB.Now(ctx)
	if !end.IsZero() && end.Before(now.Time) {
		return end, err
	}
	return now.Time, err
}
