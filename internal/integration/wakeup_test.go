package integration

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// memoryPubSub is a user's own PubSub. It hands each wake-up to the one subscriber.
type memoryPubSub struct {
	pubErr, subErr error
	wakeUps        chan *pgoutbox.PubSubMessage

	mu        sync.Mutex
	published []string
}

func newMemoryPubSub() *memoryPubSub {
	return &memoryPubSub{wakeUps: make(chan *pgoutbox.PubSubMessage, 100)}
}

func (p *memoryPubSub) Pub(_ context.Context, topic string, payload []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.published = append(p.published, topic)
	p.wakeUps <- &pgoutbox.PubSubMessage{Topic: topic, Payload: payload}
	return p.pubErr
}

func (p *memoryPubSub) Sub(context.Context, string) (<-chan *pgoutbox.PubSubMessage, error) {
	return p.wakeUps, p.subErr
}

// txPubSub is a user's own TxPublisher.
type txPubSub struct {
	*memoryPubSub
	err error
	txs []pgx.Tx
}

func (p *txPubSub) PubInTx(_ context.Context, tx pgx.Tx, _ string, _ []byte) error {
	p.txs = append(p.txs, tx)
	return p.err
}

// pgPubSub returns a PubSub on a channel of the test's own.
func (f *fixture) pgPubSub(opts ...pgoutbox.PGPubSubOpt) (_ pgoutbox.PubSub, stop func()) {
	f.t.Helper()
	ctx, cancel := context.WithCancel(f.ctx)
	f.t.Cleanup(cancel)
	pubsub, err := pgoutbox.NewPGPubSub(ctx, f.pool, append([]pgoutbox.PGPubSubOpt{pgoutbox.WithNotifyChannel(f.schema)}, opts...)...)
	noError(f.t, err)
	return pubsub, cancel
}

// waking returns a new client with a PubSub of its own.
func (f *fixture) waking(opts ...pgoutbox.PGPubSubOpt) *fixture {
	f.t.Helper()
	pubsub, _ := f.pgPubSub(opts...)
	return f.start(pgoutbox.WithPubSub(pubsub))
}

// sleeper starts a subscriber that never polls, and returns once its first drain is over.
func (f *fixture) sleeper(topic string) *recorder {
	f.t.Helper()
	flusher := &recorder{}
	f.add(topic, plain("warm-up")...)
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		if holds(msgs, "warm-up") {
			return nil
		}
		return flusher.Flush(ctx, msgs)
	})
	f.subscribe(topic, pgoutbox.WithPollInterval(never))
	f.waitDrained()
	time.Sleep(lull)
	return flusher
}

func TestCommitWakesASubscriber(t *testing.T) {
	for name, opts := range map[string][]pgoutbox.PGPubSubOpt{"default": nil, "follow-up only": {pgoutbox.WithFollowUpOnly()}} {
		t.Run(name, func(t *testing.T) {
			f := withoutClient(t)
			flusher := f.waking().sleeper(topic)
			producer := f.waking(opts...)
			producer.add(topic, plain("one")...)
			flusher.wait(t, 1)
			producer.add(topic, everyKind("d")...)
			flusher.wait(t, 5)

			tx := producer.sqlTx()
			noError(t, producer.AddMessagesSQL(f.ctx, tx, topic, plain("database/sql")))
			noError(t, tx.Commit())
			flusher.wait(t, 6)
		})
	}
}

func TestProducerThatCannotCarryTheNotifyIsFollowedUp(t *testing.T) {
	f := withoutClient(t).waking()
	flusher := f.sleeper(topic)
	carrier := f.begin()
	noError(t, f.AddMessages(f.ctx, carrier, "other", plain("x")))

	slow := f.begin()
	noError(t, f.AddMessages(f.ctx, slow, topic, plain("slow")))
	f.add(topic, plain("quick")...)
	sequence(t, "deliveries", flusher.wait(t, 1), "quick")
	time.Sleep(lull)
	noError(t, slow.Commit(f.ctx))
	sequence(t, "deliveries", flusher.wait(t, 2), "quick", "slow")
}

