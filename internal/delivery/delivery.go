package delivery

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/health"
	"github.com/pgoutbox/pgoutbox/internal/support/lifecycle"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// Flusher is the user's flusher, inside its middleware.
type Flusher func(ctx *FlushContext, msgs []*sqlc.Message) error

// Observer is the part of the user's observer that sees deliveries.
type Observer interface {
	FlushStarted(ctx context.Context, topic string, msgs []*sqlc.Message) (_ context.Context, finished func(error))
	Delivered(ctx context.Context, topic string, msgs []*sqlc.Message)
	Failed(ctx context.Context, topic string, count int)
	Dead(ctx context.Context, topic string, count int)
}

// Deliverer delivers the batches of one client. It is safe for concurrent use.
type Deliverer struct {
	DB       *dbwrap.DB
	Suspects Suspects
	Life     *lifecycle.Life
	Observer Observer
	Log      zerolog.Logger
}

// Topic is what the rules remember of a topic from one batch to the next.
type Topic struct {
	Name   string
	Policy *Policy // nil for none
	// Destination counts the batches in a row of which nothing got through.
	Destination health.Streak

	// resumeWith, unless it is 0, is the size of the next batch's first flush. It
	// carries a bisection over a wait that the flusher asked for with RetryAfter.
	resumeWith atomic.Int32
	// retriesFailed is set when failing retries have ended a batch early.
	retriesFailed atomic.Bool
}

// TakeReadyFirst reports whether the next claim should leave out the messages
// that have waited. Retries go first in a batch, so a crowd of failing ones would
// otherwise keep new messages from ever being tried. It says yes once.
func (t *Topic) TakeReadyFirst() bool { return t.retriesFailed.Swap(false) }

// Job is a claimed batch, and how to flush it.
type Job struct {
	Topic   *Topic
	Batch   *claim.Claim // not empty
	Flusher Flusher
	// Timeout bounds each call of the flusher.
	Timeout time.Duration
	// Token is the fencing token of the claim's lease, or 0.
	Token int64
}

// fate is what the flushes of a batch have shown about one of its messages.
type fate uint8

const (
	// undecided goes back as it was. It was not tried, or is not to blame.
	undecided fate = iota
	delivered
	// failed is charged an attempt, and then waits or is dead.
	failed
	// postponed waits as long as the flusher asked, and is not charged.
	postponed
)

// piece is a part of a batch, as positions in its rows, in order.
type piece []int

// Delivery is one batch on its way, from its first flush to its commit.
type Delivery struct {
	Job
	deliverer *Deliverer

	// These are by position in the batch.
	fates  []fate
	causes map[int]error   // why a message did not go
	sent   []*sqlc.Message // the copy that the flusher was last given
	// stoppedAt has, for each key, the position of its first message that did not go.
	stoppedAt map[string]int

	evidence evidence
	// halted says that no more of the batch will be flushed.
	halted bool
	// backOff says that the topic should back off whatever else succeeded, and
	// for at least leastWait.
	backOff   bool
	leastWait time.Duration
	// lastErr is the last failure, and nil while every flush has succeeded.
	lastErr error

	tx    txState
	txErr error // why the transaction is lost
}

// Flush gives the batch to the flusher until each message has a fate, or there
// is no point in going on. The caller must then call [Delivery.Settle].
func (dr *Deliverer) Flush(ctx context.Context, job Job) *Delivery {
	n := len(job.Batch.Rows)
	d := &Delivery{Job: job, deliverer: dr, fates: make([]fate, n), sent: make([]*sqlc.Message, n)}
	rest := make(piece, n)
	for i := range rest {
		rest[i] = i
	}
	if d.Batch.OnProbation {
		d.tryOnProbation(ctx, rest[:1])
	} else {
		// This is one flush of the whole batch, unless a bisection is being resumed.
		for size := cmp.Or(int(d.Topic.resumeWith.Swap(0)), n); len(rest) > 0; size *= 2 {
			next := rest[:min(size, len(rest))]
			d.try(ctx, next)
			rest = rest[len(next):]
		}
	}
	d.chargeOneIfOutage()
	return d
}
