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
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// Finding a message that crashes the process, amid other traffic.

// crashOrLinger ends the process a lull into the call for "poison". One for "slow" takes longer than that.
func crashOrLinger(_ context.Context, m *pgoutbox.Message) error {
	if startsWith(m, "poison") {
		time.Sleep(lull)
		os.Exit(crashed)
	} else if startsWith(m, "slow") {
		time.Sleep(4 * lull)
	}
	return nil
}

// crashing is a child that drains the topic with crashOrLinger. It gives a message one attempt,
// so any that is wrongly charged dies.
type crashing struct {
	client    []pgoutbox.OutboxOpt
	each      []pgoutbox.EachOpt
	subscribe []pgoutbox.SubscribeOpt
	// otherTopic, unless it is empty, is consumed as well.
	otherTopic string
}

func (c crashing) run(ctx context.Context, pool *pgxpool.Pool, schema string) error {
	client, err := pgoutbox.New(ctx, pool, append(c.client, pgoutbox.WithSchema(schema), pgoutbox.WithRetry(retryAtOnce(1)))...)
	if err != nil {
		return err
	}
	client.AddFlusher(topic, pgoutbox.EachMessage(crashOrLinger, c.each...))
	if c.otherTopic != "" {
		client.AddFlusher(c.otherTopic, pgoutbox.EachMessage(crashOrLinger))
		go func() { _ = client.Subscribe(ctx, c.otherTopic, pgoutbox.WithPollInterval(tick)) }()
	}
	return drainAndClose(ctx, client, c.subscribe...)
}

var (
	detachingSoon = []pgoutbox.EachOpt{pgoutbox.WithEachConcurrency(8), pgoutbox.WithDetachAfter(tick)}

	crashInSmallBatches      = crashing{subscribe: []pgoutbox.SubscribeOpt{batchesOf(10)}}
	crashInADetachedCall     = crashing{each: detachingSoon, subscribe: []pgoutbox.SubscribeOpt{batchesOf(10)}}
	crashBesideAnotherWorker = crashing{subscribe: []pgoutbox.SubscribeOpt{pgoutbox.WithConcurrency(3)}}
	crashBesideAnotherTopic  = crashing{otherTopic: "other"}
	// This one's calls are overdue before its session has lapsed.
	crashWithALongLease = crashing{
		client: []pgoutbox.OutboxOpt{pgoutbox.WithLeaseDuration(time.Hour)}, each: detachingSoon,
		subscribe: []pgoutbox.SubscribeOpt{flushTimeout(time.Second)},
	}
)

// mostCrashes is above what it takes to find three poisons, at six crashes each.
const mostCrashes = 20

// crashUntilDrained restarts a child until it ends cleanly, and calls between after each crash.
func (f *fixture) crashUntilDrained(child string, between func(*fixture)) {
	f.t.Helper()
	for crashes := 1; f.runToCrash(child); crashes++ {
		atMost(f.t, "crashes", crashes, mostCrashes)
		between(f)
	}
}

func noTraffic(*fixture) {}

// deliverOne has the test's client deliver a healthy message, as another replica would between two crashes.
func deliverOne(topic string) func(*fixture) {
	return func(f *fixture) {
		f.record(topic)
		sequence(f.t, "deliveries", f.process(topic, pgoutbox.WithMessageIDs(f.add(topic, plain("healthy")...)...)), "healthy")
	}
}

func TestPoisonIsFoundThoughHealthyBatchesCommitBetweenTheCrashes(t *testing.T) {
	t.Parallel()
	inAnotherClient := deliverOne(topic)
	manyBatchesAhead := func(f *fixture) {
		f.add(topic, slices.Repeat([]pgoutbox.MessageOpts{{Payload: []byte("urgent"), Priority: 1}}, 50)...)
	}
	ready := func(messages maker) func(*fixture) {
		return func(f *fixture) { f.add(topic, messages("a", "poison", "b")...) }
	}
	snoozed := func(messages maker) func(*fixture) {
		return func(f *fixture) {
			f.add(topic, messages("a", "poison", "b")...)
			f.failOnce(topic, pgoutbox.Snooze(errBoom, 0), "a", "poison")
		}
	}
	for name, c := range map[string]struct {
		addPoison, deliverSome func(*fixture)
		child                  string
	}{
		"in another client":       {ready(plain), inAnotherClient, "crash in small batches"},
		"in the one that crashes": {ready(plain), manyBatchesAhead, "crash in small batches"},
		"keyed":                   {ready(oneKey), inAnotherClient, "crash in small batches"},
		"among the retries":       {snoozed(plain), inAnotherClient, "crash in small batches"},
		"behind a hold":           {snoozed(oneKey), inAnotherClient, "crash in small batches"},
		"in a detached call":      {ready(ownKeys), manyBatchesAhead, "crash in a detached call"},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "in a detached call")
			f := setup(t, pgoutbox.WithMaintenance(false))
			c.addPoison(f)
			f.crashUntilDrained(c.child, c.deliverSome)
			sequence(t, "dead letters", deadPayloads(f.dead(topic)), "poison")
		})
	}
}

