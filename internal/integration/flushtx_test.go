package integration

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

// createEffects makes the table that writeEffects fills.
func (f *fixture) createEffects() {
	f.t.Helper()
	f.exec("CREATE TABLE {schema}.effects (seq bigserial, payload text)")
}

// writeEffects writes a row for each message through Tx().
func (f *fixture) writeEffects(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
	_, err := ctx.Tx().Exec(ctx, f.sql("INSERT INTO {schema}.effects (payload) SELECT unnest($1::text[])"), payloads(msgs))
	return err
}

// effects returns the committed rows of writeEffects, in order.
func (f *fixture) effects() []string {
	f.t.Helper()
	return column[string](f, "SELECT payload FROM {schema}.effects ORDER BY seq")
}

func TestTxWritesCommitOrRollBackWithTheRemoval(t *testing.T) {
	f := setup(t)
	f.createEffects()
	f.add(topic, plain("a", "b")...)

	for name, finish := range map[string]pgoutbox.FlusherFunc{
		"error": func(pgoutbox.FlushContext, []*pgoutbox.Message) error { return errBoom },
		"panic": panickingFlusher,
		"Commit": func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
			_ = ctx.Tx().Commit(ctx)
			return nil
		},
		"Rollback": func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
			_ = ctx.Tx().Rollback(ctx)
			return nil
		},
		"ROLLBACK in SQL": func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
			_, err := ctx.Tx().Exec(ctx, "ROLLBACK")
			return err
		},
		"rows left open": func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
			_, _ = ctx.Tx().Query(ctx, "SELECT generate_series(1, 10)")
			return errBoom
		},
	} {
		f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
			noError(t, f.writeEffects(ctx, msgs))
			return finish(ctx, msgs)
		})
		msgs, err := f.ProcessMessages(f.ctx, topic)
		equal(t, name+" fails the flush", err != nil, true)
		equal(t, name+": delivered", len(msgs), 0)
		equal(t, name+": effects", len(f.effects()), 0)
		equal(t, name+": pending", f.pending(), 2)
	}

	f.onFlush(topic, f.writeEffects)
	f.subscribe(topic)
	f.waitDrained()
	sequence(t, "effects", f.effects(), "a", "b")
}

func TestTxSupportsSavepointsBatchesAndCopy(t *testing.T) {
	f := setup(t)
	f.createEffects()
	f.add(topic, plain("a")...)
	insert := f.sql("INSERT INTO {schema}.effects (payload) VALUES ($1)")
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
		for payload, result := range map[string]error{"kept": nil, "undone": errBoom} {
			isError(t, pgx.BeginFunc(ctx, ctx.Tx(), func(tx pgx.Tx) error {
				_, err := tx.Exec(ctx, insert, payload)
				noError(t, err)
				return result
			}), result)
		}
		var batch pgx.Batch
		batch.Queue(insert, "batched")
		noError(t, ctx.Tx().SendBatch(ctx, &batch).Close())
		_, err := ctx.Tx().CopyFrom(ctx, pgx.Identifier{f.schema, "effects"}, []string{"payload"}, pgx.CopyFromRows([][]any{{"copied"}}))
		return err
	})
	f.process(topic)
	sequence(t, "effects", f.effects(), "kept", "batched", "copied")
}

func TestTxIsUselessAfterTheFlush(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("a")...)
	var kept pgx.Tx
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
		kept = ctx.Tx()
		return nil
	})
	f.process(topic)
	_, err := kept.Exec(f.ctx, "SELECT 1")
	isError(t, err, pgx.ErrTxClosed)
}

func TestTxHasTheSessionsOwnPlannerSettings(t *testing.T) {
	f := withoutClient(t, runtimeParam("enable_bitmapscan", "off"), runtimeParam("statement_timeout", "50s")).start()
	want := settingsOf(f, f.begin())
	f.add(topic, plain("a")...)
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
		sequence(t, "settings", settingsOf(f, ctx.Tx()), want...)
		return nil
	})
	sequence(t, "delivered", f.process(topic), "a")
}

