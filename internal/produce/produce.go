// Package produce adds messages to a topic, inside the caller's transaction.
//
//	produce.go      one add, from start to end; read this first
//	check.go        the user's hooks, and the checks
//	row.go          a checked message as it is stored
//	insert.go       the statements that store rows
//	replace.go      replace keys, and cancelling by them
//	tx.go           our own pgx.Tx, whose adds ride on its COMMIT
//	transaction.go  when it sends them, and how it ends
//	gather.go       the adds that it has not sent yet
//	offer.go        finding it behind a type of the user's
//
// Package notify arranges the wake-ups.
//
// # Invariants
//
//   - Everything is checked before the transaction is touched. A message that is
//     refused leaves the transaction usable, with nothing of the call added.
//   - Ids are drawn in the order of the caller's messages.
//   - An add writes only to the tables of messages, dedup keys and replace keys, and
//     waits for no consumer.
//   - No statement of the user's runs between an add and the statement that stores it.
//   - A transaction never commits without an add that returned nil, unless that was rolled back.
//
// # Lock order
//
// In PostgreSQL: a statement's dedup keys, and then the add's replace keys, each in sorted
// order. The message that a replace key names is only tried. The package has no locks in Go.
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
	Payload    []byte
	EventID    uuid.UUID
	Key        string
	Headers    map[string]string
	Delay      time.Duration
	DeliverAt  time.Time
	Priority   int
	DedupKey   string
	ReplaceKey string
}

// Hook may change a message before it is checked, or drop it.
type Hook func(ctx context.Context, topic string, msg *Message) (keep bool, err error)

// Observer is the part of the user's observer that sees adds.
type Observer interface {
	AddStarted(ctx context.Context, topic string, count int) (headers map[string]string, finished func(added int, err error))
}

// Producer adds messages for one client. It is safe for concurrent use.
type Producer struct {
	// DB is the pool that the callers' transactions come from.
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

// add is one call of [Producer.Add], once its messages have been checked.
type add struct {
	producer *Producer
	topic    string
	rows     []row
	opts     Options
	// finished is the observer's. It is nil if there is none, or it has been called.
	finished func(added int, err error)
	// gathered says that a [Tx] has kept the rows for later, and will call finish.
	gathered bool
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

	traceHeaders, finished := p.Observer.AddStarted(ctx, topic, len(msgs))
	if copies != nil && !slices.Contains(copies, false) {
		traceHeaders = nil
	}
	a := &add{producer: p, topic: topic, rows: rowsOf(topic, msgs, traceHeaders), opts: opts, finished: finished}
	var stored int
	defer func() {
		if !a.gathered {
			a.finish(stored, err)
		}
	}()
	if own, ok := tx.(*Tx); ok {
		stored, err = own.take(ctx, a)
	} else {
		stored, err = a.intoOther(ctx, tx)
	}
	return err
}

// intoOther is for a transaction that does not look like ours. It may still be a wrapper around one.
func (a *add) intoOther(ctx context.Context, tx dbwrap.Tx) (stored int, err error) {
	p, offered := a.producer, &offer{Tx: tx, add: a}
	stored, err = a.insert(ctx, offered, p.WakeUps.InInsert(a.topic))
	switch {
	case offered.state == offerTaken:
		return offered.stored, offered.err
	case err != nil:
		p.DB.NoticeInTx(tx, err)
		return 0, err
	}
	p.DB.LearnFrom(tx)
	return stored, errs.Topic(a.topic, "publish the wake-up", p.WakeUps.AfterAdd(ctx, tx, a.topic, a.opts.Deferred))
}

// insert stores the rows now, and reports their ids if the caller asked for them.
func (a *add) insert(ctx context.Context, tx dbwrap.Tx, wakeUp notify.InsertWakeUp) (stored int, err error) {
	ids, err := inserter{queries: a.producer.DB.Schema.On(tx), wakeUp: wakeUp, wantIDs: a.opts.IDs != nil}.insert(ctx, a.rows)
	if err != nil {
		return 0, errs.Topic(a.topic, "add", err)
	}
	stored = ids.stored()
	if a.opts.IDs != nil {
		*a.opts.IDs = append(*a.opts.IDs, slices.DeleteFunc(ids, func(id int64) bool { return id == dropped })...)
	}
	return stored, nil
}

// finish tells the observer how the add ended. Later calls do nothing.
func (a *add) finish(stored int, err error) {
	if finished := a.finished; finished != nil {
		a.finished = nil
		finished(stored, err)
	}
}