func TestFollowUpOnlyAllowsTwoPhaseCommit(t *testing.T) {
	f := withoutClient(t).waking(pgoutbox.WithFollowUpOnly())
	flusher := f.sleeper(topic)
	commit := f.prepare(topic, "prepared")
	f.add(topic, plain("other")...)
	flusher.wait(t, 1)
	commit()
	sequence(t, "deliveries", flusher.wait(t, 2), "other", "prepared")
}

func TestCloseSendsPendingWakeUps(t *testing.T) {
	f := withoutClient(t)
	flusher := f.waking().sleeper(topic)
	pubsub, stopPubSub := f.pgPubSub(pgoutbox.WithFollowUpOnly())
	producer := f.start(pgoutbox.WithPubSub(pubsub))
	tx := producer.begin()
	noError(t, producer.AddMessages(f.ctx, tx, topic, plain("last")))
	time.Sleep(lull) // The follow-up now checks rarely.
	noError(t, tx.Commit(f.ctx))
	stopPubSub() // A signal usually ends this context some time before Close is called.
	time.Sleep(lull)
	noError(t, producer.Close(f.ctx))
	flusher.wait(t, 1)
}

func TestWakeUpDuringAFlushIsNotLost(t *testing.T) {
	f := withoutClient(t).waking()
	f.add(topic, plain("a")...)
	flush := f.gate(topic)
	f.subscribe(topic, pgoutbox.WithPollInterval(never))
	await(t, "the flush", flush.entered)
	f.add(topic, plain("b")...)
	flush.open()
	f.waitDrained()
}

func TestEveryBurstOfProducersEndsInADrain(t *testing.T) {
	f := withoutClient(t).waking()
	flusher := f.sleeper(topic)
	const producers, bursts = 6, 15
	for burst := range bursts {
		var adds []<-chan error
		for range producers {
			adds = append(adds, async(func() error { return f.tryAdd(topic, plain("x")) }))
		}
		for _, done := range adds {
			noError(t, await(t, "an add", done))
		}
		flusher.wait(t, (burst+1)*producers)
	}
}

func TestTxPublisherGetsOneCallPerAdd(t *testing.T) {
	pubsub := &txPubSub{memoryPubSub: newMemoryPubSub()}
	f := setup(t, pgoutbox.WithPubSub(pubsub))
	var notifier pgoutbox.Notifier
	tx := f.begin()
	for _, msgs := range [][]pgoutbox.MessageOpts{plain("a", "b"), nil, plain("c")} {
		noError(t, f.AddMessages(f.ctx, tx, topic, msgs, pgoutbox.WithNotifier(&notifier)))
	}
	noError(t, tx.Commit(f.ctx))
	notifier.Notify(f.ctx)
	sequence(t, "transactions given to PubInTx", pubsub.txs, tx, tx)
	equal(t, "calls of Pub", len(pubsub.published), 0)

	pubsub.err = errBoom
	isError(t, f.tryAdd(topic, plain("d")), errBoom)
}

func TestNotifierPublishesAfterTheCommit(t *testing.T) {
	var log syncBuffer
	pubsub := newMemoryPubSub()
	f := setup(t, pgoutbox.WithPubSub(pubsub), pgoutbox.WithLogger(zerolog.New(&log)))
	flusher := f.sleeper(topic)

	var notifier pgoutbox.Notifier
	notifier.Notify(f.ctx)
	tx := f.begin()
	for _, name := range []string{topic, "other", topic} {
		noError(t, f.AddMessages(f.ctx, tx, name, plain("x"), pgoutbox.WithNotifier(&notifier)))
	}
	noError(t, tx.Commit(f.ctx))
	equal(t, "published before Notify", len(pubsub.published), 0)

	pubsub.pubErr = errBoom
	notifier.Notify(f.ctx)
	sameSet(t, "published", pubsub.published, topic, "other")
	flusher.wait(t, 2)
	equal(t, "the failure is logged", strings.Contains(log.String(), "boom"), true)
}

func TestNotifierWithoutAPubSubDoesNothing(t *testing.T) {
	f := setup(t)
	var notifier pgoutbox.Notifier
	noError(t, f.tryAdd(topic, plain("a"), pgoutbox.WithNotifier(&notifier)))
	notifier.Notify(f.ctx)
	sequence(t, "deliveries", payloads(f.drain(topic)), "a")
}

