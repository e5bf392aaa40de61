package claim

import (
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/lane"
	"github.com/pgoutbox/pgoutbox/internal/rules"
)

// Row is a claimed message, as it was stored. Its row in the table is deleted,
// so this is what will be stored again if it fails. Flushers get copies of it.
type Row struct {
	ID         int64
	InsertedAt pgtype.Timestamptz
	EventID    pgtype.UUID
	Lane       int16
	// Ordered says that if this message fails, the later ones of its key must wait.
	Ordered bool
	// Waited says that it came from the table waiting: it was delayed, had failed,
	// or was parked.
	Waited bool
	// Group says when in the pass it is flushed.
	Group      rules.Group
	Attempts   int32
	Topic, Key string
	Headers    []byte // as package headers packs them
	Payload    []byte
	LastError  string

	// These only pass through, to be stored again as they were.
	queuedAt, failedAt pgtype.Timestamptz
}

// Size is what counts against the byte cap.
func (r *Row) Size() int64 { return int64(len(r.Payload) + len(r.Headers)) }

// FailingFor returns how long before the claim one of its rows first failed, or 0.
func (c *Claim) FailingFor(r *Row) time.Duration {
	if !r.failedAt.Valid {
		return 0
	}
	return max(c.now.Sub(r.failedAt.Time), 0)
}

// columns says which columns a statement of sqlc/templates/take.sql returns.
// The template has a list of the same name for each. If the two disagree, the
// scan fails and the claim is rolled back.
type columns int

const (
	// readyColumns are those of the table messages.
	readyColumns columns = iota
	// slotColumns add whether the message's key has a hold.
	slotColumns
	// waitingColumns add the message's failures so far.
	waitingColumns
	// mixedColumns add to slotColumns the topic, and whether the byte cap left a message out.
	mixedColumns
)

// taking is a step whose statement deletes rows and returns them. They are
// added to the claim.
func (c *Claim) taking(returned columns, query func(*dbsqlc.Queries) error) dbwrap.Step {
	return dbwrap.Step{Call: query, Read: func(rows pgx.Rows) error { return c.read(rows, returned) }}
}

// read scans rows by hand, because the generated code would make several
// allocations for each.
func (c *Claim) read(rows pgx.Rows, returned columns) error {
	var (
		row              = Row{Topic: c.topic.name}
		headers, payload pgtype.DriverBytes // valid until the next row
		held, overCap    pgtype.Bool
	)
	targets := []any{&row.ID, &row.InsertedAt, &row.queuedAt, &row.EventID, &row.Lane, &row.Key, &headers, &payload}
	switch returned {
	case slotColumns:
		targets = append(targets, &held)
	case mixedColumns:
		targets = append(targets, &held, &row.Topic, &overCap)
	case waitingColumns:
		targets, row.Waited = append(targets, &row.Attempts, &row.LastError, &row.failedAt), true
	}
	for first := true; rows.Next(); first = false {
		if first {
			c.reuseMemory()
			c.Rows = slices.Grow(c.Rows, max(int(c.topic.lastRows.Load())-len(c.Rows), 0))
		}
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		row.Headers, row.Payload = c.buffer.keep(headers), c.buffer.keep(payload)
		row.Ordered = lane.IsSlot(row.Lane, c.Exclusive)
		c.bytes += row.Size()
		if held.Bool {
			c.parked = append(c.parked, row)
		} else {
			c.Rows = append(c.Rows, row)
		}
	}
	c.overCap = overCap.Bool
	return rows.Err()
}
