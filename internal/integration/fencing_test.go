package integration

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// freezer stops a pool's connections from sending, while they stay open: to the server, a stopped process.
type freezer struct{ mu sync.RWMutex }

func (z *freezer) tune(c *pgxpool.Config) {
	dial := c.ConnConfig.DialFunc
	c.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return frozenConn{conn, z}, nil
	}
}

func (z *freezer) freeze(t *testing.T) (thaw func()) {
	z.mu.Lock()
	thaw = sync.OnceFunc(z.mu.Unlock)
	context.AfterFunc(t.Context(), thaw)
	return thaw
}

type frozenConn struct {
	net.Conn
	freezer *freezer
}

func (c frozenConn) Write(p []byte) (int, error) {
	c.freezer.mu.RLock()
	defer c.freezer.mu.RUnlock()
	return c.Conn.Write(p)
}

func TestFrozenHolderIsDeposedAndCannotCommit(t *testing.T) {
	standby := setup(t)
	standby.createEffects()
	standby.add(topic, plain("a", "b", "c")...)
	var freezer freezer
	events := &eventLog{}
	holder := standby.withPool(freezer.tune).start(pgoutbox.WithLeaseDuration(3*time.Second), pgoutbox.WithObserver(events))
	noError(t, holder.AcquireTopic(holder.ctx, topic))

	stuck := holder.gate(topic)
	flushes := make(chan pgoutbox.FlushContext, 1)
	holder.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		err := holder.writeEffects(ctx, msgs)
		flushes <- ctx
		_ = stuck.Flush(ctx, msgs)
		return err
	})
	done := holder.goProcess(topic, pgoutbox.WithBatchSize(2))
	oldFlush := await(t, "the flush", flushes)
	oldToken, _ := pgoutbox.FencingToken(oldFlush)
	thaw := freezer.freeze(t)

	standby.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		if oldFlush.Err() == nil {
			t.Error("the old holder's flush was not cancelled before its lease ran out")
		}
		if token, _ := pgoutbox.FencingToken(ctx); token <= oldToken {
			t.Errorf("the token went from %d to %d", oldToken, token)
		}
		return standby.writeEffects(ctx, msgs)
	})
	standby.subscribe(topic, pgoutbox.WithExclusive())
	standby.waitDrained()

	thaw()
	stuck.open()
	mentions(t, await(t, "the old holder's pass", done))
	sequence(t, "effects", standby.effects(), "a", "b", "c")
	isError(t, holder.leaseError(), pgoutbox.ErrExclusiveLeaseHeld)
	events.waitFor(t, pgoutbox.EventLeaseLost, 1)
}

func TestCommitRechecksTheToken(t *testing.T) {
	f := setup(t)
	f.createEffects()
	noError(t, f.AcquireTopic(f.ctx, topic))
	f.add(topic, plain("a")...)
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		// A takeover by a role that may not end this backend, of which the holder has not heard yet.
		f.exec("SET LOCAL lock_timeout = '10s'; UPDATE {schema}.topics SET token = token + 1")
		return f.writeEffects(ctx, msgs)
	})
	msgs, err := f.ProcessMessages(f.ctx, topic)
	mentions(t, err, "lease")
	equal(t, "delivered", len(msgs), 0)
	equal(t, "effects", len(f.effects()), 0)
	equal(t, "pending", f.pending(), 1)
}

func TestDatabaseClockDecidesALease(t *testing.T) {
	var freezer freezer
	standby := setup(t)
	holder := standby.withPool(freezer.tune).start(pgoutbox.WithLeaseDuration(never))
	noError(t, holder.AcquireTopic(holder.ctx, topic))
	freezer.freeze(t)
	// By every application's clock the lease has an hour to run.
	standby.age("sessions", 2*never)
	noError(t, await(t, "the takeover", standby.start().goAcquire()))
}

func TestDeadHoldersLeaseIsTakenAtOnce(t *testing.T) {
	var freezer freezer
	standby := setup(t)
	holder := standby.withPool(freezer.tune, runtimeParam("application_name", standby.schema)).start(pgoutbox.WithLeaseDuration(never))
	noError(t, holder.AcquireTopic(holder.ctx, topic))
	acquired := standby.goAcquire()
	freezer.freeze(t)
	standby.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1", standby.schema)
	noError(t, await(t, "the takeover", acquired))
}

// The lease outlasts the test, and nothing else calls for a heartbeat that could notice the loss.
func TestAcquiringAgainRetakesALeaseThatTheDatabaseLost(t *testing.T) {
	for name, lose := range map[string]func(*fixture){
		"emptied tables": func(f *fixture) { f.truncate("") },
		"a newer token":  func(f *fixture) { f.exec("UPDATE {schema}.topics SET token = token + 1") },
		"no holder":      func(f *fixture) { f.exec("UPDATE {schema}.topics SET holder = NULL") },
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "a newer token")
			f := setup(t, pgoutbox.WithLeaseDuration(never), pgoutbox.WithMaintenance(false))
			noError(t, f.AcquireTopic(f.ctx, topic))
			lose(f)
			noError(t, f.AcquireTopic(f.ctx, topic))
			_, exclusive := f.token()
			equal(t, "the flush has a token", exclusive, true)
		})
	}
}

func TestClientThatIsTakingALeaseDoesNotBlameAnother(t *testing.T) {
	other := setup(t)
	other.add(topic, plain("a")...)
	stuck := other.gate(topic)
	done := other.goProcess(topic)
	await(t, "the flush", stuck.entered)

	f := other.start()
	acquired := f.goAcquire()
	pgtest.Eventually(t, "the reservation", func() bool { return f.rows("topics WHERE holder IS NOT NULL") == 1 })
	isError(t, f.leaseError(), pgoutbox.ErrExclusiveLeaseRequired)
	stuck.open()
	noError(t, await(t, "the earlier flush", done))
	noError(t, await(t, "the lease", acquired))
}
