package pgtest

import (
	"context"
	"fmt"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

var names atomic.Int64

// Pool returns a pool on the shared database, closed at cleanup.
func Pool(t testing.TB, tune ...func(*pgxpool.Config)) *pgxpool.Pool {
	t.Helper()
	return PoolAt(t, URL(t), tune...)
}

// PoolAt returns a pool on databaseURL, closed at cleanup.
func PoolAt(t testing.TB, databaseURL string, tune ...func(*pgxpool.Config)) *pgxpool.Pool {
	t.Helper()
	config, err := pgxpool.ParseConfig(databaseURL)
	if err != nil {
		t.Fatal(err)
	}
	config.MaxConns = 10 // the default depends on the machine
	for _, apply := range tune {
		apply(config)
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		// Close waits for ever on a connection that was not given back.
		closed := make(chan struct{})
		go func() {
			pool.Close()
			close(closed)
		}()
		select {
		case <-closed:
		case <-time.After(patience):
			t.Errorf("%d connections were never returned to the pool", pool.Stat().AcquiredConns())
		}
	})
	return pool
}

// Schema returns an unused schema name for the shared database. The schema is dropped at cleanup if it exists.
func Schema(t testing.TB) string {
	t.Helper()
	admin, name := URL(t), fmt.Sprintf("test_%d", names.Add(1))
	t.Cleanup(func() { execute(t, admin, "DROP SCHEMA IF EXISTS "+name+" CASCADE") })
	return name
}

// Database creates an empty database on the shared server, and returns its URL. It lasts as long as the server:
// dropping one forces a checkpoint, which would disturb the tests beside it.
func Database(t testing.TB) string {
	t.Helper()
	admin, name := URL(t), fmt.Sprintf("test_%d", names.Add(1))
	execute(t, admin, "CREATE DATABASE "+name+" TEMPLATE template0")
	u := parse(t, admin)
	u.Path = "/" + name
	return u.String()
}

func execute(t testing.TB, databaseURL, statement string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, databaseURL)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close(ctx) }()
	if _, err := conn.Exec(ctx, statement); err != nil {
		t.Fatalf("%s: %v", statement, err)
	}
}

func parse(t testing.TB, databaseURL string) *url.URL {
	t.Helper()
	u, err := url.Parse(databaseURL)
	if err != nil {
		t.Fatal(err)
	}
	return u
}
