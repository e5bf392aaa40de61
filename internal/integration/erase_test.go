package integration

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/lane"
	"github.com/pgoutbox/pgoutbox/internal/operate"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func (f *fixture) erase(filter pgoutbox.FindFilter) int64 {
	f.t.Helper()
	n, err := f.Erase(f.ctx, filter)
	noError(f.t, err)
	return n
}

func (f *fixture) goErase(filter pgoutbox.FindFilter) <-chan error {
	return async(func() error {
		_, err := f.Erase(f.ctx, filter)
		return err
	})
}

// noneWanted checks the tables themselves, at one moment.
func (f *fixture) noneWanted() {
	f.t.Helper()
	sequence(f.t, "tables that still have the key", column[string](f, `SELECT name FROM (
		SELECT 'messages', key FROM {schema}.messages UNION SELECT 'waiting', key FROM {schema}.waiting UNION SELECT 'dead', key FROM {schema}.dead
		UNION SELECT 'archive', key FROM {schema}.archive UNION SELECT 'calls', key FROM {schema}.calls) t (name, key) WHERE key = 'wanted'`))
}

func TestEraseTakesWhatFindFindsAndNothingElse(t *testing.T) {
	t.Parallel()
	for i, mode := range queryModes {
		t.Run(mode.String(), func(t *testing.T) {
			long.Cases(t, "cache statement")
			f, places := withoutClient(t, queryMode(mode)).scattered()
			filter := byContent[[]string{"event id", "key", "header"}[i%3]]
			counted, err := f.CountErasable(f.ctx, filter)
			noError(t, err)
			equal(t, "counted", int(counted), len(places))
			equal(t, "erased", f.erase(filter), counted)

			f.noneWanted()
			equal(t, "holds", f.rows("holds"), 0)
			sequence(t, "left", whereabouts(f.find(pgoutbox.FindFilter{})), "new ready other", "failed dead other", "done archived other")
			_, err = f.Replay(f.ctx, pgoutbox.ReplayFilter{Topic: "done"})
			noError(t, err)
			sequence(t, "replayed", payloads(f.drain("done")), "other")
		})
	}
}

func TestEraseReleasesTheKeyOfAFailedMessage(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.add(topic, wanted("fails"), keyed("wanted", "parked")[0])
	f.failOnce(topic, errBoom, "fails")
	f.add(topic, keyed("wanted", "behind")...)
	got := f.record(topic)
	f.subscribe(topic)

	equal(t, "erased", f.erase(byContent["event id"]), 1)
	sequence(t, "delivered", got.wait(t, 2), "parked", "behind")
}

func TestEraseTakesTheErrorOfAFailingTopicToo(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	f.add(topic, wanted("it"))
	f.exec("INSERT INTO {schema}.troubles (topic, failing_since, last_error) VALUES ($1, now(), 'no mailbox for Ann'), ('other', now(), 'down')", topic)
	f.erase(byContent["key"])
	sequence(t, "errors", column[string](f, "SELECT last_error FROM {schema}.troubles ORDER BY topic"), "(erased)", "down")
}

func TestEraseRefusesAFilterThatCouldBeAMistake(t *testing.T) {
	f, _ := withoutClient(t).scattered()
	archived := only(pgoutbox.StateArchived)
	for _, filter := range []pgoutbox.FindFilter{{}, {Topic: "done"}, {States: archived}, {Error: " ", Headers: map[string]string{}}} {
		_, err := f.Erase(f.ctx, filter)
		isError(t, err, pgoutbox.ErrEmptyFilter)
	}
	_, err := f.Erase(f.ctx, pgoutbox.FindFilter{Key: "wanted", Limit: 1})
	isError(t, err, pgoutbox.ErrInvalidOption)

	equal(t, "a topic's whole archive", f.erase(pgoutbox.FindFilter{Topic: "done", States: archived}), 3)
	equal(t, "left", len(f.find(pgoutbox.FindFilter{})), 8)
}

