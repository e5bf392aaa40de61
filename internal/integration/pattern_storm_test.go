package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

func TestPatternKeepsOrderThroughFailuresAndOpenProducersWithNoPolling(t *testing.T) {
	const topics, keys, each = 8, 2, 25
	for name, flusher := range map[string]func(*endpoint) pgoutbox.Flusher{
		"EachMessage": (*endpoint).oneByOne,
		"whole batch": (*endpoint).allOrNothing,
		"detached": func(e *endpoint) pgoutbox.Flusher {
			return pgoutbox.EachMessage(e.send, pgoutbox.WithEachConcurrency(32), pgoutbox.WithDetachAfter(tick/4))
		},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "EachMessage")
			f := withoutClient(t, poolSize(20)).start().waking()
			e := &endpoint{answer: func(context.Context, *pgoutbox.Message) error {
				switch rand.N(40) {
				case 0:
					return errBoom
				case 1:
					return pgoutbox.Unavailable(errBoom)
				case 2:
					return pgoutbox.Snooze(errBoom, tick)
				case 3:
					panic(errBoom)
				case 4, 5:
					time.Sleep(tick)
				}
				return nil
			}}
			for range 2 {
				own := f.withPool(poolSize(5))
				pubsub, _ := own.pgPubSub()
				own.start(pgoutbox.WithPubSub(pubsub), pgoutbox.WithRetry(pgoutbox.RetryPolicy{MaxAttempts: -1, BaseDelay: tick, MaxDelay: tick})).
					subscribePattern(tenants, flusher(e), pgoutbox.WithConcurrency(3), pgoutbox.WithPollInterval(never), batchesOf(8))
			}
			var producers sync.WaitGroup
			for n := range topics * keys {
				producers.Go(func() {
					for _, payload := range numbered(fmt.Sprint(n%keys, " "), each) {
						err := pgx.BeginFunc(f.ctx, f.pool, func(tx pgx.Tx) error {
							err := f.AddMessages(f.ctx, tx, fmt.Sprint("tenant.", n/keys), keyed(fmt.Sprint(n%keys), payload))
							if rand.N(10) == 0 { // long enough to be set aside
								time.Sleep(3 * lull)
							}
							return err
						})
						if err != nil {
							t.Error(err)
						}
					}
				})
			}
			producers.Wait()
			f.waitDrained()
			for n := range topics * keys {
				name, prefix := fmt.Sprint("tenant.", n/keys), fmt.Sprint(n%keys, " ")
				sequence(t, name, withPrefix(ofTopic(e.messages(), name), prefix), numbered(prefix, each)...)
			}
		})
	}
}
