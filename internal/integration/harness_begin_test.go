package integration

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/migrated"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

var queryModes = []pgx.QueryExecMode{
	pgx.QueryExecModeCacheStatement, pgx.QueryExecModeCacheDescribe, pgx.QueryExecModeDescribeExec, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol,
}

// onEveryConnection runs a test in each query mode: directly, and behind PgBouncer in those that work there.
// The fixture has no client yet.
func onEveryConnection(t *testing.T, test func(t *testing.T, open func(tune ...func(*pgxpool.Config)) *fixture)) {
	t.Parallel()
	for _, mode := range queryModes {
		for name, url := range map[string]func(t *testing.T) string{
			"direct":    func(t *testing.T) string { return pgtest.URL(t) },
			"PgBouncer": func(t *testing.T) string { return pgtest.PgBouncer(t, pgtest.URL(t)) },
		} {
			if name == "PgBouncer" && (mode == pgx.QueryExecModeCacheStatement || mode == pgx.QueryExecModeDescribeExec) {
				continue // They count on meeting the same backend again.
			}
			t.Run(mode.String()+", "+name, func(t *testing.T) {
				t.Parallel()
				test(t, func(tune ...func(*pgxpool.Config)) *fixture {
					return newFixture(t, url(t), migrated.Schema(t), append(tune, queryMode(mode))...)
				})
			})
		}
	}
}

// countingTrips counts the round trips of a pool's connections.
func countingTrips(trips *atomic.Int64) func(*pgxpool.Config) {
	return func(c *pgxpool.Config) {
		dial := c.ConnConfig.DialFunc
		c.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
		c.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			return countingConn{conn, trips}, err
		}
	}
}

// ownTx is begin for the client's own kind of transaction.
func (f *fixture) ownTx() pgx.Tx {
	f.t.Helper()
	tx, err := f.Begin(f.ctx)
	noError(f.t, err)
	f.t.Cleanup(func() { _ = tx.Rollback(f.ctx) })
	return tx
}

// addIn adds messages with these payloads to the usual topic.
func (f *fixture) addIn(tx pgx.Tx, payloads ...string) {
	f.t.Helper()
	noError(f.t, f.AddMessages(f.ctx, tx, topic, plain(payloads...)))
}

func (f *fixture) execIn(tx pgx.Tx, query string) {
	f.t.Helper()
	_, err := tx.Exec(f.ctx, f.sql(query))
	noError(f.t, err)
}

// usersTx is a user's type around a transaction. It hides all that pgx.Tx does not have.
type usersTx struct{ pgx.Tx }

const (
	// refused is a payload that the database does not take, after withBusiness.
	refused        = "refused"
	checkViolation = "23514"
)

// withBusiness starts a client, and makes a table of the user's whose rows are checked at COMMIT.
func (f *fixture) withBusiness(opts ...pgoutbox.OutboxOpt) *fixture {
	f.t.Helper()
	f = f.start(append(opts, pgoutbox.WithMaintenance(false))...)
	f.exec(`CREATE TABLE {schema}.business (name text UNIQUE DEFERRABLE INITIALLY DEFERRED);
		ALTER TABLE {schema}.messages ADD CHECK (payload <> '` + refused + `')`)
	return f
}

func (f *fixture) business() []string {
	f.t.Helper()
	return column[string](f, "SELECT name FROM {schema}.business ORDER BY name")
}

// ended returns a context that has ended.
func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}
