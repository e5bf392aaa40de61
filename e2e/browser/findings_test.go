package browser_test

import (
	"context"
	"errors"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/redis"
	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/scene"
)

const states = ".findings .pill"

func TestOverdueRetriesWithNoConsumerAreNotAllClear(t *testing.T) {
	long.Test(t, "a browser is slow")
	b := openBrowser(t)
	relay := b.Another()
	b.Add("orders", "", "a")
	relay.ProcessUntil("orders", failWith(pgoutbox.RetryAfter(errors.New("refused"), time.Hour)), func(s pgoutbox.TopicStats) bool { return s.Retrying.N == 1 })
	b.open("/")
	b.waitForText(".calm .pill", "All clear")

	relay.Close()
	b.Exec("UPDATE outbox.waiting SET due_at = now()")
	b.waitForText(states, "No consumer")
	b.waitForPart(".findings .advice", "Start its consumer")
	b.waitForPart(".findings .lasted", "for ")
	b.waitForAll(".calm")
}

func TestOneBadMessageIsAStuckKeyAndThenADeadLetter(t *testing.T) {
	long.Test(t, "a browser is slow")
	b := openBrowser(t)
	b.Add("orders", "customer-7", "a")
	b.Another(pgoutbox.WithRetry(pgoutbox.RetryPolicy{MaxAttempts: 2, BaseDelay: time.Hour, MaxDelay: time.Hour})).
		Subscribe("orders", pgoutbox.FlusherFunc(func(pgoutbox.FlushContext, []*pgoutbox.Message) error { return errors.New("no such currency") }))
	b.open("/topic?topic=orders")
	b.waitForAll(states, "Stuck")
	b.follow(".stuck button")
	b.waitForAll(states, "Dead letters")
	b.waitForText(".findings .cause", "no such currency")
	b.waitForAll(".consumers .pill", "Live")
}

func TestRefusingEveryMessageIsFailing(t *testing.T) {
	long.Test(t, "a browser is slow")
	b := openBrowser(t)
	b.Add("orders", "", "a", "b", "c", "d")
	b.Subscribe("orders", pgoutbox.EachMessage(func(context.Context, *pgoutbox.Message) error { return pgoutbox.Permanent(errors.New("403 Forbidden")) }))
	b.open("/")
	b.waitForAll(states, "Failing", "Dead letters")
	b.waitForPart(".findings .cause", "403 Forbidden")
}

func TestSinceWhenSurvivesARestart(t *testing.T) {
	long.Test(t, "a browser is slow")
	b := openBrowser(t)
	down := func(cause string) pgoutbox.FlusherFunc {
		return func(pgoutbox.FlushContext, []*pgoutbox.Message) error { return pgoutbox.Unavailable(errors.New(cause)) }
	}
	b.Add("orders", "", "a")
	relay := b.Another()
	relay.Subscribe("orders", down("connection refused"))
	b.open("/topic?topic=orders")
	b.waitForAll(states, "Failing")
	relay.Close()

	b.Exec("UPDATE outbox.troubles SET failing_since = failing_since - interval '8 minutes'")
	b.Another().Subscribe("orders", down("still refused"))
	b.waitForPart(".findings .cause", "still refused")
	b.waitForPart(".findings .lasted", "for 8m")

	b.follow(`[data-id="pause"]`)
	b.Exec("UPDATE outbox.pauses SET paused_at = paused_at - interval '3 hours'")
	b.waitForText(`[data-id="paused"] .lasted`, "for 3h")
}

func TestABrokersOwnErrorIsShown(t *testing.T) {
	long.Test(t, "a browser is slow")
	b := openBrowser(t)
	broker := brokers.StartRedis(t)
	broker.Do(t, "SET", "orders", "not a stream")
	connection := goredis.NewClient(&goredis.Options{Addr: broker.Addr()})
	t.Cleanup(func() { b.Must(connection.Close()) })
	flusher, err := redis.New(connection, "orders")
	b.Must(err)
	b.Add("orders", "", "a", "b", "c")
	b.Subscribe("orders", flusher)

	b.open("/")
	b.waitForText(states, "Failing")
	b.waitForPart(".findings .cause", "WRONGTYPE Operation against a key holding the wrong kind of value")
	broker.Delete(t, "orders")
	b.waitForText(".calm .pill", "All clear")
}

func TestSnoozedKeysAndDetachedCallsAreShown(t *testing.T) {
	long.Test(t, "a browser is slow")
	b := openBrowser(t)
	b.Add("hooks", "limited", "a")
	b.Add("hooks", "slow", "b")
	b.Subscribe("hooks", pgoutbox.EachMessage(func(_ context.Context, msg *pgoutbox.Message) error {
		if msg.Key == "limited" {
			return pgoutbox.Snooze(errors.New("429 Too Many Requests"), time.Hour)
		}
		<-t.Context().Done()
		return nil
	}, pgoutbox.WithEachConcurrency(4), pgoutbox.WithDetachAfter(20*time.Millisecond)))

	b.open("/topic?topic=hooks")
	b.waitForAll(states, "Snoozed", "Slow")
	b.waitForAll(".tiles small", "1 detached", "1 snoozed")
	b.waitForAll(".stuck .lead", "limited snoozed")
	b.waitForText(".keys h2", "Snoozed keys")
}

func TestAStandbySaysWhatItCannotKnow(t *testing.T) {
	long.Test(t, "a browser is slow")
	b := openBrowser(t)
	server := pgtest.Server(t, localpg.Config{Settings: map[string]string{"autovacuum": "off"}})
	primary := scene.At(t, pgtest.PoolAt(t, server.URL()), "outbox", pgoutbox.WithMaintenance(false))
	primary.Must(primary.Client.AcquireTopic(t.Context(), "ledger"))
	primary.Add("ledger", "", "a")
	replica, err := server.StartStandby(t.Context(), "replica")
	b.Must(err)
	t.Cleanup(func() { b.Must(replica.Stop()) })
	b.Outbox = scene.At(t, pgtest.PoolAt(t, replica.URL()), "outbox", pgoutbox.WithAutoMigrate(false), pgoutbox.WithMaintenance(false))

	b.open("/topic?topic=ledger")
	b.waitForPart("#standby", "This database is a standby")
	b.waitForPart(".settings p", "Held by")
	b.waitForAll("main button")

	// The last that the standby hears is that the session will lapse in a moment.
	primary.Exec("UPDATE outbox.sessions SET expires_at = clock_timestamp() + interval '1 second'")
	primary.Hold("SELECT FROM outbox.sessions FOR UPDATE")
	b.waitForText(states, "Unknown")
	b.waitForPart(".findings .advice", "Ask the primary")
}
