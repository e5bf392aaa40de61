package integration

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// readyz checks the handler's status, and that its body has each of texts.
func (f *fixture) readyz(status int, texts ...string) {
	f.t.Helper()
	response := httptest.NewRecorder()
	f.HealthHandler().ServeHTTP(response, httptest.NewRequestWithContext(f.ctx, http.MethodGet, "/readyz", nil))
	equal(f.t, "the status of "+response.Body.String(), response.Code, status)
	mentions(f.t, errors.New(response.Body.String()), texts...)
}

// hideTable makes every statement on a table fail until it is restored.
func (f *fixture) hideTable(name string) (restore func()) {
	f.t.Helper()
	f.exec("ALTER TABLE {schema}." + name + " RENAME TO hidden")
	return func() { f.exec("ALTER TABLE {schema}.hidden RENAME TO " + name) }
}

// failsAndClears breaks a loop, and follows its health down and, after the repair, up again.
func (f *fixture) failsAndClears(name string, loop func(pgoutbox.Health) error, breakIt func() (repair func()), cause string) {
	f.t.Helper()
	noError(f.t, loop(f.Health()))
	repair := breakIt()
	pgtest.Eventually(f.t, "the "+name+" loop to fail", func() bool { return loop(f.Health()) != nil })
	mentions(f.t, f.Health().Err(), name+":", cause)
	f.readyz(http.StatusServiceUnavailable, name, cause)

	repair()
	pgtest.Eventually(f.t, "the "+name+" loop to recover", func() bool { return f.Health().Err() == nil })
}

func TestHealthCountsFailuresInARow(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false))
	for threshold, f := range map[int]*fixture{5: f, 2: f.start(pgoutbox.WithMaintenance(false), pgoutbox.WithHealthThreshold(2))} {
		f.drain(topic)
		for _, failures := range []int{threshold - 1, threshold - 1, threshold} {
			restore := f.hideTable("messages")
			for range failures {
				_, err := f.ProcessMessages(f.ctx, topic)
				mentions(t, err, "messages")
			}
			equal(t, "unhealthy", f.Health().Consume != nil, failures == threshold)
			restore()
			f.process(topic)
			f.readyz(http.StatusOK, "ok")
		}
	}
}

func TestHealthOfASubscription(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false), pgoutbox.WithHealthThreshold(2))
	got := f.record(topic)
	f.subscribe(topic)
	f.add(topic, plain("before")...)
	f.waitDrained()
	f.failsAndClears("consume", func(h pgoutbox.Health) error { return h.Consume },
		func() func() { return f.hideTable("messages") }, "does not exist")
	f.add(topic, plain("after")...)
	sequence(t, "delivered", got.wait(t, 2), "before", "after")
}

func TestHealthOfTheHeartbeat(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenance(false), pgoutbox.WithHealthThreshold(2), pgoutbox.WithLeaseDuration(3*time.Second))
	f.drain(topic)
	f.failsAndClears("heartbeat", func(h pgoutbox.Health) error { return h.Heartbeat },
		func() func() { return f.hideTable("sessions") }, "does not exist")
}

func TestHealthOfMaintenance(t *testing.T) {
	f := setup(t, pgoutbox.WithMaintenanceInterval(tick))
	f.failsAndClears("maintenance", func(h pgoutbox.Health) error { return h.Maintenance },
		func() func() { return f.hideTable("dedup") }, "does not exist")
}

func TestHealthOfTheListener(t *testing.T) {
	f := withoutClient(t)
	var cutOff atomic.Bool
	pool := pgtest.Pool(t, func(c *pgxpool.Config) {
		c.ConnConfig.RuntimeParams["application_name"] = f.schema
		dial := c.ConnConfig.DialFunc
		c.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if cutOff.Load() {
				return nil, errBoom
			}
			return dial(ctx, network, addr)
		}
	})
	pubSub, err := pgoutbox.NewPGPubSub(t.Context(), pool, pgoutbox.WithNotifyChannel(f.schema))
	noError(t, err)
	f = f.start(pgoutbox.WithPubSub(pubSub), pgoutbox.WithHealthThreshold(2))
	got := f.record(topic)
	f.subscribe(topic, pgoutbox.WithPollInterval(never))
	f.add(topic, plain("before")...)
	f.waitDrained()

	f.failsAndClears("listener", func(h pgoutbox.Health) error { return h.Listener }, func() func() {
		cutOff.Store(true)
		f.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1", f.schema)
		return func() { cutOff.Store(false) }
	}, "boom")
	f.add(topic, plain("after")...)
	sequence(t, "delivered", got.wait(t, 2), "before", "after")
}

