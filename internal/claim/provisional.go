package claim

import (
	"context"
	"errors"
	"slices"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/floor"
)

// A claim starts at floors that ignore the producers which have been open for long. If one
// of those has committed, its messages lie below the floors, and may have to go first. So
// each round trip that fills the claim ends by asking whether they are all still open.
// If they are, no statement before that one could have seen their messages.

// errProducerEnded says that what the claim has read and taken so far cannot be trusted.
var errProducerEnded = errors.New("a producer that the floors ignored has ended")

// view returns the floors for the claim to read a topic from. It is for use while filling.
func (c *Claim) view(t *Topic) *floor.View {
	view := t.Floors.Provisional(c.restarts)
	for _, xid := range view.Ignored {
		if !slices.Contains(c.ignored, xid) {
			c.ignored = append(c.ignored, xid)
		}
	}
	return view
}

// fillChecked runs fill, and starts afresh for as long as it returns errProducerEnded.
func (c *Claim) fillChecked(ctx context.Context, fill func(*Claim, context.Context) error) error {
	for empty := *c; ; *c = empty {
		err := fill(c, ctx)
		if c.ignored = nil; !errors.Is(err, errProducerEnded) {
			return err
		}
		if err := c.send(ctx, dbwrap.Step{SQL: "ROLLBACK"}); err != nil {
			return err
		}
		empty.restarts++
	}
}

// needsCheck reports whether the steps may read from floors that ignore a producer.
// Those that finish with ROLLBACK or the like leave nothing to check.
func (c *Claim) needsCheck(steps []dbwrap.Step) bool {
	return len(c.ignored) > 0 && len(steps) > 0 && steps[len(steps)-1].Call != nil
}

// sendChecked runs the steps, and the check after them.
func (c *Claim) sendChecked(ctx context.Context, steps []dbwrap.Step) error {
	var ended []int64
	err := c.sendUnchecked(ctx, append(steps, call(func(q *dbsqlc.Queries) (err error) {
		ended, err = q.EndedWriters(ctx, c.ignored)
		return err
	}))...)
	if err != nil || len(ended) == 0 {
		return err
	}
	c.topic.horizon.Ended(ended)
	return errProducerEnded
}
