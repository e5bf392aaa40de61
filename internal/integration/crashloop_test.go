package integration

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

const crashed = 7

// crashOnPoison drains the topic through Tx(), unless it meets the message "poison".
func crashOnPoison(ctx context.Context, pool *pgxpool.Pool, schema string) error {
	client, err := pgoutbox.New(ctx, pool, pgoutbox.WithSchema(schema), pgoutbox.WithRetry(retryAtOnce(2)))
	if err != nil {
		return err
	}
	f := &fixture{schema: schema}
	client.AddFlusher(topic, pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		if holds(msgs, "poison") {
			os.Exit(crashed)
		}
		return f.writeEffects(ctx, msgs)
	}))
	return drainAndClose(ctx, client)
}

// drainAndClose is the end of a child that consumes.
func drainAndClose(ctx context.Context, client *pgoutbox.Client, opts ...pgoutbox.SubscribeOpt) (err error) {
	go func() { _ = client.Subscribe(ctx, topic, append(opts, pgoutbox.WithPollInterval(tick))...) }()
	for pending := int64(1); pending > 0; time.Sleep(tick) {
		if pending, err = client.CountPending(ctx, topic); err != nil {
			return err
		}
	}
	return client.Close(ctx)
}

func TestMessageThatKillsTheProcessIsDeadLettered(t *testing.T) {
	for name, key := range map[string]string{"unkeyed": "", "keyed": "k"} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "unkeyed")
			f := setup(t, pgoutbox.WithMaintenance(false))
			f.createEffects()
			want := numbered("m", 40)
			f.add(topic, keyed(key, slices.Insert(slices.Clone(want), 17, "poison")...)...)

			for restarts := 0; ; restarts++ {
				output, code := f.runChild("crash on poison")
				if code == 0 {
					break
				}
				if code != crashed || restarts == 8 {
					t.Fatalf("exit code %d after %d restarts: %s", code, restarts, output)
				}
			}
			sequence(t, "effects", f.effects(), want...)
			dead := f.dead(topic)
			sequence(t, "dead letters", deadPayloads(dead), "poison")
			equal(t, "attempts", dead[0].Attempts, 2)
		})
	}
}

func TestProbationFlushesSinglyAndParksInBulk(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.add(topic, keyed("stuck", "head")...)
	f.failOnce(topic, errBoom, "head")
	f.fill(topic, "stuck", 3000)
	f.add(topic, keyed("free", "a", "b", "c", "d")...)
	f.exec("INSERT INTO {schema}.topics (name, probation) VALUES ($1, 2)", topic)

	f.record(topic)
	for _, want := range [][]string{{"a"}, {"b"}, {"c", "d"}, nil} {
		sequence(t, "batch", f.process(topic), want...)
	}
	if commits := scalar[int](f, "SELECT count(DISTINCT xmin::text) FROM {schema}.waiting"); commits > 50 {
		t.Errorf("parking 3000 messages took %d transactions", commits)
	}
}

func TestCleanRestartBringsNoProbation(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.add(topic, plain("a")...)
	f.drain(topic)
	noError(t, f.Close(f.ctx))

	next := f.start(pgoutbox.WithRetry(retryLater))
	next.add(topic, plain("a", "b", "c")...)
	flush := next.gate(topic)
	flush.open()
	next.subscribe(topic)
	equal(t, "size of the first batch", len(await(t, "a flush", flush.entered)), 3)
}
