package delivery

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/session"
	"github.com/pgoutbox/pgoutbox/internal/support/lifecycle"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// SettleGrace is how long after its timeout a flush, or a detached call, may still
// be settled. Then its messages are freed for others.
const SettleGrace = 5 * time.Second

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
	Session  *session.Session
	Life     *lifecycle.Life
	Observer Observer
	Log      zerolog.Logger

	// trialUnderWay is set while one message is on trial. See crashes.go.
	trialUnderWay atomic.Bool
}

// Job is a claimed batch, and how to flush it.
type Job struct {
	Topic   *Topic
	Policy  *rules.Policy // nil for none
	Plan    rules.Plan
	Batch   *claim.Claim // not empty
	Flusher Flusher
	// Timeout bounds each call of the flusher.
	Timeout time.Duration
	// Token is the fencing token of the claim's lease, or 0.
	Token int64
	// MayGrow lets the batch take on the messages behind a retry that succeeds.
	MayGrow bool
	// Calls takes the calls that are detached, which are cancelled when any of
	// CallsEndWith ends. With nil, the flush waits for every call.
	Calls        *Calls
	CallsEndWith []context.Context
	// Stop, if not nil, is closed when the batch's subscription should start no more flushes.
	Stop <-chan struct{}
	// Parts has a job for each of the batch's parts, if it mixes topics. Topic then stands
	// for the pattern. Of each part only Topic, Policy, Plan and Batch need be set.
	Parts []Job
}

// Delivery is one batch on its way, from its first flush to its commit.
type Delivery struct {
	Job
	deliverer *Deliverer
	// verdicts says what to flush, and what becomes of each message.
	verdicts rules.Batch

	// sent has the copy of each message that the flusher was last given, and
	// detached the calls that are still running. Both are by position in the batch.
	sent     []*sqlc.Message
	detached map[int]*call
	// bound says that bindCalls has run, and pinned that it keeps the session open.
	bound, pinned bool
	// given counts the messages given to the flusher, each time.
	given int
	// lastErr is the last failure, and nil while there has been none.
	lastErr error
	// unexplained says that the last flush failed, and its error says no more than that.
	unexplained bool
	// mustCommit says that the claim has more to store than its messages' fates.
	mustCommit bool
	// stuck lists the messages for whose sake the whole batch is watched. noSession says
	// that the session's connection has failed to record a suspect.
	stuck     []int64
	noSession bool

	tx    txState
	txErr error // why the transaction is lost
}

// Flush gives the batch to the flusher until each message has a fate, or there
// is no point in going on. The caller must then call [Delivery.Settle].
func (dr *Deliverer) Flush(ctx context.Context, job Job) *Delivery {
	d := dr.newDelivery(job)
	d.stuck = d.Batch.Stuck()
	if d.Calls != nil && d.Plan.Turn == rules.RetriesAlone && d.Batch.Rows[0].Group == rules.Retries {
		for range d.Batch.Rows { // They are all retries, since new messages would be sorted first.
			d.Calls.share((*rules.Shares).RetryClaimed)
		}
	}
	d.verdicts.Flush = func(p rules.Piece) rules.Outcome {
		if d.watches(&d.Batch.Rows[p[0]]) {
			return d.flushWatched(ctx, p[0])
		}
		return d.flush(ctx, p)
	}
	if d.Batch.OnProbation {
		d.runUpTo(1)
		return d
	}
	d.runUpTo(len(d.Batch.Rows))
	if keys := d.verdicts.Recovered(); keys != nil && d.MayGrow && !d.stopping(ctx) {
		d.loseTx(d.Batch.TakeFollowers(ctx, keys))
		d.runUpTo(len(d.Batch.Rows))
	}
	return d
}

func (dr *Deliverer) newDelivery(job Job) *Delivery {
	return &Delivery{Job: job, deliverer: dr, detached: map[int]*call{}, verdicts: rules.Batch{
		Policy: job.Policy, Plan: job.Plan, Exclusive: job.Batch.Exclusive, MaxBytes: job.Batch.MaxBytes(),
	}}
}

// runUpTo gives the rules the rows before end that they have not had yet.
func (d *Delivery) runUpTo(end int) {
	rows := d.Batch.Rows[len(d.sent):end]
	msgs := make([]rules.Message, len(rows))
	for i := range rows {
		row := &rows[i]
		msgs[i] = rules.Message{
			ID: row.ID, Key: row.Key, Size: row.Size(), Attempts: int(row.Attempts), FailingFor: d.Batch.FailingFor(row),
			Group: row.Group, Parked: row.Waited && row.Ordered, Alone: d.watches(row),
		}
	}
	d.sent = append(d.sent, make([]*sqlc.Message, len(rows))...)
	d.verdicts.Run(msgs)
}

// stopping reports whether the pass should end with what it has done so far.
func (d *Delivery) stopping(ctx context.Context) bool {
	select {
	case <-d.Stop:
		return true
	default:
		return ctx.Err() != nil || d.deliverer.Life.Stage() != lifecycle.Open
	}
}
