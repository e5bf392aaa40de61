// Package produce adds messages to a topic, inside the caller's transaction. It
// runs the user's hooks, checks the messages (check.go), turns them into rows
// (insert.go), and has package notify arrange the wake-up.
//
// # Invariants
//
//   - Everything is checked before the transaction is touched. A message that is
//     refused leaves the transaction usable, with nothing of the call added.
//   - Ids are drawn in the order of the caller's messages.
//   - An add writes only to the tables of messages and dedup keys, and waits for
//     no consumer.
//
// # Lock order
//
// In PostgreSQL an add can wait only for a dedup key, and each statement takes
// its keys in sorted order. The package has no locks in Go.
package produce

import (
	"context"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/notify"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

// Message is a message to add. It has the fields of the root package's
// MessageOpts, which documents them and is converted to it.
type Message struct {
	Payload   []byte
	EventID   uuid.UUID
	Key       string
	Headers   map[string]string
	Delay     time.Duration
	DeliverAt time.Time
	Priority  int
	DedupKey  string
}

// Hook may change a message before it is checked, or drop it.
type Hook func(ctx context.Context, topic string, msg *Message) (keep bool, err error)

// Observer is the part of the user's observer that sees adds.
type Observer interface {
	AddStarted(ctx context.Context, topic string, count int) (headers map[string]string, finished func(added int, err error))
}

// Producer adds messages for one client. It is safe for concurrent use.
type Producer struct {
	// DB is the pool that the callers' transactions come from. No statement is run on it.
	DB         *dbwrap.DB
	WakeUps    *notify.Router
	Observer   Observer
	Hooks      []Hook
	MaxPayload int
}

// Options are those of one add.
type Options struct {
	// Deferred, if not nil, gets the wake-up if that cannot be tied to the transaction.
	Deferred *notify.Deferred
	// IDs, if not nil, has the ids of the added messages appended to it.
	IDs *[]int64
	// Copies, if not nil, says of each message whether it is a copy of a stored one. A copy has
	// been through its producer's hooks and limit on payloads. An add of only copies sets no trace headers.
	// It is a pointer so that Options stays comparable, as the API check requires.
	Copies *[]bool
}

// Add stores msgs in tx. The topic's name has been checked. The slice becomes
// Add's to change, but not the payloads and headers that it points to.
func (p *Producer) Add(ctx context.Context, tx dbwrap.Tx, topic string, msgs []Message, opts Options) (err error) {
	if len(msgs) == 0 {
		return nil
	}
	if tx == nil {
		return errs.Topic(topic, "add", errs.ErrNoTransaction)
	}
	var copies []bool
	if opts.Copies != nil {
		copies = *opts.Copies
	}
	if msgs, err = p.hookAndCheck(ctx, topic, msgs, copies); err != nil || len(msgs) == 0 {
		return err
	}

	var ids []int64
	traceHeaders, finished := p.Observer.AddStarted(ctx, topic, len(msgs))
	if finished != nil {
		defer func() { finished(len(ids), err) }()
	}
	if copies != nil && !slices.Contains(copies, false) {
		traceHeaders = nil
	}
	rows := inserter{queries: p.DB.Schema.On(tx), topic: topic, traceHeaders: traceHeaders, wakeUp: p.WakeUps.InInsert(topic)}
	if ids, err = rows.insert(ctx, msgs); err != nil {
		p.DB.NoticeInTx(tx, err)
		return errs.Topic(topic, "add", err)
	}
	p.DB.LearnFrom(tx)
	if opts.IDs != nil {
		*opts.IDs = append(*opts.IDs, ids...)
	}
	return errs.Topic(topic, "publish the wake-up", p.WakeUps.AfterAdd(ctx, tx, topic, opts.Deferred))
}
