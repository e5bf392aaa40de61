package integration

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// leaseError returns the error of a pass over the topic.
func (f *fixture) leaseError() error {
	f.AddFlusher(topic, pgoutbox.NewNopFlusher())
	_, err := f.ProcessMessages(f.ctx, topic)
	return err
}

func (f *fixture) goAcquire() <-chan error {
	return async(func() error { return f.AcquireTopic(f.ctx, topic) })
}

// token returns the fencing token that a flush of the topic sees.
func (f *fixture) token() (token int64, ok bool) {
	f.t.Helper()
	f.add(topic, plain("token")...)
	f.AddFlusher(topic, pgoutbox.EachMessage(func(ctx context.Context, _ *pgoutbox.Message) error {
		token, ok = pgoutbox.FencingToken(ctx)
		return nil
	}))
	f.process(topic)
	return token, ok
}

func TestExclusiveTopicHasOneHolder(t *testing.T) {
	a := setup(t, pgoutbox.WithLeaseDuration(never))
	b := a.start()
	noError(t, b.leaseError())
	noError(t, b.ReleaseTopic(b.ctx, topic))
	noError(t, b.leaseError())

	noError(t, a.AcquireTopic(a.ctx, topic))
	isError(t, b.leaseError(), pgoutbox.ErrExclusiveLeaseHeld)
	a.add(topic, append(plain("a"), keyed("k", "b")...)...)
	isError(t, b.leaseError(), pgoutbox.ErrExclusiveLeaseHeld)
	noError(t, b.ReleaseTopic(b.ctx, topic))
	sequence(t, "the holder's deliveries", payloads(a.drain(topic)), "a", "b")

	noError(t, a.ReleaseTopic(a.ctx, topic))
	isError(t, a.leaseError(), pgoutbox.ErrExclusiveLeaseRequired)
	isError(t, b.leaseError(), pgoutbox.ErrExclusiveLeaseRequired)

	noError(t, b.AcquireTopic(b.ctx, topic))
	isError(t, a.leaseError(), pgoutbox.ErrExclusiveLeaseHeld)
	noError(t, b.leaseError())
}

func TestAcquireBlocksUntilTheTopicIsFree(t *testing.T) {
	a := setup(t)
	b := a.start()
	noError(t, a.AcquireTopic(a.ctx, topic))

	ctx, cancel := context.WithTimeout(b.ctx, tick)
	defer cancel()
	isError(t, b.AcquireTopic(ctx, topic), context.DeadlineExceeded)
	acquired := b.goAcquire()
	quiet(t, "second holder", acquired)
	noError(t, a.ReleaseTopic(a.ctx, topic))
	noError(t, await(t, "the lease", acquired))
}

func TestOnlyOneOfManyContendersWins(t *testing.T) {
	f := setup(t)
	const contenders = 5
	won := make(chan *fixture, contenders)
	var clients []*fixture
	for range contenders {
		clients = append(clients, f.start())
	}
	for _, c := range clients {
		go func() {
			if c.AcquireTopic(t.Context(), topic) == nil {
				won <- c
			}
		}()
	}
	var last int64
	for range 3 {
		holder := await(t, "a holder", won)
		quiet(t, "second holder", won)
		token, _ := holder.token()
		equal(t, "the token grew", token > last, true)
		last = token
		noError(t, holder.ReleaseTopic(f.ctx, topic))
	}
}

func TestNewestContextGovernsALease(t *testing.T) {
	f := setup(t, pgoutbox.WithLeaseDuration(never))
	other := f.start()
	older, cancelOlder := context.WithCancel(f.ctx)
	newer, cancelNewer := context.WithCancel(f.ctx)
	noError(t, f.AcquireTopic(older, topic))
	first, _ := f.token()
	noError(t, f.AcquireTopic(newer, topic))
	second, _ := f.token()
	equal(t, "token after acquiring again", second, first)

	acquired := other.goAcquire()
	cancelOlder()
	quiet(t, "takeover", acquired)
	noError(t, f.leaseError())
	cancelNewer()
	noError(t, await(t, "the takeover", acquired))
}

