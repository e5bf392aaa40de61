package integration

import (
	"context"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestRetriesThatHangNeverGetTheLastWorker(t *testing.T) {
	failing := []string{"tenant.a", "tenant.b"}
	// The endpoint fails a bad message, and hangs on its retry.
	start := func(t *testing.T) (f *fixture, e *endpoint, hanging chan string) {
		f, hanging = setup(t, pgoutbox.WithRetry(retryLater)), make(chan string, 8)
		return f, &endpoint{answer: func(_ context.Context, m *pgoutbox.Message) error {
			if !startsWith(m, "bad") {
				return nil
			}
			if m.Attempts > 0 {
				hanging <- m.Topic
				<-t.Context().Done()
			}
			return errBoom
		}}, hanging
	}
	failEach := func(f *fixture) {
		for i, name := range failing {
			f.add(name, plain("bad")...)
			pgtest.Eventually(f.t, "its failure", func() bool { return f.rows("waiting") == i+1 })
		}
	}
	makeDue := func(f *fixture) { f.exec("UPDATE {schema}.waiting SET due_at = clock_timestamp()") }
	stillServes := func(f *fixture, e *endpoint, hanging chan string) {
		quiet(f.t, "retry on the last worker", hanging)
		f.add("tenant.healthy", plain("healthy")...)
		e.waitFor(f.t, "healthy")
	}

	t.Run("after a restart", func(t *testing.T) {
		f, e, hanging := start(t)
		stop := f.subscribePattern(tenants, e.oneByOne())
		failEach(f)
		stop()
		makeDue(f)
		f.start(pgoutbox.WithRetry(retryLater)).subscribePattern(tenants, e.oneByOne(), pgoutbox.WithConcurrency(2))
		await(t, "a retry", hanging)
		stillServes(f, e, hanging)
	})
	t.Run("after each topic has delivered another message", func(t *testing.T) {
		f, e, hanging := start(t)
		f.subscribePattern(tenants, e.oneByOne(), pgoutbox.WithConcurrency(2))
		failEach(f)
		for _, name := range failing {
			f.add(name, plain("good")...)
			f.waitPending(len(failing))
		}
		makeDue(f)
		await(t, "a retry", hanging)
		stillServes(f, e, hanging)
	})
	t.Run("in the pass for a new message", func(t *testing.T) {
		f, e, hanging := start(t)
		f.subscribePattern(tenants, e.oneByOne(), pgoutbox.WithConcurrency(2))
		failEach(f)
		makeDue(f)
		other := failing[0]
		if await(t, "a retry", hanging) == other {
			other = failing[1]
		}
		quiet(t, "second retry", hanging)
		f.add(other, plain("good")...)
		stillServes(f, e, hanging)
	})
	t.Run("when the pool has fewer connections than there are workers", func(t *testing.T) {
		f, e, hanging := start(t)
		f.withPool(poolSize(3)).start(pgoutbox.WithRetry(retryLater)).subscribePattern(tenants, e.oneByOne(), pgoutbox.WithConcurrency(4))
		failEach(f)
		makeDue(f)
		await(t, "a retry", hanging)
		stillServes(f, e, hanging)
	})
}
