package integration

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// dieAfterAPass delivers one batch, if there is one, and exits with no Close.
func dieAfterAPass(ctx context.Context, pool *pgxpool.Pool, schema string) error {
	client, err := pgoutbox.New(ctx, pool, pgoutbox.WithSchema(schema), pgoutbox.WithRetry(retryLater))
	if err != nil {
		return err
	}
	client.AddFlusher(topic, pgoutbox.NewNopFlusher())
	if _, err = client.ProcessMessages(ctx, topic); err == nil {
		os.Exit(crashed)
	}
	return err
}

// runToCrash runs a child, and reports whether it crashed. If so, it returns once the server has noticed.
func (f *fixture) runToCrash(name string) bool {
	f.t.Helper()
	output, code := f.runChild(name)
	if code != 0 && code != crashed {
		f.t.Fatalf("exit code %d: %s", code, output)
	}
	// A backend that is still finishing a statement can have the session's row locked. The
	// crash would then be counted at a later look, and not by the next client.
	pgtest.Eventually(f.t, "the child's session and its backends to end", func() bool {
		return scalar[bool](f, `SELECT NOT EXISTS (SELECT FROM {schema}.live_sessions WHERE pid <> $1)
			AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = $2)`, os.Getpid(), f.childName())
	})
	return code == crashed
}

// successorsBatches has a new client deliver n new messages, and returns the sizes of its batches.
func (f *fixture) successorsBatches(n int) []int {
	f.t.Helper()
	f.fill(topic, "", n)
	successor := f.start(pgoutbox.WithRetry(retryLater))
	batches := successor.logBatches(pgoutbox.NewNopFlusher())
	stop := successor.subscribe(topic)
	f.waitDrained()
	stop()
	noError(f.t, successor.Close(f.ctx))
	return batches.sizes()
}

func (f *fixture) killAConsumer() {
	f.t.Helper()
	equal(f.t, "the child crashed", f.runToCrash("die after a pass"), true)
}

func TestOneUncleanEndBringsNoProbation(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.killAConsumer()
	sequence(t, "batches", f.successorsBatches(5000), 1000, 1000, 1000, 1000, 1000)
}

func TestSecondUncleanEndInARowBringsProbation(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.killAConsumer()
	f.killAConsumer()
	sequence(t, "batches", f.successorsBatches(3), 1, 1, 1)
}

func TestUncleanEndsWithDeliveriesBetweenBringNoProbation(t *testing.T) {
	t.Parallel()
	t.Run("by another client", func(t *testing.T) {
		long.Cases(t, "by another client")
		f := setup(t, pgoutbox.WithMaintenance(false))
		for range 5 {
			f.killAConsumer()
			sequence(t, "batches", f.successorsBatches(3), 3)
		}
	})
	t.Run("by the one that is killed", func(t *testing.T) {
		f := setup(t, pgoutbox.WithMaintenance(false))
		for range 3 {
			f.add(topic, plain("a", "b", "c")...)
			f.killAConsumer()
			equal(t, "left by its batch", f.pending(), 0)
		}
		sequence(t, "batches", f.successorsBatches(3), 3)
	})
	t.Run("from a backlog that keeps a lower priority waiting", func(t *testing.T) {
		f := setup(t, pgoutbox.WithMaintenance(false))
		f.add(topic, plain("waiting")...)
		f.clone(f.add(topic, pgoutbox.MessageOpts{Payload: []byte("urgent"), Priority: 1})[0], 5999)
		for range 6 {
			f.killAConsumer()
		}
		equal(t, "left by six full batches", f.pending(), 1)
		equal(t, "messages counted as near a crash", f.rows("crash_counts"), 0)
	})
	t.Run("from a backlog that moves, beside a key that is held", func(t *testing.T) {
		f := setup(t, pgoutbox.WithMaintenance(false), pgoutbox.WithRetry(retryLater))
		f.add(topic, oneKey("bad", "behind")...)
		f.failOnce(topic, errBoom, "bad")
		f.fill(topic, "", 6500)
		for range 6 {
			f.killAConsumer()
		}
		equal(t, "left by six full batches", f.pending(), 502)
	})
}

func (f *fixture) putOnProbation(messages int) {
	f.t.Helper()
	f.exec("INSERT INTO {schema}.topics (name, probation) VALUES ($1, $2)", topic, messages)
}

func TestCrashesDoNotLengthenAProbation(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.putOnProbation(2)
	noError(t, f.Pause(f.ctx, topic))
	f.killAConsumer()
	f.killAConsumer()
	noError(t, f.Resume(f.ctx, topic))
	sequence(t, "batches", f.successorsBatches(5), 1, 1, 3)
}

func TestProbationOutlastsAPause(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.add(topic, plain("a", "b", "c", "d")...)
	f.putOnProbation(2)
	f.record(topic)
	noError(t, f.Pause(f.ctx, topic))
	sequence(t, "batch while paused", f.process(topic))
	noError(t, f.Resume(f.ctx, topic))
	for _, want := range [][]string{{"a"}, {"b"}, {"c", "d"}} {
		sequence(t, "batch", f.process(topic), want...)
	}
}

// poolAtItsRolesLimit returns the fixture on a pool that already has every connection that its role may open.
func (f *fixture) poolAtItsRolesLimit(size int32) *fixture {
	f.t.Helper()
	// The role has the name of the schema, which no other test has.
	f.exec(fmt.Sprintf(`CREATE ROLE {schema} LOGIN PASSWORD 'test' CONNECTION LIMIT %d;
		GRANT USAGE ON SCHEMA {schema} TO {schema};
		GRANT ALL ON ALL TABLES IN SCHEMA {schema} TO {schema};
		GRANT ALL ON ALL SEQUENCES IN SCHEMA {schema} TO {schema}`, size))
	f.t.Cleanup(func() { f.exec("DROP OWNED BY {schema}; DROP ROLE {schema}") })
	limited := f.withPool(poolSize(size), func(c *pgxpool.Config) { c.ConnConfig.User, c.ConnConfig.Password = f.schema, "test" })
	for range size {
		conn, err := limited.pool.Acquire(f.ctx)
		noError(f.t, err)
		defer conn.Release()
	}
	return limited
}

func TestProbationGoesOnAtTheRolesConnectionLimit(t *testing.T) {
	t.Parallel()
	for _, size := range []int32{1, 3} {
		t.Run(fmt.Sprint("pool of ", size), func(t *testing.T) {
			f := setup(t)
			f.add(topic, plain("a", "b", "c", "d")...)
			f.putOnProbation(2)
			consumer := f.poolAtItsRolesLimit(size).start(pgoutbox.WithRetry(retryLater))
			flusher := &recorder{}
			batches := consumer.logBatches(flusher)
			consumer.subscribe(topic)
			sequence(t, "deliveries", flusher.wait(t, 4), "a", "b", "c", "d")
			sequence(t, "batches", batches.sizes(), 1, 1, 2)
		})
	}
}