func TestLeaseIsRenewedWhileThePoolIsFull(t *testing.T) {
	const lease = 3 * time.Second
	standby := setup(t)
	holder := standby.withPool(poolSize(2)).start(pgoutbox.WithLeaseDuration(lease))
	noError(t, holder.AcquireTopic(holder.ctx, topic))
	var conns []*pgxpool.Conn
	for range 2 {
		conn, err := holder.pool.Acquire(holder.ctx)
		noError(t, err)
		t.Cleanup(conn.Release)
		conns = append(conns, conn)
	}

	ctx, cancel := context.WithTimeout(standby.ctx, lease*3/2)
	defer cancel()
	isError(t, standby.AcquireTopic(ctx, topic), context.DeadlineExceeded)
	conns[0].Release()
	noError(t, holder.leaseError())
}

func TestExclusiveTopicIsDeliveredInTheOrderOfAdding(t *testing.T) {
	f := inOwnDatabase(t).start()
	noError(t, f.AcquireTopic(f.ctx, topic))
	f.record(topic)
	want := numbered("m", 900)
	msgs := plain(want...)
	for i := range msgs {
		if i%3 != 0 {
			msgs[i].Key = want[i%50]
		}
	}
	f.add(topic, msgs[:600]...)
	got := f.process(topic, pgoutbox.WithBatchSize(300))
	// The newer rows now go into the space freed at the start of the table.
	f.exec("VACUUM ANALYZE {schema}.messages")
	f.add(topic, msgs[600:]...)
	got = append(got, payloads(f.drain(topic, pgoutbox.WithBatchSize(37)))...)
	sequence(t, "deliveries", got, want...)
}

func TestExclusiveOrderHoldsUnderTheByteCap(t *testing.T) {
	f := setup(t)
	noError(t, f.AcquireTopic(f.ctx, topic))
	want := []string{"a", "bbbbbbbbbb", "c", "d", "eeeeeeeeee", "f"}
	msgs := plain(want...)
	msgs[1].Key, msgs[2].Key, msgs[5].Key = "x", "y", "x"
	f.add(topic, msgs...)
	sequence(t, "deliveries", payloads(f.drain(topic, pgoutbox.WithBatchBytes(5))), want...)
}

func TestUnkeyedMessagesOfAnExclusiveTopicCountAsOneKey(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryLater))
	noError(t, f.AcquireTopic(f.ctx, topic))
	f.add(topic, plain("a", "b", "c")...)
	f.failOnce(topic, errBoom, "b")
	f.add(topic, plain("d")...)
	f.add(topic, keyed("k", "keyed")...)
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("urgent"), Priority: 1})
	sameSet(t, "deliveries while b waits", payloads(f.drain(topic)), "urgent", "keyed")

	f.retryNow("")
	sequence(t, "deliveries after it", payloads(f.drain(topic)), "b", "c", "d")
}

func TestHoldersOwnCallersDoNotOvertakeEachOther(t *testing.T) {
	f := setup(t)
	noError(t, f.AcquireTopic(f.ctx, topic))
	f.add(topic, plain("a", "b")...)
	flush := f.gate(topic)
	first := f.goProcess(topic, pgoutbox.WithBatchSize(1))
	await(t, "the flush", flush.entered)
	second := f.goProcess(topic, pgoutbox.WithBatchSize(1))
	quiet(t, "flush of an unkeyed message beside its predecessor", flush.entered)
	flush.open()
	noError(t, await(t, "the first pass", first))
	noError(t, await(t, "the second pass", second))
}

func TestNewHolderWaitsForALiveFlush(t *testing.T) {
	for _, when := range []string{"first acquire", "release"} {
		t.Run(when, func(t *testing.T) {
			old := setup(t)
			if when == "release" {
				noError(t, old.AcquireTopic(old.ctx, topic))
			}
			old.add(topic, plain("a", "b")...)
			slow := old.gate(topic)
			done := old.goProcess(topic, pgoutbox.WithBatchSize(1))
			await(t, "the flush", slow.entered)
			released := async(func() error { return old.ReleaseTopic(old.ctx, topic) })

			next := old.start()
			flush := next.gate(topic)
			flush.open()
			next.subscribe(topic, pgoutbox.WithExclusive())
			quiet(t, "flush past an open batch", flush.entered)

			slow.open()
			noError(t, await(t, "the old flush", done))
			noError(t, await(t, "the release", released))
			sequence(t, "the new holder's batch", payloads(await(t, "a flush", flush.entered)), "b")
		})
	}
}