func TestEraseWaitsOutAFlushAndTakesWhatItLeaves(t *testing.T) {
	t.Parallel()
	failWith := func(cause error) func(*fixture) pgoutbox.Flusher {
		return func(*fixture) pgoutbox.Flusher { return failNamed(cause, "it") }
	}
	for name, flusher := range map[string]func(*fixture) pgoutbox.Flusher{
		"archived": func(*fixture) pgoutbox.Flusher { return pgoutbox.NewNopFlusher() },
		"retried":  failWith(errBoom),
		"dead":     failWith(pgoutbox.Permanent(errBoom)),
		"copied":   func(f *fixture) pgoutbox.Flusher { return f.FanOut("a", "z") },
	} {
		// A copy's id is drawn before the erasure begins, or after.
		for _, early := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s, early %v", name, early), func(t *testing.T) {
				long.Cases(t, "archived, early false")
				f := setup(t, pgoutbox.WithRetry(retryLater), pgoutbox.WithTopicArchive(topic, never))
				f.add(topic, wanted("it"))
				g := f.gate(topic)
				f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
					if early {
						defer func() { _ = g.Flush(ctx, msgs) }()
					} else {
						_ = g.Flush(ctx, msgs)
					}
					return flusher(f).Flush(ctx, msgs)
				})
				flushed := f.goProcess(topic)
				await(t, "the flush", g.entered)
				erased := f.goErase(byContent["event id"])
				quiet(t, "end of the erasure", erased)

				g.open()
				noError(t, await(t, "end of the erasure", erased))
				_ = await(t, "end of the flush", flushed)
				f.noneWanted()
			})
		}
	}
}

func TestEraseWaitsOutADetachedCall(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	e, call := f.detachOne([]pgoutbox.MessageOpts{wanted("slow"), keyed("wanted", "next")[0]})
	sequence(t, "found", whereabouts(f.find(byContent["event id"])), "orders ready slow")
	erased := f.goErase(byContent["event id"])
	quiet(t, "end of the erasure", erased)
	sequence(t, "calls", e.calls.payloads(), "slow")

	call.finish(errBoom)
	noError(t, await(t, "end of the erasure", erased))
	sequence(t, "calls", e.calls.wait(t, 2), "slow", "next")
	f.waitDrained()
}

func TestEraseWaitsForNoFlushWithoutAMatch(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	f.add(topic, wanted("it"))
	f.failOnce(topic, errBoom, "it")
	neighbour := "k"
	for lane.Of(neighbour, 0) != lane.Of("wanted", 0) {
		neighbour += "k"
	}
	f.add(topic, keyed(neighbour, "keeps the slot")...)
	g := f.gate(topic)
	flushed := f.goProcess(topic)
	await(t, "the flush", g.entered)
	equal(t, "erased", f.erase(byContent["event id"]), 1)

	g.open()
	noError(t, await(t, "end of the flush", flushed))
	f.add(topic, wanted("next"))
	sequence(t, "delivered", payloads(f.drain(topic)), "next")
	equal(t, "holds", f.rows("holds"), 0)
}

func TestEraseCatchesAMatchThatMovesBehindEachSweep(t *testing.T) {
	f := setup(t)
	f.fill("m", "", scanPage)
	f.add("z", wanted("it"))
	// A sweep is four statements. The first reads the topics up to m, and the second the rest.
	hops := map[int][2]string{1: {"z", "a"}, 4: {"a", "y"}, 5: {"y", "b"}}
	filter, statements := byContent["event id"], 0
	filter.Progress = func(int64, string) {
		statements++
		if hop, ok := hops[statements]; ok {
			f.AddFlusher(hop[0], f.FanOut(hop[1]))
			sequence(t, "copied", f.process(hop[0]), "it")
		}
	}
	equal(t, "erased", f.erase(filter), 1)
	f.noneWanted()
}

func TestEraseTakesTheCopyOfARedriveOrReplayUnderWay(t *testing.T) {
	t.Parallel()
	for name, putBack := range map[string]func(f *fixture) (int64, error){
		"redrive": func(f *fixture) (int64, error) { return f.RedriveDead(f.ctx, pgoutbox.DeadFilter{Topic: topic}) },
		"replay":  func(f *fixture) (int64, error) { return f.Replay(f.ctx, pgoutbox.ReplayFilter{Topic: topic}) },
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t, pgoutbox.WithTopicArchive(topic, never))
			f.add(topic, wanted("archived"))
			f.drain(topic)
			f.deadWith(topic, "refused", wanted("dead"))
			// The trigger stops the statement once it has added its copy.
			f.exec(`CREATE TABLE {schema}.barrier ();
				CREATE FUNCTION {schema}.stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN LOCK {schema}.barrier; RETURN NULL; END';
				CREATE TRIGGER stall AFTER INSERT ON {schema}.messages EXECUTE FUNCTION {schema}.stall()`)
			barrier := f.begin()
			_, err := barrier.Exec(f.ctx, f.sql("LOCK {schema}.barrier"))
			noError(t, err)
			put := async(func() error {
				_, err := putBack(f)
				return err
			})
			pgtest.Eventually(t, "the statement to stall", func() bool {
				return scalar[bool](f, "SELECT EXISTS (SELECT FROM pg_locks WHERE relation = '{schema}.barrier'::regclass AND NOT granted)")
			})

			erased := f.goErase(byContent["key"])
			quiet(t, "end of the erasure", erased)
			noError(t, barrier.Rollback(f.ctx))
			noError(t, errors.Join(await(t, name, put), await(t, "end of the erasure", erased)))
			f.noneWanted()
		})
	}
}

