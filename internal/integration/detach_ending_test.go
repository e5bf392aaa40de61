package integration

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
)

// detachUntilClosed is detachOne for a test that ends the subscription itself.
func (f *fixture) detachUntilClosed(ctx context.Context) (call *slowCall, subscribed <-chan error) {
	f.t.Helper()
	f.add(topic, oneKey("slow", "next")...)
	e := f.slowEndpoint(8)
	subscribed = async(func() error { return f.Subscribe(ctx, topic) })
	call = e.next()
	f.waitDetached(call)
	return call, subscribed
}

func TestCloseWaitsForADetachedCall(t *testing.T) {
	f := setup(t)
	call, subscribed := f.detachUntilClosed(f.ctx)
	closed := async(func() error { return f.Close(f.ctx) })
	quiet(t, "end of Close", closed)
	noError(t, call.ctx.Err())

	call.finish(nil)
	noError(t, await(t, "Close", closed))
	isError(t, await(t, "Subscribe to return", subscribed), pgoutbox.ErrClosed)
	sequence(t, "left for the next client", payloads(f.start().drain(topic)), "next")
}

func TestCancelledDetachedCallComesAgainUncharged(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(f *fixture, unsubscribe func()){
		"the subscription's context ends": func(_ *fixture, unsubscribe func()) { unsubscribe() },
		"Close runs out of time": func(f *fixture, _ func()) {
			ctx, cancel := context.WithTimeout(f.ctx, tick)
			defer cancel()
			isError(f.t, f.Close(ctx), context.DeadlineExceeded)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t, pgoutbox.WithRetry(retryLater))
			ctx, unsubscribe := context.WithCancel(f.ctx)
			defer unsubscribe()
			call, subscribed := f.detachUntilClosed(ctx)
			end(f, unsubscribe)
			await(t, "the call's context to end", call.ctx.Done())
			mentions(t, await(t, "Subscribe to return", subscribed))

			next := f.start()
			flusher := next.record(topic)
			next.subscribe(topic)
			sequence(t, "deliveries", flusher.wait(t, 2), "slow", "next")
			equal(t, "attempts", flusher.messages()[0].Attempts, 0)
		})
	}
}

// dieInADetachedCall exits once the message "quick" is settled, while the call for "slow" still runs.
func dieInADetachedCall(ctx context.Context, pool *pgxpool.Pool, schema string) error {
	client, err := pgoutbox.New(ctx, pool, pgoutbox.WithSchema(schema))
	if err != nil {
		return err
	}
	client.AddFlusher(topic, pgoutbox.EachMessage(func(ctx context.Context, m *pgoutbox.Message) error {
		if startsWith(m, "slow") {
			<-ctx.Done()
		}
		return ctx.Err()
	}, pgoutbox.WithEachConcurrency(8), pgoutbox.WithDetachAfter(tick)))
	go func() { _ = client.Subscribe(ctx, topic, flushTimeout(never)) }()
	for ; ; time.Sleep(tick) {
		left, err := client.Peek(ctx, pgoutbox.PeekFilter{Topic: topic, Key: "quick"})
		if err != nil {
			return err
		}
		if len(left) == 0 {
			os.Exit(crashed)
		}
	}
}

func TestDetachedMessageComesAgainSoonAfterACrash(t *testing.T) {
	t.Parallel()
	for name, messages := range map[string]maker{"keyed": oneKey, "unkeyed": plain} {
		t.Run(name, func(t *testing.T) {
			f := setup(t, pgoutbox.WithMaintenance(false))
			f.add(topic, slices.Concat(messages("slow1", "slow2"), ownKeys("quick"))...)
			equal(t, "the child crashed", f.runToCrash("die in a detached call"), true)

			successor := f.start()
			flusher := successor.record(topic)
			successor.subscribe(topic)
			sameSet(t, "deliveries", flusher.wait(t, 2), "slow1", "slow2")
			if name == "keyed" {
				inKeyOrder(t, flusher.messages())
			}
		})
	}
}

func TestLateResultOfALapsedConsumersCallChangesNothing(t *testing.T) {
	t.Parallel()
	for name, result := range map[string]error{"success": nil, "Permanent": pgoutbox.Permanent(errBoom)} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			var freezer freezer
			frozen := f.withPool(freezer.tune).start(pgoutbox.WithLeaseDuration(2 * time.Second))
			stale, subscribed := frozen.detachUntilClosed(f.ctx)
			thaw := freezer.freeze(t)
			stale.finish(result) // It cannot be stored until the thaw.

			e := f.slowEndpoint(8)
			f.subscribe(topic)
			current := e.next()
			time.Sleep(lull) // This call is detached too.
			closed := async(func() error { return frozen.Close(f.ctx) })
			thaw()
			isError(t, await(t, "Subscribe to return", subscribed), pgoutbox.ErrClosed)
			noError(t, await(t, "Close", closed))
			quiet(t, "third call", e.started)
			equal(t, "pending", f.pending(), 2)

			current.finish(nil)
			f.waitDrained()
			sequence(t, "calls", e.calls.payloads(), "slow", "next")
			sequence(t, "dead letters", deadPayloads(f.dead(topic)))
		})
	}
}