func TestExclusiveSubscriberStandsByAndTakesOver(t *testing.T) {
	a := setup(t, pgoutbox.WithLeaseDuration(never))
	b := a.start()
	first, second := a.record(topic), b.record(topic)
	stop := a.subscribe(topic, pgoutbox.WithExclusive())
	a.add(topic, plain("a")...)
	first.wait(t, 1)
	stopStandby := b.subscribe(topic, pgoutbox.WithExclusive())
	a.add(topic, plain("b")...)
	sequence(t, "the holder's deliveries", first.wait(t, 2), "a", "b")

	stop()
	a.add(topic, plain("c")...)
	sequence(t, "the standby's deliveries", second.wait(t, 1), "c")
	stopStandby()
	isError(t, a.leaseError(), pgoutbox.ErrExclusiveLeaseRequired)
}

func TestStandbyOutlivesADatabaseOutage(t *testing.T) {
	holder := setup(t)
	noError(t, holder.AcquireTopic(holder.ctx, topic))
	var down atomic.Bool
	var log syncBuffer
	standby := holder.withPool(runtimeParam("application_name", holder.schema), refusing(&down)).start(pgoutbox.WithLogger(zerolog.New(&log)))
	flusher := standby.record(topic)
	ended := async(func() error { return standby.Subscribe(t.Context(), topic, pgoutbox.WithExclusive()) })
	// Only a try that meets the holder locks the topic's row without changing it.
	pgtest.Eventually(t, "the standby's first try", func() bool {
		return scalar[bool](holder, "SELECT xmax::text NOT IN ('0', xmin::text) FROM {schema}.topics")
	})
	time.Sleep(lull)

	down.Store(true)
	holder.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1", holder.schema)
	pgtest.Eventually(t, "the standby to notice", func() bool { return strings.Contains(log.String(), "could not take the lease") })
	quiet(t, "end of the subscription", ended)
	down.Store(false)
	holder.add(topic, plain("a")...)
	noError(t, holder.ReleaseTopic(holder.ctx, topic))
	flusher.wait(t, 1)
}

func TestExclusiveSubscriberFailsAtOnceIfItsFirstTryDoes(t *testing.T) {
	var down atomic.Bool
	f := withoutClient(t, refusing(&down)).start()
	f.record(topic)
	down.Store(true)
	f.pool.Reset()
	isError(t, f.Subscribe(f.ctx, topic, pgoutbox.WithExclusive()), errBoom)
}

func TestExclusiveSubscriberTakesTheLeaseAgain(t *testing.T) {
	f := setup(t)
	flusher := f.record(topic)
	f.subscribe(topic, pgoutbox.WithExclusive())
	f.add(topic, plain("a")...)
	f.waitDrained()
	f.exec("UPDATE {schema}.topics SET holder = NULL, token = token + 1") // Another client came and went.
	f.add(topic, plain("b")...)
	sequence(t, "deliveries", flusher.wait(t, 2), "a", "b")
}

func TestSharedSubscriberWaitsOutAnExclusiveSpell(t *testing.T) {
	holder := setup(t)
	noError(t, holder.AcquireTopic(holder.ctx, topic))
	holder.add(topic, plain("a")...)
	f := holder.start()
	flush := f.gate(topic)
	flush.open()
	f.subscribe(topic)
	quiet(t, "flush without the lease", flush.entered)

	noError(t, holder.ReleaseTopic(f.ctx, topic))
	noError(t, holder.MakeShared(f.ctx, topic))
	await(t, "a flush", flush.entered)
}

func TestFencingTokenExistsOnlyUnderALease(t *testing.T) {
	f := setup(t)
	_, ok := pgoutbox.FencingToken(f.ctx)
	equal(t, "a token outside a flush", ok, false)
	_, ok = f.token()
	equal(t, "a token on a shared topic", ok, false)

	ctx, cancel := context.WithCancel(f.ctx)
	noError(t, f.AcquireTopic(ctx, topic))
	first, ok := f.token()
	equal(t, "a token under the lease", ok, true)
	cancel()
	pgtest.Eventually(t, "the release", func() bool { return errors.Is(f.leaseError(), pgoutbox.ErrExclusiveLeaseRequired) })

	noError(t, f.MakeShared(f.ctx, topic))
	noError(t, f.AcquireTopic(f.ctx, topic))
	second, _ := f.token()
	equal(t, "the token grew across a shared spell", second > first, true)
}