func TestSubscribeFailsAtOnceWhenSubFails(t *testing.T) {
	f := setup(t, pgoutbox.WithPubSub(&memoryPubSub{subErr: errBoom}))
	f.record(topic)
	isError(t, f.Subscribe(f.ctx, topic), errBoom)
}

func TestClosedWakeUpChannelLeavesPolling(t *testing.T) {
	pubsub := newMemoryPubSub()
	close(pubsub.wakeUps)
	f := setup(t, pgoutbox.WithPubSub(pubsub), pgoutbox.WithMaintenance(false))
	stop := func() {}
	for _, interval := range []pgoutbox.SubscribeOpt{pgoutbox.WithPollInterval(tick), pgoutbox.WithPollInterval(never)} {
		stop()
		flusher := f.record(topic)
		f.add(topic, plain("a")...)
		stop = f.subscribe(topic, interval)
		flusher.wait(t, 1)
	}
	before := f.pool.Stat().AcquireCount()
	time.Sleep(lull)
	if spins := f.pool.Stat().AcquireCount() - before; spins > 10 {
		t.Errorf("an idle subscriber took %d connections", spins)
	}
}

func TestPGPubSubCarriesEveryTopicOverOneConnection(t *testing.T) {
	f := withoutClient(t)
	pubsub, stop := f.withPool(runtimeParam("application_name", f.schema)).pgPubSub(pgoutbox.WithNotifyChannel(`Odd "` + f.schema))
	topics := []string{"a", "a:b", `"é"`, strings.Repeat("t", 255)}
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	var subs []<-chan *pgoutbox.PubSubMessage
	for _, name := range topics {
		sub, err := pubsub.Sub(ctx, name)
		noError(t, err)
		subs = append(subs, sub)
	}
	twin, err := pubsub.Sub(f.ctx, topics[0])
	noError(t, err)

	const listeners = "SELECT count(*) FROM pg_stat_activity WHERE application_name = $1"
	equal(t, "connections", scalar[int](f, listeners, f.schema), 1)
	for i, name := range topics {
		payload := fmt.Sprint("\x00\xff:", i)
		noError(t, pubsub.Pub(f.ctx, name, []byte(payload)))
		got := await(t, "a message", subs[i])
		equal(t, "topic", got.Topic, name)
		equal(t, "payload", string(got.Payload), payload)
	}
	equal(t, "the second subscriber's topic", await(t, "a message", twin).Topic, topics[0])

	cancel()
	for _, sub := range subs {
		equal(t, "message after the subscription ended", await(t, "the channel to close", sub), nil)
	}
	stop()
	equal(t, "message after the PubSub ended", await(t, "the channel to close", twin), nil)
}

func TestSlowSubscriberDoesNotBlockTheListener(t *testing.T) {
	f := withoutClient(t)
	pubsub, _ := f.pgPubSub()
	_, err := pubsub.Sub(f.ctx, "unread")
	noError(t, err)
	sub, err := pubsub.Sub(f.ctx, topic)
	noError(t, err)
	for i := range 300 {
		noError(t, pubsub.Pub(f.ctx, "unread", fmt.Append(nil, i)))
	}
	f.exec("SELECT pg_notify($1, ''), pg_notify($1, 'not ours {')", f.schema)
	noError(t, pubsub.Pub(f.ctx, topic, nil))
	await(t, "the other topic's message", sub)
}

func TestListenerReconnectsAndWakesEverySubscriber(t *testing.T) {
	var log syncBuffer
	var refuse atomic.Bool
	f := withoutClient(t)
	pubsub, _ := f.withPool(runtimeParam("application_name", f.schema), refusing(&refuse)).pgPubSub(pgoutbox.WithNotifyLogger(zerolog.New(&log)))
	silent := f.start()
	consumer := f.start(pgoutbox.WithPubSub(pubsub))
	x, y := consumer.sleeper("x"), consumer.sleeper("y")

	refuse.Store(true)
	f.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1", f.schema)
	pgtest.Eventually(t, "the loss to be logged", func() bool { return log.String() != "" })
	silent.add("x", plain("missed")...)
	silent.add("y", plain("missed")...)
	refuse.Store(false)
	x.wait(t, 1)
	y.wait(t, 1)
}
