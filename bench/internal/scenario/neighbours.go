package scenario

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/pgoutbox/pgoutbox/bench/internal/contender"
	"github.com/pgoutbox/pgoutbox/bench/internal/workload"
)

const (
	// The consumer is the same whatever the neighbours do.
	neighbourWorkers = 100
	detachAfter      = 100 * time.Millisecond

	healthyKeys = 1000
	healthyPace = time.Second / 200
	// healthyWindow is how long healthy messages are timed: 1,600 of them, so that 16 lie above the p99.
	healthyWindow = 8 * time.Second

	slowKeys = 50
	slowCall = 2 * time.Second
	// troubledPace gives each slow key a message per call, which keeps it busy. Failing keys share as many.
	troubledPace = slowCall / slowKeys
	// firstTroubled is the number of the first message of a troubled key. Healthy ones are numbered from 0.
	firstTroubled = 1_000_000_000
)

var errAlwaysFails = errors.New("this key always fails")

// trouble is the keys that share a topic with the healthy ones.
type trouble struct {
	keys int64
	// slow calls succeed in the end. The others fail at once.
	slow bool
}

// neighbours measures the time from calling commit to the handler, for healthy messages on a topic with troubled keys.
func neighbours(tr trouble) measureFunc {
	return func(ctx context.Context, t *trial) (metrics, error) {
		if err := t.useFresh(ctx, backlog{}); err != nil {
			return nil, err
		}
		h := newNeighbourhood(t, tr)
		queue, err := t.contender.OpenEach(ctx, t.pool, contender.Each{
			Topic:       topic,
			Workers:     neighbourWorkers,
			DetachAfter: detachAfter,
			FirstRetry:  min(t.duration(contender.DefaultFirstRetry), contender.DefaultFirstRetry),
			Key:         h.key,
			Handle:      h.handle,
		})
		if err != nil {
			return nil, err
		}
		t.cleanup(func() error { return queue.Close(context.WithoutCancel(ctx)) })
		consumer := workload.Consume(ctx, &h.healthy, queue.Run)
		t.cleanup(consumer.Stop)

		var result metrics
		group, groupCtx := errgroup.WithContext(ctx)
		group.Go(func() error { return h.sendTroubled(groupCtx, t, queue) })
		group.Go(func() (err error) {
			defer close(h.over)
			result, err = h.timeHealthy(groupCtx, t, queue, consumer)
			return err
		})
		if err := group.Wait(); err != nil {
			return nil, err
		}
		return result, errors.Join(consumer.Stop(), h.healthy.Check(h.sent))
	}
}

// neighbourhood is the handler of one trial, and what it has seen.
type neighbourhood struct {
	trouble
	callTime time.Duration
	// over is closed once the healthy messages have arrived. It ends the slow calls and the troubled keys' traffic.
	over chan struct{}

	healthy workload.Ledger
	// watch times the healthy messages, and sent is how many there were in the end.
	watch workload.Stopwatch
	sent  int64
	// firstTries has the first message of each troubled key, once a call for it has ended.
	firstTries workload.Ledger

	mu    sync.Mutex
	tried map[int64]bool

	// calls counts the ended calls of troubled keys, and retries those that were not a message's first.
	calls, retries atomic.Int64
}

func newNeighbourhood(t *trial, tr trouble) *neighbourhood {
	// A reduced run has less trouble, but its slow calls must still be detached. An enlarged one is only longer.
	tr.keys = min(t.size(tr.keys, 1), tr.keys)
	h := &neighbourhood{
		trouble:    tr,
		callTime:   min(max(t.duration(slowCall), detachAfter*3/2), slowCall),
		over:       make(chan struct{}),
		firstTries: workload.Ledger{First: firstTroubled},
		tried:      map[int64]bool{},
	}
	if onlyOurs(t.contender) {
		h.healthy.Keys = healthyKeys // River promises no order.
	}
	return h
}

func (h *neighbourhood) key(payload []byte) string {
	n := workload.Number(payload)
	if n < firstTroubled {
		return fmt.Sprint("healthy-", n%healthyKeys)
	}
	return fmt.Sprint("troubled-", n%h.keys)
}

func (h *neighbourhood) handle(payload []byte) error {
	n := workload.Number(payload)
	if n < firstTroubled {
		h.watch.Stop(n)
		h.healthy.Deliver(payload)
		return nil
	}

	defer h.countTroubledCall(n, payload)
	if !h.slow {
		return errAlwaysFails
	}
	select {
	case <-time.After(h.callTime):
	case <-h.over:
	}
	return nil
}

func (h *neighbourhood) countTroubledCall(n int64, payload []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls.Add(1)
	switch {
	case h.tried[n]:
		h.retries.Add(1)
	case n < firstTroubled+h.keys:
		h.firstTries.Deliver(payload)
	}
	h.tried[n] = true
}

// sendTroubled gives every troubled key a message at once, and then more in turn until the trial is over.
func (h *neighbourhood) sendTroubled(ctx context.Context, t *trial, queue contender.Adder) error {
	if h.keys == 0 {
		return nil
	}
	payloads := make([][]byte, h.keys)
	for i := range h.keys {
		payloads[i] = workload.Payload(firstTroubled + i)
	}
	if err := pgx.BeginFunc(ctx, t.pool, func(tx pgx.Tx) error { return queue.Add(ctx, tx, topic, payloads) }); err != nil {
		return err
	}
	p := t.producers(queue, oneTopic.Topics, 1, 1)
	p.pace = troubledPace
	p.transactions.Store(firstTroubled + h.keys) // A transaction's number is that of its message.
	return p.runUntil(ctx, func(time.Duration) bool {
		select {
		case <-h.over:
			return true
		default:
			return false
		}
	})
}

// timeHealthy sends the healthy messages, and waits for all of them.
func (h *neighbourhood) timeHealthy(ctx context.Context, t *trial, queue contender.Adder, consumer *workload.Consumer) (metrics, error) {
	// A healthy message is allowed to wait for the first tries of those ahead of it, so that is not measured.
	if err := h.firstTries.Wait(ctx, h.keys); err != nil {
		return nil, fmt.Errorf("wait for the first try of each troubled key: %w", err)
	}
	// With several producers, one slow commit does not hold back the next message.
	p := t.producers(queue, oneTopic.Topics, 4, 1)
	p.pace, p.watch = healthyPace, &h.watch
	if err := p.run(ctx, t.duration(warmUp)); err != nil {
		return nil, err
	}

	first, callsBefore, retriesBefore := p.added(), h.calls.Load(), h.retries.Load()
	troubleSeen := func() bool {
		if h.slow {
			return h.calls.Load() > callsBefore
		}
		return h.keys == 0 || h.retries.Load() > retriesBefore
	}
	// The window of a reduced run can fall between two retries, so it stays open for one, up to the full length.
	err := p.runUntil(ctx, func(elapsed time.Duration) bool {
		return elapsed >= t.duration(healthyWindow) && (troubleSeen() || elapsed >= healthyWindow)
	})
	if err != nil {
		return nil, err
	}
	if !troubleSeen() {
		return nil, errors.New("no failing message was retried, and no slow call ended, while the healthy ones were timed")
	}
	calls := h.calls.Load() - callsBefore

	if err := consumer.Wait(p.added()); err != nil {
		return nil, fmt.Errorf("wait for the healthy messages: %w", err)
	}
	h.sent = p.added()
	result := latencies(h.watch.Waits(first, h.sent))
	if h.keys > 0 {
		result[".calls"] = float64(calls)
	}
	return result, nil
}