// Events go round through fan-outs, failures, redrives and the archive, while more that match keep coming.
func TestEraseEndsOnBusyTopicsAndLeavesNothingOlder(t *testing.T) {
	long.Test(t, "it keeps three topics busy")
	f := setup(t, pgoutbox.WithRetry(retryAtOnce(2)), pgoutbox.WithTopicArchive("b", never))
	f.AddFlusher("c", f.FanOut("b"))
	f.AddFlusher("b", f.FanOut("a"))
	var flushes atomic.Int64
	f.onFlush("a", func(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		flushes.Add(1)
		var failures pgoutbox.Failures
		for _, m := range msgs {
			if m.Headers["age"] == "old" {
				failures.Add(m, pgoutbox.Permanent(errBoom))
			}
		}
		return failures.Err()
	})
	message := func(age string) pgoutbox.MessageOpts {
		return pgoutbox.MessageOpts{Payload: []byte(age), Key: uuid.NewString()[:1], Headers: map[string]string{"customer": "42", "age": age}}
	}
	for _, name := range []string{"a", "b", "c"} {
		f.subscribe(name)
	}
	ctx, stop := context.WithCancel(f.ctx)
	var busy sync.WaitGroup
	defer busy.Wait()
	defer stop()
	busy.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			_, err := f.RedriveDead(f.ctx, pgoutbox.DeadFilter{Topic: "a"})
			if err := errors.Join(err, f.tryAdd("c", []pgoutbox.MessageOpts{message("new")})); err != nil {
				t.Error(err)
			}
		}
	})

	for range 5 {
		for range 10 {
			f.add("c", message("old"), message("old"))
		}
		seen := flushes.Load()
		pgtest.Eventually(t, "a flush", func() bool { return flushes.Load() > seen })
		f.erase(byContent["header"])
		equal(t, "old messages left", scalar[int](f, `SELECT count(*) FROM (SELECT payload FROM {schema}.messages UNION ALL SELECT payload FROM {schema}.waiting
			UNION ALL SELECT payload FROM {schema}.dead UNION ALL SELECT payload FROM {schema}.archive) t WHERE payload = 'old'`), 0)
	}
}

func TestEraseDedupKeysByKeyOrPrefix(t *testing.T) {
	f := setup(t)
	f.exec(`INSERT INTO {schema}.dedup (topic, key) SELECT t, p || n
		FROM unnest('{a,b,c}'::text[]) t, unnest('{cus_1/,cus_2/,cusx2/}'::text[]) p, generate_series(1, 1200) n`)
	repeat := pgoutbox.MessageOpts{Payload: []byte("again"), DedupKey: "cus_2/7"}
	f.add("b", repeat)
	equal(t, "pending", f.pending(), 0)

	schema, _ := dbwrap.NewSchema(f.schema)
	for _, c := range []struct {
		filter pgoutbox.DedupFilter
		want   int64
	}{
		{pgoutbox.DedupFilter{Key: "cus_2/1"}, 3},
		{pgoutbox.DedupFilter{Topic: "b", Prefix: "cus_2/"}, 1199},
		{pgoutbox.DedupFilter{Prefix: "cus_2/"}, 2 * 1199},
	} {
		counted, err := operate.CountDedupKeys(f.ctx, dbwrap.New(f.pool, schema), operate.DedupFilter(c.filter))
		erased, err2 := f.EraseDedupKeys(f.ctx, c.filter)
		noError(t, errors.Join(err, err2))
		equal(t, fmt.Sprint(c.filter), [2]int64{counted, erased}, [2]int64{c.want, c.want})
	}
	equal(t, "keys left", f.rows("dedup"), 6*1200)
	f.add("b", repeat)
	equal(t, "pending", f.pending(), 1)

	_, err := f.EraseDedupKeys(f.ctx, pgoutbox.DedupFilter{Topic: "a"})
	isError(t, err, pgoutbox.ErrEmptyFilter)
}
