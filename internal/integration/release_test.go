package integration

import (
	"context"
	"testing"

	"github.com/pgoutbox/pgoutbox"
)

func TestMakeSharedWaitsForItsOwnClientsRelease(t *testing.T) {
	f := setup(t)
	for range 20 { // The release runs in the background, and could come first by luck.
		ctx, cancel := context.WithCancel(f.ctx)
		noError(t, f.AcquireTopic(ctx, topic))
		isError(t, f.MakeShared(f.ctx, topic), pgoutbox.ErrExclusiveLeaseHeld)
		cancel()
		noError(t, f.MakeShared(f.ctx, topic))
	}
}

// The goroutine that calls the observer is the one that would release the lease.
func TestMakeSharedReturnsToAnObserver(t *testing.T) {
	events := &eventLog{}
	f := setup(t, pgoutbox.WithObserver(events))
	held, cancel := context.WithCancel(f.ctx)
	defer cancel()
	shared := make(chan error, 1)
	events.onEvent = func(event pgoutbox.Event) {
		if event.Kind == pgoutbox.EventLeaseLost {
			cancel()
			shared <- f.MakeShared(f.ctx, topic)
		}
	}
	noError(t, f.AcquireTopic(held, topic))
	f.exec("UPDATE {schema}.topics SET holder = NULL")
	_ = f.leaseError() // This pass finds the loss, unless a heartbeat has.
	noError(t, await(t, "MakeShared", shared))
}

// Each release waits its turn, and then for the lock. Together they outlast the time limit of one.
func TestReleasesOfLockedTopicsLeaveOtherLeasesAlone(t *testing.T) {
	events := &eventLog{}
	f := setup(t, pgoutbox.WithObserver(events), pgoutbox.WithMaintenance(false))
	noError(t, f.AcquireTopic(f.ctx, topic))
	held, cancel := context.WithCancel(f.ctx)
	defer cancel()
	names := numbered("t", 8)
	for _, name := range names {
		noError(t, f.AcquireTopic(held, name))
	}
	tx := f.begin()
	_, err := tx.Exec(f.ctx, f.sql("SELECT FROM {schema}.topics WHERE name <> $1 FOR UPDATE"), topic)
	noError(t, err)

	cancel()
	events.waitFor(t, pgoutbox.EventLeaseReleased, len(names))
	noError(t, tx.Rollback(f.ctx))
	noError(t, f.leaseError())
	equal(t, "leases lost", events.total(pgoutbox.EventLeaseLost), 0)
}

func TestRenewedLeaseOutlivesTheOldContext(t *testing.T) {
	checking, events := newStop(), &eventLog{}
	f := withoutClient(t, checking.beforeSending(t.Context(), "ShowsLease")).start(pgoutbox.WithObserver(events))
	old, cancel := context.WithCancel(f.ctx)
	defer cancel()
	noError(t, f.AcquireTopic(old, topic))

	checking.armed.Store(true)
	renewed := f.goAcquire()
	await(t, "the check of the lease", checking.reached)
	cancel()
	quiet(t, "answer before the check", renewed)
	close(checking.resume)
	noError(t, await(t, "the renewal", renewed))
	equal(t, "leases acquired", events.total(pgoutbox.EventLeaseAcquired), 1)
}

func TestPassRefusedAfterAReleaseLetsAnEarlierFlushFinish(t *testing.T) {
	borrowing := newStop()
	f := withoutClient(t, borrowing.inPool(t.Context())).start(pgoutbox.WithMaintenance(false))
	noError(t, f.AcquireTopic(f.ctx, topic))
	f.add(topic, plain("a")...)
	flushes, finish := make(chan pgoutbox.FlushContext, 1), make(chan struct{})
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
		flushes <- ctx
		select {
		case <-finish:
		case <-ctx.Done():
		}
		return ctx.Err()
	})
	first := f.goProcess(topic)
	flush := await(t, "the flush", flushes)

	borrowing.armed.Store(true)
	second := f.goProcess(topic)
	await(t, "the second pass", borrowing.reached)
	noError(t, f.ReleaseTopic(f.ctx, topic))
	close(borrowing.resume)
	isError(t, await(t, "the second pass", second), pgoutbox.ErrExclusiveLeaseRequired)
	quiet(t, "end of the flush", flush.Done())
	close(finish)
	noError(t, await(t, "the first pass", first))
}

// Just before the token is raised, the topic's row looks as it did under the released lease.
func TestPassOfAReleasedLeaseCannotFlushUnderTheNext(t *testing.T) {
	borrowing, raising := newStop(), newStop()
	f := withoutClient(t, borrowing.inPool(t.Context()), raising.beforeSending(t.Context(), "RaiseToken")).start(pgoutbox.WithMaintenance(false))
	noError(t, f.AcquireTopic(f.ctx, topic))
	flushed := f.record(topic)
	noError(t, await(t, "a first pass, which borrows for other work too", f.goProcess(topic)))
	f.add(topic, plain("a")...)

	borrowing.armed.Store(true)
	stale := f.goProcess(topic)
	await(t, "the pass", borrowing.reached)
	noError(t, f.ReleaseTopic(f.ctx, topic))
	raising.armed.Store(true)
	acquired := f.goAcquire()
	await(t, "the last step of the takeover", raising.reached)
	close(borrowing.resume)
	isError(t, await(t, "the pass", stale), pgoutbox.ErrExclusiveLeaseRequired)
	equal(t, "messages flushed", len(flushed.messages()), 0)

	close(raising.resume)
	noError(t, await(t, "the lease", acquired))
	sequence(t, "deliveries", f.process(topic), "a")
}