func TestTwoPoisonsThatTakeTurnsAreFound(t *testing.T) {
	long.Test(t, "it restarts a process up to twenty times")
	f := setup(t, pgoutbox.WithMaintenance(false))
	// Each crashes the process while the other waits to be freed after its own crash.
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("poison 1")}, pgoutbox.MessageOpts{Payload: []byte("poison 2"), Delay: 6 * lull})
	f.crashUntilDrained("crash in a detached call", func(f *fixture) { f.add(topic, plain("healthy")...) })
	sameSet(t, "dead letters", deadPayloads(f.dead(topic)), "poison 1", "poison 2")
}

func TestPoisonInADetachedCallIsFoundBehindAPooler(t *testing.T) {
	long.Test(t, "it waits out a detached call after each of several crashes")
	f := inOwnDatabase(t).start(pgoutbox.WithMaintenance(false))
	f.add(topic, ownKeys("poison")...)
	f.url = pgtest.PgBouncer(t, f.url) + "&default_query_exec_mode=exec"
	// Behind a pooler a dead client's session looks alive, so runToCrash would wait for its lease.
	for crashes := 1; ; crashes++ {
		output, code := f.runChild("crash with a long lease")
		if code == 0 {
			break
		}
		equal(t, "exit code after "+output, code, crashed)
		atMost(t, "crashes", crashes, mostCrashes)
	}
	sequence(t, "dead letters", deadPayloads(f.dead(topic)), "poison")
}

func TestMessagesInFlightBesideThePoisonDoNotDie(t *testing.T) {
	long.Test(t, "it restarts a process dozens of times")
	t.Parallel()
	for _, child := range []string{"crash beside another worker", "crash in a detached call"} {
		t.Run(child, func(t *testing.T) {
			f := setup(t, pgoutbox.WithMaintenance(false))
			f.add(topic, ownKeys("slow 1", "poison", "slow 2")...)
			f.crashUntilDrained(child, noTraffic)
			sequence(t, "dead letters", deadPayloads(f.dead(topic)), "poison")
		})
	}
	t.Run("a slow call that a deploy had killed once", func(t *testing.T) {
		f := setup(t, pgoutbox.WithMaintenance(false))
		ids := f.add(topic, ownKeys("slow", "poison")...)
		f.exec("INSERT INTO {schema}.crash_counts (topic, id, in_flight) VALUES ($1, $2, true)", topic, ids[0])
		f.crashUntilDrained("crash in a detached call", deliverOne(topic))
		sequence(t, "dead letters", deadPayloads(f.dead(topic)), "poison")
	})
	for name, traffic := range map[string]func(*fixture){"beside a quiet topic": noTraffic, "beside a busy topic": deliverOne("other")} {
		t.Run(name, func(t *testing.T) {
			f := setup(t, pgoutbox.WithMaintenance(false))
			f.add(topic, plain("slow")...)
			f.add("other", plain("poison")...)
			f.crashUntilDrained("crash beside another topic", traffic)
			sequence(t, "dead letters of the healthy topic", deadPayloads(f.dead(topic)))
		})
	}
}

func TestEachPoisonOfAStuckBatchCostsNoMoreCrashesThanTheFirst(t *testing.T) {
	long.Test(t, "it restarts a process up to twenty times")
	f := setup(t, pgoutbox.WithMaintenance(false))
	poisons := numbered("poison ", 3)
	f.add(topic, plain(poisons...)...)
	f.crashUntilDrained("crash in small batches", deliverOne(topic))
	sameSet(t, "dead letters", deadPayloads(f.dead(topic)), poisons...)
}
