package scenario

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/bench/internal/contender"
	"github.com/pgoutbox/pgoutbox/bench/internal/workload"
)

// Each tenant has a topic, named as by topicNames, and one pattern covers them all.
const (
	tenant     = "tenant"
	allTenants = tenant + "_*"
)

// busyTenants measures so many topics end to end, under one pattern. A single topic is
// the baseline, and has a plain subscription.
func busyTenants(count int64, keys int) measureFunc {
	return func(ctx context.Context, t *trial) (metrics, error) {
		opts := contender.Options{Topics: topicNames(tenant, min(count, t.size(count, 2))), Keys: keys}
		outbox, err := t.openFreshOutbox(ctx, opts)
		if err != nil {
			return nil, err
		}
		if count > 1 {
			outbox.Pattern = allTenants
		}
		// The warm-up is too short to reach every topic, so each gets its first message now.
		if err := t.addOneToEach(ctx, outbox, opts.Topics); err != nil {
			return nil, err
		}
		p := t.producers(outbox, opts.Topics, 32, 1)
		p.transactions.Store(int64(len(opts.Topics))) // A transaction's number is that of its message.
		return t.timeEndToEnd(ctx, outbox, p)
	}
}

// idleTenants measures what a client holds and sends for 100,000 topics, once it has delivered a message of each.
func idleTenants(ctx context.Context, t *trial) (metrics, error) {
	var statements statementCounter
	if err := t.useFresh(ctx, backlog{}, statements.attach); err != nil {
		return nil, err
	}
	goroutinesBefore, heapBefore := runtime.NumGoroutine(), liveHeap()
	outbox, err := t.openOutbox(ctx, contender.Options{})
	if err != nil {
		return nil, err
	}
	table := outbox.Table(topic)
	table.Computed["topic"] = "'" + tenant + "_' || n"
	mold, err := contender.NewMold(ctx, t.pool, table, addOne(ctx, outbox, topic))
	if err != nil {
		return nil, err
	}
	count := t.size(100_000, 5)
	if err := mold.Fill(ctx, 0, count); err != nil {
		return nil, err
	}

	interval := t.duration(500 * time.Millisecond)
	outbox.Pattern, outbox.SubscribeOpts = allTenants, []pgoutbox.SubscribeOpt{pgoutbox.WithPollInterval(interval)}
	ledger := &workload.Ledger{}
	consumer := t.consume(ctx, ledger, ledger.Deliver, outbox)
	if err := consumer.Wait(count); err != nil {
		return nil, err
	}
	perPoll, err := statements.perPoll(ctx, interval)
	if err != nil {
		return nil, err
	}
	result := metrics{
		".statements": perPoll,
		".goroutines": float64(runtime.NumGoroutine() - goroutinesBefore),
		".heap":       (liveHeap() - heapBefore) / mib,
	}
	return result, errors.Join(consumer.Stop(), ledger.Check(count))
}

// liveHeap returns how many bytes of this process's heap are in use.
func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // What a sync.Pool holds outlives one collection.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