func TestDatabaseErrorInTxStoresTheAttempt(t *testing.T) {
	for name, c := range map[string]struct {
		query   string
		swallow bool
	}{
		"division by zero":    {query: "SELECT 1/0"},
		"swallowed error":     {query: "SELECT 1/0", swallow: true},
		"deferred constraint": {query: "INSERT INTO {schema}.once VALUES (1), (1)"},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "deferred constraint")
			f := setup(t, pgoutbox.WithRetry(retryAtOnce(2)))
			f.createEffects()
			f.exec("CREATE TABLE {schema}.once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
			f.add(topic, plain("a", "bad", "c")...)
			f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
				err := f.writeEffects(ctx, msgs)
				if err == nil && holds(msgs, "bad") {
					_, err = ctx.Tx().Exec(ctx, f.sql(c.query))
				}
				if c.swallow {
					return nil
				}
				return err
			})
			f.subscribe(topic)
			f.waitDrained()

			sameSet(t, "effects", f.effects(), "a", "c")
			dead := f.dead(topic)
			sequence(t, "dead letters", deadPayloads(dead), "bad")
			equal(t, "attempts", dead[0].Attempts, 2)
			equal(t, "has an error", dead[0].LastError != "", true)
		})
	}
}

func TestDeferredConstraintMayBeBrokenUntilTheFlushEnds(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.exec("CREATE TABLE {schema}.once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
	f.add(topic, plain("a", "bad", "c", "d")...)
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		_, err := ctx.Tx().Exec(ctx, f.sql("INSERT INTO {schema}.once VALUES (1), (1); DELETE FROM {schema}.once"))
		if holds(msgs, "bad") {
			return errors.Join(err, errBoom)
		}
		return err
	})
	// The batch is split, so later pieces follow one whose constraints were checked.
	_, err := f.ProcessMessages(f.ctx, topic)
	isError(t, err, errBoom)
	sequence(t, "charged", column[string](f, "SELECT encode(payload, 'escape') FROM {schema}.waiting"), "bad")
}

func TestFailuresWithTxNeverCommitWritesForARetriedMessage(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.createEffects()
	f.add(topic, keyed("k", "k1", "k2", "k3")...)
	f.add(topic, plain("a", "b")...)
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		noError(t, f.writeEffects(ctx, msgs))
		return failNamed(errBoom, "k2")(ctx, msgs)
	})
	msgs, err := f.ProcessMessages(f.ctx, topic)
	isError(t, err, errBoom)
	sameSet(t, "delivered", payloads(msgs), "k1", "a", "b")
	sameSet(t, "effects", f.effects(), "k1", "a", "b")
	equal(t, "pending", f.pending(), 2)
}

func TestRandomFailuresThroughTxTakeEffectOnce(t *testing.T) {
	long.Test(t, "it splits a batch of 1,000 again and again")
	f := setup(t, pgoutbox.WithRetry(retryAtOnce(0)))
	f.createEffects()
	want := numbered("m", 1000)
	f.add(topic, plain(want...)...)
	random := rand.New(rand.NewPCG(8, 8))
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		if err := f.writeEffects(ctx, msgs); err != nil {
			return err
		}
		var failures pgoutbox.Failures
		for _, m := range msgs {
			if random.IntN(20) == 0 {
				failures.Add(m, errBoom)
			}
		}
		return failures.Err()
	})
	f.subscribe(topic)
	f.waitDrained()
	sameSet(t, "effects", f.effects(), want...)
	equal(t, "dead letters", len(f.dead(topic)), 0)
}

func TestEachMessageThroughTxTakesEffectOnce(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.add(topic, plain("a", "bad", "c")...)
	f.AddFlusher(topic, pgoutbox.EachMessage(func(ctx context.Context, m *pgoutbox.Message) error {
		err := f.AddFromContext(ctx, "copies", plain(string(m.Payload)))
		if err == nil && strings.HasPrefix(string(m.Payload), "bad") {
			return errBoom
		}
		return err
	}))
	_, err := f.ProcessMessages(f.ctx, topic)
	isError(t, err, errBoom)
	sequence(t, "copies", payloads(f.drain("copies")), "a", "c")
}
