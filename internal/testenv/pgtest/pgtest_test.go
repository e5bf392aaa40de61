package pgtest_test

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestSchemaIsDroppedAtCleanup(t *testing.T) {
	pool := pgtest.Pool(t)
	var name string
	t.Run("user", func(t *testing.T) {
		name = pgtest.Schema(t)
		if _, err := pool.Exec(t.Context(), "CREATE SCHEMA "+name+" CREATE TABLE t ()"); err != nil {
			t.Fatal(err)
		}
	})
	var gone bool
	if err := pool.QueryRow(t.Context(), "SELECT to_regnamespace($1) IS NULL", name).Scan(&gone); err != nil || !gone {
		t.Fatalf("schema gone: %v, error: %v", gone, err)
	}
}

func TestPgBouncerSharesOneBackendAmongClients(t *testing.T) {
	databaseURL := pgtest.PgBouncer(t, pgtest.Database(t))
	var pids [2]int
	for i := range pids {
		pool := pgtest.PoolAt(t, databaseURL)
		if err := pool.QueryRow(t.Context(), "SELECT pg_backend_pid()", pgx.QueryExecModeExec).Scan(&pids[i]); err != nil {
			t.Fatal(err)
		}
	}
	if pids[0] != pids[1] {
		t.Fatalf("two clients in turn got the backends %v, so the pool is not in transaction mode", pids)
	}
}
