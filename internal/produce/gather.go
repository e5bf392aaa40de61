package produce

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

// gatherBytes is the most that a transaction keeps back. Beside more than
// this a round trip costs little, and the copy would take a lot of memory.
const gatherBytes = 1 << 20

// gathered is the adds that a transaction has not sent yet. They are all for one
// schema, so one statement stores them. The zero value is empty.
type gathered struct {
	adds []gatheredAdd
	// rows and size are the adds' totals.
	rows, size int
}

type gatheredAdd struct {
	*add
	at time.Time
}

func (g *gathered) isEmpty() bool { return len(g.adds) == 0 }

// keep adds a, with a copy of its payloads, since the caller is free to reuse those. It
// reports false if a cannot go in the same statement as the others, or is too large.
func (g *gathered) keep(a *add) bool {
	size := g.size
	for i := range a.rows {
		size += a.rows[i].size()
	}
	if size > gatherBytes || !g.isEmpty() && g.schema().Name() != a.producer.DB.Schema.Name() {
		return false
	}
	for i := range a.rows {
		a.rows[i].Payload = bytes.Clone(a.rows[i].Payload)
	}
	g.adds, a.gathered = append(g.adds, gatheredAdd{a, time.Now()}), true
	g.rows, g.size = g.rows+len(a.rows), size
	return true
}

func (g *gathered) schema() *dbwrap.Schema { return g.adds[0].producer.DB.Schema }

// store runs the statement, and leaves g as it is.
func (g *gathered) store(ctx context.Context, tx dbwrap.Tx) (outcome, error) {
	rows, now := make([]row, 0, g.rows), time.Now()
	for _, a := range g.adds {
		for _, r := range a.rows {
			if r.Delay != 0 { // It counts from the add. With none left, it would not be stored as a delayed message.
				r.Message = new(*r.Message)
				r.Delay = max(r.Delay-now.Sub(a.at), time.Microsecond)
			}
			rows = append(rows, r)
		}
	}
	return inserter{queries: g.schema().On(tx)}.insert(ctx, rows)
}

// blame returns an error of store as that of the adds. It will come from another call than theirs.
func (g *gathered) blame(err error) error {
	topic := g.adds[0].topic
	if slices.ContainsFunc(g.adds, func(a gatheredAdd) bool { return a.topic != topic }) {
		return fmt.Errorf("pgoutbox: topic %q and others: add: %w", topic, err)
	}
	return errs.Topic(topic, "add", err)
}

// finish empties g, and tells the observers. ids is nil if nothing was stored.
func (g *gathered) finish(ids outcome, err error) {
	adds := g.adds
	*g = gathered{}
	for _, a := range adds {
		n := min(len(a.rows), len(ids))
		a.finish(ids[:n].stored(), err)
		ids = ids[n:]
	}
}
