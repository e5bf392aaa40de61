package integration

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"pgregory.net/rapid"

	"github.com/pgoutbox/pgoutbox"
)

// TestGuaranteesHoldUnderAPattern has three clients on one pattern, whose topics all use the same keys.
// A pattern has no single passes to drive, so the subscriptions run freely. What is drawn is how
// each message fails, and when transactions end, flushes stall and subscriptions restart.
func TestGuaranteesHoldUnderAPattern(t *testing.T) {
	f := setupForManyRuns(t)
	f.createEffects()
	var consumers [3]*fixture
	for i := range consumers {
		pubsub, _ := f.pgPubSub()
		if i == 0 {
			pubsub = nil // This one only polls.
		}
		consumers[i] = f.start(pgoutbox.WithPubSub(pubsub), pgoutbox.WithRetry(retryAtOnce(1000)))
	}
	producer := f.waking()
	var mixed atomic.Int64
	runs := 0
	rapid.Check(t, func(rt *rapid.T) {
		runs++
		w := &patternWorld{
			f: producer, t: rt, prefix: fmt.Sprint("run", runs, "."), consumers: consumers, mixed: &mixed,
			useTx: rapid.IntRange(0, 2).Draw(rt, "flushers use Tx") == 2, scripts: map[string]*script{},
		}
		for i := range w.histories {
			w.histories[i] = &history{t: rt, name: fmt.Sprint("t", i), byPayload: map[string]*entry{}}
		}
		defer w.abandon()
		f.exec("DELETE FROM {schema}.effects")
		// A backlog is found all at once, so the first batches mix its topics.
		for range 8 {
			w.addTo(0)
		}
		w.end(0, true)
		for i := range consumers {
			w.subscribe(i)
		}
		rt.Repeat(map[string]func(*rapid.T){
			"add": w.add, "add and commit": w.addAndCommit, "end a transaction": w.endTx,
			"stall": w.stall, "release": w.release, "restart": w.restart, "await the healthy": w.awaitHealthy,
		})
		w.checkEnd()
	})
	equal(t, "some batches mixed topics", mixed.Load() > 0, true)
}

// patternWorld is one run. Only the test's goroutine uses the histories, so they learn of the deliveries at the end.
type patternWorld struct {
	f         *fixture
	t         *rapid.T
	prefix    string
	useTx     bool
	mixed     *atomic.Int64
	histories [3]*history // one for each topic
	producers [3]pgx.Tx
	txIDs     [3]int
	consumers [3]*fixture
	stops     [3]func()
	// A consumer's flushes wait while the test holds its lock.
	stalls  [3]sync.RWMutex
	stalled [3]bool

	mu       sync.Mutex
	scripts  map[string]*script // by payload
	accepted []string
}

// script is what the destination does with one message.
type script struct {
	manner string
	// failures counts the tries that are still to fail.
	failures int
	// mayRepeat says that its key has failed in another topic of its batch, which is a cause for a duplicate.
	mayRepeat bool
}

const (
	isHealthy    = "healthy"
	failsByName  = "fails by name"
	failsInBulk  = "fails its whole flush"
	failsForGood = "fails for good"
	isStuck      = "snoozed until the end"
)

var manners = []string{isHealthy, isHealthy, failsByName, isHealthy, isHealthy, isHealthy, isHealthy, isHealthy, failsForGood, isStuck, failsInBulk}

func (w *patternWorld) must(err error) {
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *patternWorld) pick(label string) int { return rapid.IntRange(0, 2).Draw(w.t, label) }

func (w *patternWorld) add(*rapid.T) { w.addTo(w.pick("producer")) }

func (w *patternWorld) addAndCommit(*rapid.T) {
	i := w.pick("producer")
	w.addTo(i)
	w.end(i, true)
}

func (w *patternWorld) endTx(*rapid.T) { w.end(w.pick("producer"), w.pick("ending") < 2) }

