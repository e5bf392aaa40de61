package main

import (
	"strings"
	"testing"

	goredis "github.com/redis/go-redis/v9"

	"github.com/pgoutbox/pgoutbox/examples/internal/scratch"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

const transcript = `booked {"account":"ada","cents":1000}
skipped a repeat of {"account":"ada","cents":1000}
booked {"account":"ada","cents":250}
booked {"account":"ada","cents":40}
the stream holds 4 entries; the ledger holds 3 payments, 1290 cents in all
`

func TestMain(m *testing.M) { pgtest.Main(m) }

func runWith(t *testing.T, databaseURL, redisURL string) clitest.Result {
	t.Helper()
	env := []string{"DATABASE_URL=" + databaseURL, "REDIS_URL=" + redisURL, "PGOUTBOX_POSTGRES_BIN=" + pgtest.Bin(t, "")}
	return clitest.StartProgram(t, clitest.Build(t, "examples/inbox"), "", env).Wait()
}

func needRedis(t *testing.T) {
	t.Helper()
	if _, err := localproc.Find("redis-server"); err != nil {
		pgtest.Missing(t, err)
	}
}

func TestThrowawayServers(t *testing.T) {
	t.Parallel()
	needRedis(t)
	got := runWith(t, "", "")
	if got.Code != 0 || strings.Count(got.Stdout, "started a throwaway") != 2 || !strings.HasSuffix(got.Stdout, transcript) {
		t.Fatalf("got %+v", got)
	}
}

func TestGivenServersAreLeftClean(t *testing.T) {
	t.Parallel()
	needRedis(t)
	redisURL, stop, err := scratch.StartRedis(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)

	if got := runWith(t, pgtest.URL(t), redisURL); got.Code != 0 || got.Stdout != transcript {
		t.Fatalf("got %+v", got)
	}

	options, err := goredis.ParseURL(redisURL)
	if err != nil {
		t.Fatal(err)
	}
	client := goredis.NewClient(options)
	defer func() { _ = client.Close() }()
	if keys, err := client.DBSize(t.Context()).Result(); err != nil || keys > 0 {
		t.Errorf("%d keys are left in Redis; error: %v", keys, err)
	}
	var schemas int
	err = pgtest.Pool(t).QueryRow(t.Context(), "SELECT count(*) FROM pg_namespace WHERE nspname LIKE '%example%'").Scan(&schemas)
	if err != nil || schemas > 0 {
		t.Errorf("%d schemas are left; error: %v", schemas, err)
	}
}

func TestBadRedisURL(t *testing.T) {
	t.Parallel()
	got := runWith(t, "", "redis://:hunter2%zz@127.0.0.1")
	if got.Code != 1 || !strings.Contains(got.Stderr, "REDIS_URL: not a valid URL") || strings.Contains(got.Stderr, "hunter2") {
		t.Fatalf("got %+v", got)
	}
}
