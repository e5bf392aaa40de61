package delivery

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// TxContext is the root package's interface FlushContext. It is a
// [*FlushContext], unless a middleware or a test has put its own in between.
type TxContext interface {
	context.Context
	Tx() pgx.Tx
}

// Each flushes a batch with one call per message, and names the messages that failed.
type Each struct {
	Call func(context.Context, *sqlc.Message) error
	// Concurrency is how many keys may have a call running at once.
	Concurrency int
	// DetachAfter is how long the flush waits for a call, or 0 for as long as it takes.
	DetachAfter time.Duration
}

// Flush makes the calls. Those of one key go in order, and stop at its first failure.
func (e Each) Flush(ctx TxContext, msgs []*sqlc.Message) error {
	run := &eachRun{Each: e, ctx: ctx, flush: flushOf(ctx), exclusive: FencingToken(ctx) != 0}
	var start eachStart
	if run.flush != nil {
		start = run.flush.eachStarting(msgs, e.DetachAfter > 0)
	}
	if start.refused {
		return errTangled
	}
	run.topics = start.topics
	// A middleware may pass on a context of its own, which the calls must get as it
	// is. It may also filter, split or reorder the messages. Either way, the flush
	// can no longer tell which of its messages a write is for.
	intact := start.exact && ctx == TxContext(run.flush)
	if e.DetachAfter > 0 {
		run.ctx = withoutTx(ctx)
	} else if intact {
		run.ctx = newCallContext(run.flush)
	}

	switch {
	case start.detaching != nil:
		start.detaching.eachRun = run
		start.detaching.run(msgs)
	case e.Concurrency == 1:
		run.oneByOne(msgs)
	default:
		run.sideBySide(msgs)
	}
	err := run.failures.Err()
	if run.flush != nil {
		run.flush.eachEnded(run, msgs, start.exact, intact, err)
	}
	return err
}

// callContext is the context of the calls. It offers the transaction just as
// the flush's context does. But what a call writes is for its own message, and the
// flush must know that to keep such writes: see [FlushContext.writesCanStand].
type callContext struct {
	context.Context
	flush *FlushContext
}

func newCallContext(flush *FlushContext) callContext {
	return callContext{dbwrap.WithTxOnDemand(flush, func() dbwrap.Tx { return flush.txForOneMessage() }), flush}
}

func (c callContext) Tx() pgx.Tx { return c.flush.txForOneMessage() }

// eachRun is one flush of an Each.
type eachRun struct {
	Each
	ctx       context.Context
	flush     *FlushContext // nil if the user is calling Flush outside the outbox
	exclusive bool
	failures  verdict.Collector
	topics    map[int64]string // see eachStart

	mu sync.Mutex
	// unavailable has such an error of each topic that has had one. None of its calls is started after that.
	unavailable map[string]error
}

// topicKey is a key of one topic. The same key in another topic has an order of its own.
type topicKey struct{ topic, key string }

func (r *eachRun) keyOf(msg *sqlc.Message) topicKey { return topicKey{r.topics[msg.ID], msg.Key} }

// sideBySide shares the keys out among goroutines.
func (r *eachRun) sideBySide(msgs []*sqlc.Message) {
	queues := r.byKey(msgs)
	var next atomic.Int64
	var workers sync.WaitGroup
	var work func()
	work = func() {
		// A call can end this goroutine, as t.Fatal does. Another then takes the keys that are left.
		defer func() {
			if next.Load() < int64(len(queues)) {
				workers.Go(work)
			}
		}()
		for i := next.Add(1) - 1; i < int64(len(queues)); i = next.Add(1) - 1 {
			r.oneByOne(queues[i])
		}
	}
	for range min(r.Concurrency, len(queues)) {
		workers.Go(work)
	}
	workers.Wait()
}

// byKey groups the messages that must go one after another. A message with no
// order to keep is a group of its own.
func (r *eachRun) byKey(msgs []*sqlc.Message) [][]*sqlc.Message {
	var queues [][]*sqlc.Message
	queueOf := map[topicKey]int{}
	for _, msg := range msgs {
		i, known := queueOf[r.keyOf(msg)]
		if !known || !rules.InOrder(msg.Key, r.exclusive) {
			i, queues = len(queues), append(queues, nil)
			queueOf[r.keyOf(msg)] = i
		}
		queues[i] = append(queues[i], msg)
	}
	return queues
}

func (r *eachRun) oneByOne(msgs []*sqlc.Message) {
	stopped := map[topicKey]bool{}
	// A message that is not named counts as delivered. So name the one whose call ends the
	// goroutine. The rest are of its key, or the whole flush ends with the goroutine.
	defer func() {
		if len(msgs) > 0 {
			r.failures.Add(msgs[0].ID, errExited)
		}
	}()
	for ; len(msgs) > 0; msgs = msgs[1:] {
		msg := msgs[0]
		if stopped[r.keyOf(msg)] {
			continue // It need not be named: the later messages of a failed key always come again.
		}
		if err := r.call(msg); err != nil {
			r.failures.Add(msg.ID, err)
			stopped[r.keyOf(msg)] = rules.InOrder(msg.Key, r.exclusive)
		}
	}
}

var errTxAborted = errors.New("not tried: a statement for an earlier message failed in Tx()")

// call makes one call, unless it is bound to fail.
func (r *eachRun) call(msg *sqlc.Message) error {
	if err := r.refusal(msg); err != nil {
		return err
	}
	given := *msg // Whatever the call does to its copy, a failure names the right id and key.
	return r.noteResult(msg, protect(func() error { return r.Call(r.ctx, &given) }))
}

// refusal returns why the call for msg should not be started, or nil.
func (r *eachRun) refusal(msg *sqlc.Message) error {
	r.mu.Lock()
	err := r.unavailable[r.topics[msg.ID]]
	r.mu.Unlock()
	if err != nil {
		return err
	}
	err = r.ctx.Err()
	if deadline, ok := r.ctx.Deadline(); err == nil && ok && r.DetachAfter > 0 && !time.Now().Before(deadline) {
		err = context.DeadlineExceeded // A call's own timer has fired before the flush's.
	}
	if err == nil && r.Concurrency == 1 && r.flush != nil && r.flush.txAborted() {
		err = errTxAborted
	}
	return verdict.Attach(err, verdict.Verdict{Untried: true})
}

// noteResult returns a call's error, and remembers it if no call should follow it.
func (r *eachRun) noteResult(msg *sqlc.Message, err error) error {
	if !verdict.Of(err).Unavailable {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unavailable == nil {
		r.unavailable = map[string]error{}
	}
	r.unavailable[r.topics[msg.ID]] = err
	return err
}