func TestAnOutageIsReportedButLeavesTheProcessReady(t *testing.T) {
	t.Parallel()
	for name, flusher := range map[string]pgoutbox.FlusherFunc{
		"plain error": func(pgoutbox.FlushContext, []*pgoutbox.Message) error { return errBoom },
		"unavailable": func(pgoutbox.FlushContext, []*pgoutbox.Message) error { return pgoutbox.Unavailable(errBoom) },
		"panic":       func(pgoutbox.FlushContext, []*pgoutbox.Message) error { panic(errBoom) },
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "panic")
			f := setup(t)
			f.add(topic, plain("a")...)
			f.onFlush(topic, flusher)
			for range 5 {
				equal(t, "failing destinations", len(f.Health().Destinations), 0)
				_, err := f.ProcessMessages(f.ctx, topic)
				mentions(t, err, "boom")
			}
			f.drain("mail")

			health := f.Health()
			noError(t, health.Err())
			equal(t, "failing destinations", len(health.Destinations), 1)
			mentions(t, health.Destinations[topic], "boom")
			f.readyz(http.StatusOK, topic, "boom")

			f.drain(topic)
			equal(t, "failing destinations after a success", len(f.Health().Destinations), 0)
		})
	}
}

func TestAStandbyIsReadyAndAClosedClientIsNot(t *testing.T) {
	f := setup(t, pgoutbox.WithHealthThreshold(1))
	noError(t, f.start().AcquireTopic(f.ctx, topic))
	f.record(topic)
	_, err := f.ProcessMessages(f.ctx, topic)
	isError(t, err, pgoutbox.ErrExclusiveLeaseHeld)
	f.readyz(http.StatusOK, "ok")

	noError(t, f.Close(f.ctx))
	f.readyz(http.StatusServiceUnavailable, "closed")
}

func TestHealthTellsOfAContextThatHasEnded(t *testing.T) {
	f := setup(t)
	ctx, cancel := context.WithCancel(f.ctx)
	client, err := pgoutbox.New(ctx, f.pool, pgoutbox.WithSchema(f.schema))
	noError(t, err)
	pubSub, err := pgoutbox.NewPGPubSub(ctx, f.pool)
	noError(t, err)
	listening := f.start(pgoutbox.WithPubSub(pubSub))
	noError(t, errors.Join(client.Health().Err(), listening.Health().Err()))

	cancel()
	mentions(t, client.Health().Err(), "the context given to New has ended")
	listening.readyz(http.StatusServiceUnavailable, "the context given to NewPGPubSub has ended")
	noError(t, client.Close(f.ctx))
	noError(t, client.Health().Err())
}

func TestHealthTellsOfASharedSubscriptionToATopicLeftExclusive(t *testing.T) {
	f := setup(t)
	holder := f.start()
	noError(t, holder.AcquireTopic(f.ctx, topic))
	noError(t, holder.Close(f.ctx))
	f.add(topic, plain("a")...)
	got := f.record(topic)
	f.subscribe(topic)

	pgtest.Eventually(t, "health to tell", func() bool { return f.Health().Findings[topic].State == pgoutbox.TopicNoHolder })
	isError(t, f.Health().Destinations[topic], pgoutbox.ErrExclusiveLeaseRequired)
	f.readyz(http.StatusOK, topic, "exclusive", "make the topic shared")
	sequence(t, "statistics", f.states(topic), pgoutbox.TopicNoHolder)

	noError(t, f.MakeShared(f.ctx, topic))
	got.wait(t, 1)
	pgtest.Eventually(t, "health to clear", func() bool { return len(f.Health().Destinations) == 0 })
}
