package integration

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// parkUntilCommit starts a pass that parks the backlog of a held key, and stops
// it inside its COMMIT, where it has every lock that it will take.
func (f *fixture) parkUntilCommit(e *endpoint) (done <-chan error, proceed func()) {
	f.t.Helper()
	f.exec(`CREATE TABLE {schema}.barrier ();
		CREATE FUNCTION {schema}.pass_barrier() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM FROM {schema}.barrier; RETURN NULL; END';
		CREATE CONSTRAINT TRIGGER barrier AFTER INSERT ON {schema}.waiting INITIALLY DEFERRED
			FOR EACH ROW EXECUTE FUNCTION {schema}.pass_barrier()`)
	barrier := f.begin()
	_, err := barrier.Exec(f.ctx, f.sql("LOCK {schema}.barrier"))
	noError(f.t, err)
	f.AddFlusher(topic, e.oneByOne())
	done = f.goProcess(topic)
	pgtest.Eventually(f.t, "the pass to reach its commit", func() bool {
		return scalar[bool](f, "SELECT EXISTS (SELECT FROM pg_locks WHERE relation = '{schema}.barrier'::regclass AND NOT granted)")
	})
	return done, func() { noError(f.t, barrier.Rollback(f.ctx)) }
}

// parkUntilFlush is parkUntilCommit, but stops the pass in the flush of another key.
func (f *fixture) parkUntilFlush(e *endpoint) (done <-chan error, proceed func()) {
	f.t.Helper()
	f.add(topic, ownKeys("bystander")...)
	flush := f.gate(topic)
	f.AddFlusher(topic, pgoutbox.EachMessage(func(ctx context.Context, m *pgoutbox.Message) error {
		if m.Key == "bystander" {
			return flush.Flush(nil, nil)
		}
		return e.send(ctx, m)
	}))
	done = f.goProcess(topic)
	await(f.t, "the flush", flush.entered)
	return done, flush.open
}

// expireNow ages a waiting message past a ttl of never, and returns when it is gone.
func (f *fixture) expireNow(id int64) error {
	_, err := f.pool.Exec(f.ctx, f.sql("UPDATE {schema}.waiting SET queued_at = queued_at - $2::interval WHERE id = $1"), id, 2*never)
	for there := true; err == nil && there; time.Sleep(tick) {
		err = f.pool.QueryRow(f.ctx, f.sql("SELECT EXISTS (SELECT FROM {schema}.waiting WHERE id = $1)"), id).Scan(&there)
	}
	return err
}

func TestKeyIsReleasedThoughAClaimIsParkingItsBacklog(t *testing.T) {
	t.Parallel()
	actions := map[string]struct {
		release func(f *fixture, head int64) error
		want    []string
	}{
		"DeadLetter":    {func(f *fixture, head int64) error { return f.DeadLetter(f.ctx, topic, head, "why") }, []string{"m1", "m2", "later"}},
		"DeleteMessage": {func(f *fixture, head int64) error { return f.DeleteMessage(f.ctx, topic, head) }, []string{"m1", "m2", "later"}},
		"expiry":        {(*fixture).expireNow, []string{"m1", "m2", "later"}},
		"RetryNow": {func(f *fixture, _ int64) error {
			n, err := f.RetryNow(f.ctx, topic, "k")
			if err == nil && n != 1 {
				err = fmt.Errorf("RetryNow ended %d waits, want 1", n)
			}
			return err
		}, []string{"head", "m1", "m2", "later"}},
		// Purge may take the backlog or spare it, depending on whether the pass has committed.
		"Purge": {release: func(f *fixture, _ int64) error { _, err := f.Purge(f.ctx, topic); return err }},
	}
	for name, action := range actions {
		for moment, park := range map[string]func(*fixture, *endpoint) (<-chan error, func()){
			"in its flush": (*fixture).parkUntilFlush, "in its commit": (*fixture).parkUntilCommit,
		} {
			t.Run(name+", "+moment, func(t *testing.T) {
				long.Cases(t, "DeadLetter, in its commit", "RetryNow, in its flush")
				f := setup(t, pgoutbox.WithRetry(retryLater), pgoutbox.WithTopicExpiration(topic, never), oftenMaintained)
				head := f.add(topic, oneKey("head")...)[0]
				f.failOnce(topic, errBoom, "head")
				f.add(topic, oneKey("m1", "m2")...)

				e := rejecting(nil)
				parked, proceed := park(f, e)
				released := async(func() error { return action.release(f, head) })
				time.Sleep(lull) // The action may finish now, or wait for the pass.
				proceed()
				noError(t, await(t, "the pass", parked))
				noError(t, await(t, name, released))

				f.add(topic, oneKey("later")...)
				f.subscribe(topic)
				e.waitFor(t, "later")
				if action.want != nil {
					sequence(t, "deliveries", e.payloads(), action.want...)
				}
				f.waitDrained()
			})
		}
	}
}
