package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// A subscription to a pattern, as crashes, operators and a user's PubSub meet it.

// crashUnderAPattern is crashOnPoison for all the tenants. It gives a message one
// attempt, so any that is wrongly charged dies.
func crashUnderAPattern(ctx context.Context, pool *pgxpool.Pool, schema string) error {
	client, err := pgoutbox.New(ctx, pool, pgoutbox.WithSchema(schema), pgoutbox.WithRetry(retryAtOnce(1)))
	if err != nil {
		return err
	}
	f := &fixture{schema: schema}
	flusher := pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		if holds(msgs, "poison") {
			os.Exit(crashed)
		}
		return f.writeEffects(ctx, msgs)
	})
	go func() { _ = client.SubscribePattern(ctx, tenants, flusher, pgoutbox.WithPollInterval(tick)) }()
	for pending := true; pending; time.Sleep(tick) {
		const left = "SELECT EXISTS (SELECT FROM {schema}.messages UNION ALL SELECT FROM {schema}.waiting)"
		if err := pool.QueryRow(ctx, f.sql(left)).Scan(&pending); err != nil {
			return err
		}
	}
	return client.Close(ctx)
}

func TestMessageThatKillsTheProcessIsFoundUnderAPattern(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		key   string
		delay time.Duration
	}{"unkeyed": {}, "keyed": {key: "k"}, "delayed": {delay: time.Microsecond}} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "keyed")
			f := setup(t, pgoutbox.WithMaintenance(false))
			f.createEffects()
			topics := []string{"tenant.a", "tenant.b", "tenant.c"}
			for _, tenant := range topics {
				msgs := keyed(c.key, numbered(tenant, 6)...)
				if tenant == "tenant.b" {
					msgs = slices.Insert(msgs, 3, keyed(c.key, "poison")...)
				}
				for i := range msgs {
					msgs[i].Delay = c.delay
				}
				f.add(tenant, msgs...)
			}
			f.crashUntilDrained("crash under a pattern", noTraffic)

			for _, tenant := range topics {
				effects := slices.DeleteFunc(f.effects(), func(payload string) bool { return !strings.HasPrefix(payload, tenant) })
				if c.key == "" {
					slices.Sort(effects)
				}
				sequence(t, "effects of "+tenant, effects, numbered(tenant, 6)...)
			}
			sequence(t, "dead letters", deadPayloads(f.dead("tenant.b")), "poison")
		})
	}
}

func TestStatsShowAPatternsConsumerAndTheTopicThatFails(t *testing.T) {
	f := setup(t)
	failing := func(name string) (lastErrors []string) {
		for _, c := range f.statsOf(name).Consumers {
			lastErrors = append(lastErrors, c.LastError)
		}
		return lastErrors
	}
	delivered := &recorder{}
	f.add("tenant.healthy", plain("healthy")...)
	stop := f.start().subscribePattern(tenants, failBatchWith("bad", pgoutbox.Unavailable(errBoom), delivered))
	delivered.wait(t, 1)
	sequence(t, "errors of a healthy topic's consumers", failing("tenant.healthy"), "")
	sequence(t, "those of a topic that does not match", failing("other"))
	equal(t, "rows for single topics", f.rows("consumers"), 0)

	f.add("tenant.failing", plain("bad")...)
	pgtest.Eventually(t, "the failure to show", func() bool {
		lastErrors := failing("tenant.failing")
		equal(t, "consumers", len(lastErrors), 1)
		return strings.Contains(lastErrors[0], "boom")
	})
	sequence(t, "errors of the healthy topic's consumers", failing("tenant.healthy"), "")

	f.exec("UPDATE {schema}.messages SET payload = 'mended'")
	pgtest.Eventually(t, "the failure's row to go", func() bool { return f.rows("consumers") == 0 })
	stop()
	pgtest.Eventually(t, "the consumer to go", func() bool { return len(failing("tenant.healthy")) == 0 })
}

func TestCommitWakesAPatternBehindAWrapper(t *testing.T) {
	f := withoutClient(t)
	pubsub, _ := f.pgPubSub()
	producer, delivered := f.waking(), &recorder{}
	producer.add("tenant.first", plain("warm-up")...)
	f.start(pgoutbox.WithPubSub(&countingPubSub{PubSub: pubsub})).subscribePattern(tenants, delivered, pgoutbox.WithPollInterval(never))
	delivered.wait(t, 1)

	// More topics at once than the PubSub's channel has room for.
	tx, want := producer.begin(), numbered("tenant.", 300)
	for _, name := range want {
		noError(t, producer.AddMessages(f.ctx, tx, name, plain(name)))
	}
	noError(t, tx.Commit(f.ctx))
	sameSet(t, "deliveries", delivered.wait(t, 1+len(want))[1:], want...)
}

func TestPatternPollsWithAPubSubOfTheUsersOwn(t *testing.T) {
	t.Parallel()
	for name, subErr := range map[string]error{"that takes the star for text": nil, "that refuses a star": errors.New("bad name")} {
		t.Run(name, func(t *testing.T) {
			pubsub, log, delivered := newMemoryPubSub(), &syncBuffer{}, &recorder{}
			pubsub.subErr = subErr
			f := setup(t, pgoutbox.WithPubSub(pubsub), pgoutbox.WithLogger(zerolog.New(log)))
			for i := range 2 {
				stop := f.subscribePattern(tenants, delivered)
				f.add(fmt.Sprint("tenant.", i), plain("polled")...)
				delivered.wait(t, i+1)
				stop()
			}
			equal(t, "warnings", strings.Count(log.String(), "cannot listen to a pattern"), 1)
		})
	}
}