func (w *patternWorld) addTo(i int) {
	if w.producers[i] == nil {
		tx, err := w.f.pool.Begin(w.f.ctx)
		w.must(err)
		w.producers[i], w.txIDs[i] = tx, slices.Max(w.txIDs[:])+1
	}
	for range rapid.IntRange(1, 6).Draw(w.t, "messages") {
		h := w.histories[w.pick("topic")]
		msg := h.added(w.txIDs[i], rapid.SampledFrom([]string{"a", "b", ""}).Draw(w.t, "key"))
		s := &script{manner: rapid.SampledFrom(manners).Draw(w.t, "manner"), failures: 1 + w.pick("failures")%2}
		w.mu.Lock()
		w.scripts[string(msg.Payload)] = s
		w.mu.Unlock()
		w.must(w.f.AddMessages(w.f.ctx, w.producers[i], w.prefix+h.name, []pgoutbox.MessageOpts{msg}))
	}
}

func (w *patternWorld) end(i int, commit bool) {
	tx, outcome := w.producers[i], fatePending
	w.producers[i] = nil
	switch {
	case tx == nil:
		return
	case commit:
		w.must(tx.Commit(w.f.ctx))
	default:
		w.must(tx.Rollback(w.f.ctx))
		outcome = fateRolledBack
	}
	for _, h := range w.histories {
		h.ended(w.txIDs[i], outcome)
	}
}

// subscribe starts a consumer. The last one takes the first topic by name, and the others by the pattern.
func (w *patternWorld) subscribe(i int) {
	opts := []pgoutbox.SubscribeOpt{
		pgoutbox.WithPollInterval(tick), pgoutbox.WithConcurrency(1 + w.pick("workers")%2), batchesOf(rapid.SampledFrom([]int{30, 10, 4, 1}).Draw(w.t, "batch size")),
	}
	deliver := pgoutbox.FlusherFunc(w.flushBatch)
	if w.pick("EachMessage") == 2 {
		deliver = pgoutbox.EachMessage(func(_ context.Context, m *pgoutbox.Message) error { return w.try(m) }).Flush
	}
	flusher := pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		w.stalls[i].RLock()
		defer w.stalls[i].RUnlock()
		if len(topicsOf(msgs)) > 1 {
			w.mixed.Add(1)
		}
		if w.useTx {
			if err := w.f.writeEffects(uncancelled(ctx), msgs); err != nil {
				return err
			}
		}
		return deliver(uncancelled(ctx), msgs)
	})

	ctx, cancel := context.WithCancel(w.f.ctx)
	var running sync.WaitGroup
	if first := w.prefix + w.histories[0].name; i == len(w.consumers)-1 {
		w.consumers[i].AddFlusher(first, flusher)
		running.Go(func() { _ = w.consumers[i].Subscribe(ctx, first, opts...) })
	}
	running.Go(func() {
		if err := w.consumers[i].SubscribePattern(ctx, w.prefix+"*", flusher, opts...); ctx.Err() == nil {
			w.f.t.Errorf("SubscribePattern returned %v", err)
		}
	})
	w.stops[i] = func() {
		cancel()
		w.setStalled(i, false)
		running.Wait()
	}
}

// uncancelled lets a flush finish when its subscription ends, so that a restart is no cause for a duplicate.
func uncancelled(ctx pgoutbox.FlushContext) pgoutbox.FlushContext {
	return ownContext{context.WithoutCancel(ctx), ctx}
}

// flushBatch skips the rest of a key after a failure, without looking at topics.
func (w *patternWorld) flushBatch(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
	if slices.ContainsFunc(msgs, w.failsItsFlush) {
		return errBoom
	}
	var failures pgoutbox.Failures
	stopped := map[string]bool{}
	for _, m := range msgs {
		if stopped[m.Key] {
			continue
		}
		if err := w.try(m); err != nil {
			failures.Add(m, err)
			stopped[m.Key] = m.Key != ""
			w.allowRepeats(msgs, m)
		}
	}
	return failures.Err()
}

func (w *patternWorld) allowRepeats(batch []*pgoutbox.Message, failed *pgoutbox.Message) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, m := range batch {
		if m.Key != "" && m.Key == failed.Key && m.Topic != failed.Topic {
			w.scripts[string(m.Payload)].mayRepeat = true
		}
	}
}

func (w *patternWorld) failsItsFlush(m *pgoutbox.Message) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := w.scripts[string(m.Payload)]
	if s.manner != failsInBulk || s.failures == 0 {
		return false
	}
	s.failures--
	return true
}

