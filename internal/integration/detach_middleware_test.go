package integration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

type flushThrough = func(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error

func TestCallIsDetachedBehindAMiddlewareThatReturnsItsError(t *testing.T) {
	t.Parallel()
	for name, middleware := range map[string]flushThrough{
		"wraps the error": func(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
			if err := next.Flush(ctx, msgs); err != nil {
				return fmt.Errorf("wrapped: %w", err)
			}
			return nil
		},
		"wraps the context, and cancels it on return": func(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
			own, cancel := context.WithTimeout(ctx, never)
			defer cancel()
			return next.Flush(ownContext{own, ctx}, msgs)
		},
		"flushes in chunks": inChunks,
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "flushes in chunks")
			f := setup(t, around(middleware), pgoutbox.WithRetry(retryAtOnce(5)))
			quick := numbered("m", 7)
			e, call := f.detachOne(slices.Concat(oneKey("slow"), ownKeys(quick...), oneKey("next")))
			f.waitPending(2)
			sameSet(t, "deliveries while it runs", e.payloads(), quick...)
			noError(t, call.ctx.Err())

			call.finish(errBoom)
			e.next().finish(nil)
			f.waitDrained()
			sequence(t, "deliveries afterwards", e.payloads()[len(quick):], "slow", "next")
		})
	}
}

func TestMiddlewareThatDefeatsDetachingLosesNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		middleware func(f *fixture) flushThrough
		effects    []string
	}{
		"hides the error": {middleware: func(*fixture) flushThrough {
			return func(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
				_ = next.Flush(ctx, msgs)
				return nil
			}
		}},
		"replaces the error": {middleware: func(*fixture) flushThrough {
			return func(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
				if err := next.Flush(ctx, msgs); err != nil {
					return errors.New(err.Error())
				}
				return nil
			}
		}},
		"uses Tx() afterwards": {effects: []string{"slow", "next", "quick"}, middleware: func(f *fixture) flushThrough {
			return func(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
				err := next.Flush(ctx, msgs)
				return cmp.Or(f.writeEffects(ctx, msgs), err)
			}
		}},
		"uses Tx() first": {effects: []string{"slow", "next", "quick"}, middleware: func(f *fixture) flushThrough {
			return func(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
				if err := f.writeEffects(ctx, msgs); err != nil {
					return err
				}
				return next.Flush(ctx, msgs)
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "hides the error")
			f := setup(t)
			f.createEffects()
			returned := make(chan struct{})
			signal := sync.OnceFunc(func() { close(returned) })
			f = f.start(pgoutbox.WithRetry(retryAtOnce(5)), around(c.middleware(f)),
				around(func(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
					defer signal()
					return next.Flush(ctx, msgs)
				}))
			f.add(topic, slices.Concat(oneKey("slow", "next"), ownKeys("quick"))...)
			e := f.slowEndpoint(8)
			f.subscribe(topic)
			first := e.next()
			if name != "uses Tx() first" { // That is known in time not to detach at all.
				await(t, "the call to be detached", returned)
			}
			time.Sleep(lull)
			if first.ctx.Err() == nil {
				equal(t, "calls of the message beside the first", len(e.started), 0)
			}
			first.finish(errBoom)

			// The subscription has stopped detaching, so this flush waits.
			second := e.next()
			time.Sleep(lull)
			sequence(t, "the key's deliveries", withPrefix(e.payloads(), "next"))
			second.finish(nil)
			f.waitDrained()
			sequence(t, "messages that arrived", slices.Compact(slices.Sorted(slices.Values(e.payloads()))), "next", "quick", "slow")
			sameSet(t, "effects", f.effects(), c.effects...)
		})
	}
}
