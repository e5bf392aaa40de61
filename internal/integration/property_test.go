package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"pgregory.net/rapid"

	"github.com/pgoutbox/pgoutbox"
)

// TestGuaranteesHoldInAnyInterleaving keeps producer transactions and flushes open while other things happen.
// Try other histories with -rapid.seed=0 -rapid.checks=1000.
func TestGuaranteesHoldInAnyInterleaving(t *testing.T) {
	f := setupForManyRuns(t)
	f.createEffects()
	var consumers []*fixture
	for range 3 {
		consumers = append(consumers, f.start(pgoutbox.WithRetry(retryAtOnce(3))))
	}
	runs := 0
	rapid.Check(t, func(rt *rapid.T) {
		runs++
		w := &world{
			f: f, t: rt, topic: fmt.Sprint("run", runs), consumers: consumers,
			useTx:     rapid.Bool().Draw(rt, "flushers use Tx"),
			mayLinger: rapid.IntRange(0, 2).Draw(rt, "producers may linger") == 2,
			history:   &history{t: rt, exclusive: rapid.IntRange(0, 3).Draw(rt, "kind") == 3, byPayload: map[string]*entry{}},
		}
		defer w.abandon()
		f.exec("DELETE FROM {schema}.effects")
		if w.history.exclusive {
			w.must(consumers[0].AcquireTopic(f.ctx, w.topic))
		}
		rt.Repeat(map[string]func(*rapid.T){
			"add": w.add, "add and commit": w.addAndCommit, "end a transaction": w.endTx,
			"start a pass": w.startPass, "finish a pass": w.finishPass, "whole pass": w.wholePass,
			"redrive": w.redrive, "hand over": w.handOver, "linger": w.linger,
		})
		w.checkEnd()
	})
}

// world is one run of the property test. One goroutine drives it, so its history has a total order.
type world struct {
	f         *fixture
	t         *rapid.T
	topic     string
	useTx     bool
	history   *history
	consumers []*fixture
	holder    int
	producers [3]*producer
	passes    [3]*pass
	// mayLinger allows one linger. It takes real time, so most runs have none.
	mayLinger bool
}

type producer struct {
	tx pgx.Tx
	id int
}

// pass is a ProcessMessages call whose flusher is waiting to be told what to do.
type pass struct {
	batch     []string
	behave    chan pgoutbox.FlusherFunc
	done      <-chan error
	delivered []*pgoutbox.Message
}

func (w *world) must(err error) {
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) pick(label string) int { return rapid.IntRange(0, 2).Draw(w.t, label) }

func (w *world) add(*rapid.T) { w.addTo(w.pick("producer")) }

func (w *world) addAndCommit(*rapid.T) {
	i := w.pick("producer")
	w.addTo(i)
	w.end(i, true)
}

func (w *world) endTx(*rapid.T) { w.end(w.pick("producer"), w.pick("ending") < 2) }

// linger keeps a producer open while every consumer makes passes, for long enough
// that they set it aside and raise their floors past its messages.
func (w *world) linger(*rapid.T) {
	if !w.mayLinger {
		w.wholePass(w.t)
		return
	}
	w.mayLinger = false
	w.addTo(w.pick("producer"))
	// A consumer looks for open producers once in a lull. It has to see this one twice.
	for range 2 {
		time.Sleep(lull + tick)
		for i := range w.consumers {
			if !w.history.exclusive || i == w.holder {
				w.finish(i, pgoutbox.NewNopFlusher().Flush)
				w.start(i, 20)
				w.finish(i, pgoutbox.NewNopFlusher().Flush)
			}
		}
	}
}

func (w *world) addTo(i int) {
	keys := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "", "c"}), 1, 5).Draw(w.t, "keys")
	if w.producers[i] == nil {
		tx, err := w.f.pool.Begin(w.f.ctx)
		w.must(err)
		w.producers[i] = &producer{tx, w.history.tick()}
	}
	var msgs []pgoutbox.MessageOpts
	for _, key := range keys {
		msgs = append(msgs, w.history.added(w.producers[i].id, key))
	}
	w.must(w.f.AddMessages(w.f.ctx, w.producers[i].tx, w.topic, msgs))
}

func (w *world) end(i int, commit bool) {
	p := w.producers[i]
	w.producers[i] = nil
	switch {
	case p == nil:
	case commit:
		w.must(p.tx.Commit(w.f.ctx))
		w.history.ended(p.id, fatePending)
	default:
		w.must(p.tx.Rollback(w.f.ctx))
		w.history.ended(p.id, fateRolledBack)
	}
}

func (w *world) consumer() int {
	if w.history.exclusive {
		return w.holder
	}
	return w.pick("consumer")
}

func (w *world) startPass(*rapid.T) {
	w.start(w.consumer(), rapid.IntRange(1, 8).Draw(w.t, "batch size"))
}

func (w *world) finishPass(*rapid.T) { w.finishAnyhow(w.consumer()) }

func (w *world) wholePass(*rapid.T) {
	i := w.consumer()
	w.start(i, rapid.IntRange(1, 8).Draw(w.t, "batch size"))
	w.finishAnyhow(i)
}