// try offers one message to the destination.
func (w *patternWorld) try(m *pgoutbox.Message) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := w.scripts[string(m.Payload)]
	switch {
	case s.manner == failsForGood:
		return pgoutbox.Permanent(errBoom)
	case s.manner == isStuck:
		return pgoutbox.Snooze(errBoom, tick/2)
	case s.manner == failsByName && s.failures > 0:
		s.failures--
		return errBoom
	}
	// A failure undoes all of a flush that has used Tx, and so is a cause for duplicates.
	if mayRepeat := w.useTx || s.mayRepeat; !mayRepeat || !slices.Contains(w.accepted, string(m.Payload)) {
		w.accepted = append(w.accepted, string(m.Payload))
	}
	return nil
}

func (w *patternWorld) setStalled(i int, stalled bool) {
	if stalled && !w.stalled[i] {
		w.stalls[i].Lock()
	} else if !stalled && w.stalled[i] {
		w.stalls[i].Unlock()
	}
	w.stalled[i] = stalled
}

func (w *patternWorld) stall(*rapid.T) { w.setStalled(w.pick("consumer"), true) }

func (w *patternWorld) release(*rapid.T) { w.setStalled(w.pick("consumer"), false) }

func (w *patternWorld) restart(*rapid.T) {
	i := w.pick("consumer")
	w.stops[i]()
	w.subscribe(i)
}

// awaitHealthy waits for each committed message that has no stuck one in its own topic and key.
func (w *patternWorld) awaitHealthy(*rapid.T) {
	for i := range w.consumers {
		w.setStalled(i, false)
	}
	w.awaitNone("held up", func() (waiting []string) {
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, h := range w.histories {
			for _, e := range h.entries {
				behindStuck := slices.ContainsFunc(h.entries, func(other *entry) bool {
					return w.scripts[other.payload].manner == isStuck && other.fate == fatePending && other.key == e.key && (e.key != "" || other == e)
				})
				if e.fate == fatePending && !behindStuck && w.scripts[e.payload].manner != failsForGood && !slices.Contains(w.accepted, e.payload) {
					waiting = append(waiting, e.payload)
				}
			}
		}
		return waiting
	})
}

func (w *patternWorld) awaitNone(what string, left func() []string) {
	for start := time.Now(); len(left()) > 0; time.Sleep(tick / 4) {
		if time.Since(start) > patience/2 {
			w.t.Fatalf("%s: %v", what, left())
		}
	}
}

func (w *patternWorld) checkEnd() {
	for i := range w.producers {
		w.end(i, true)
	}
	w.awaitHealthy(w.t)
	// One consumer must find the rest, whatever the others did.
	w.stops[1]()
	w.stops[2]()
	w.mu.Lock()
	for _, s := range w.scripts {
		if s.manner == isStuck {
			s.manner = isHealthy
		}
	}
	w.mu.Unlock()
	w.awaitNone("never settled", func() []string {
		return column[string](w.f, `SELECT convert_from(payload, 'UTF8') FROM {schema}.messages WHERE starts_with(topic, $1)
			UNION ALL SELECT convert_from(payload, 'UTF8') FROM {schema}.waiting WHERE starts_with(topic, $1)`, w.prefix)
	})
	w.stops[0]()

	for _, h := range w.histories {
		own := func(payloads []string) []string {
			return slices.DeleteFunc(slices.Clone(payloads), func(payload string) bool { return h.byPayload[payload] == nil })
		}
		h.settled(own(w.accepted), deadPayloads(w.f.dead(w.prefix+h.name)))
		if lost := h.with(fatePending); len(lost) > 0 {
			w.t.Fatalf("lost: %v", lost)
		}
		for _, payload := range h.with(fateDead) {
			if w.scripts[payload].manner != failsForGood {
				w.t.Fatalf("%s is dead, and only %s", payload, w.scripts[payload].manner)
			}
		}
		if effects := slices.Sorted(slices.Values(own(w.f.effects()))); w.useTx && !slices.Equal(effects, h.with(fateDelivered)) {
			w.t.Fatalf("effects %v, want %v", effects, h.with(fateDelivered))
		}
	}
}

// abandon lets go of whatever a run left open.
func (w *patternWorld) abandon() {
	for i := range 3 {
		if tx := w.producers[i]; tx != nil {
			_ = tx.Rollback(w.f.ctx)
		}
		if stop := w.stops[i]; stop != nil {
			stop()
		}
	}
}