// start returns once the consumer is inside its flusher, or has found nothing to flush.
func (w *world) start(i, size int) {
	if w.passes[i] != nil {
		return
	}
	p := &pass{behave: make(chan pgoutbox.FlusherFunc, 1)}
	entered := make(chan []string, 1)
	var behave pgoutbox.FlusherFunc
	w.consumers[i].onFlush(w.topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		if behave == nil {
			entered <- payloads(msgs)
			behave = <-p.behave
		}
		if w.useTx {
			if err := w.f.writeEffects(ctx, msgs); err != nil {
				return err
			}
		}
		return behave(ctx, msgs)
	})
	p.done = async(func() (err error) {
		p.delivered, err = w.consumers[i].ProcessMessages(w.f.ctx, w.topic, pgoutbox.WithBatchSize(size))
		return err
	})
	select {
	case p.batch = <-entered:
		w.passes[i] = p
	case err := <-p.done:
		w.must(err)
	}
}

// finishAnyhow ends a pass with some of its batch failing, in one of the ways that a flusher can fail.
func (w *world) finishAnyhow(i int) {
	places := rapid.SliceOfN(rapid.IntRange(0, 7), 0, 3).Draw(w.t, "failing places")
	cause := []error{errBoom, pgoutbox.Permanent(errBoom), pgoutbox.Unavailable(errBoom)}[w.pick("cause")]
	manner := rapid.SampledFrom([]string{"Failures", "error", "panic"}).Draw(w.t, "manner")
	downAt := rapid.IntRange(2, 8).Draw(w.t, "flush at which the destination goes down")
	if w.passes[i] == nil {
		return
	}
	var failing []string
	for _, place := range places {
		failing = append(failing, w.passes[i].batch[place%len(w.passes[i].batch)])
	}
	delivered := w.finish(i, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		if downAt--; downAt <= 0 {
			return pgoutbox.Unavailable(errBoom)
		}
		err := failNamed(cause, failing...)(ctx, msgs)
		switch {
		case err == nil || manner == "Failures":
			return err
		case manner == "panic":
			panic(cause)
		}
		return cause
	})
	for _, payload := range failing {
		if slices.Contains(delivered, payload) {
			w.t.Fatalf("%s failed, and counts as delivered", payload)
		}
	}
}

func (w *world) finish(i int, behave pgoutbox.FlusherFunc) (delivered []string) {
	p := w.passes[i]
	if p == nil {
		return nil
	}
	w.passes[i] = nil
	p.behave <- behave
	if err := <-p.done; err != nil && !strings.Contains(err.Error(), "boom") {
		w.t.Fatal(err)
	}
	delivered = payloads(p.delivered)
	w.t.Logf("of %v, delivered %v", p.batch, delivered)
	w.history.settled(delivered, deadPayloads(w.f.dead(w.topic)))
	return delivered
}

func (w *world) redrive(*rapid.T) {
	dead := deadPayloads(w.f.dead(w.topic))
	if n := w.f.redrive(pgoutbox.DeadFilter{Topic: w.topic}); int(n) != len(dead) {
		w.t.Fatalf("redrove %d of %v", n, dead)
	}
	w.history.redriven(dead)
}

func (w *world) handOver(*rapid.T) {
	if !w.history.exclusive {
		w.wholePass(w.t)
		return
	}
	w.finishAnyhow(w.holder)
	w.must(w.consumers[w.holder].ReleaseTopic(w.f.ctx, w.topic))
	w.holder = w.pick("next holder")
	w.must(w.consumers[w.holder].AcquireTopic(w.f.ctx, w.topic))
}

func (w *world) checkEnd() {
	accept := pgoutbox.NewNopFlusher().Flush
	for i := range 3 {
		w.end(i, true)
		w.finish(i, accept)
	}
	// One consumer must find it all, whatever the others did.
	size := rapid.IntRange(1, 20).Draw(w.t, "last batch size")
	for start := time.Now(); len(w.history.with(fatePending)) > 0; {
		if time.Since(start) > patience/4 {
			w.t.Fatalf("never delivered: %v", w.history.with(fatePending))
		}
		w.start(w.holder, size)
		w.finish(w.holder, accept)
	}
	left, err := w.f.CountPending(w.f.ctx, w.topic)
	w.must(err)
	if left > 0 {
		w.t.Fatalf("%d messages are stored that should not be", left)
	}
	if dead := slices.Sorted(slices.Values(deadPayloads(w.f.dead(w.topic)))); !slices.Equal(dead, w.history.with(fateDead)) {
		w.t.Fatalf("dead letters %v, want %v", dead, w.history.with(fateDead))
	}
	if effects := slices.Sorted(slices.Values(w.f.effects())); w.useTx && !slices.Equal(effects, w.history.with(fateDelivered)) {
		w.t.Fatalf("effects %v, want %v", effects, w.history.with(fateDelivered))
	}
}

// abandon lets go of whatever a run left open.
func (w *world) abandon() {
	for i := range 3 {
		if p := w.producers[i]; p != nil {
			_ = p.tx.Rollback(w.f.ctx)
		}
		if p := w.passes[i]; p != nil {
			p.behave <- pgoutbox.NewNopFlusher().Flush
			<-p.done
		}
		_ = w.consumers[i].ReleaseTopic(w.f.ctx, w.topic)
	}
}
