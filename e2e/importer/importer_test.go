// Package importer_test runs the documented switch from the real hatchet-dev/pgoutbox.
package importer_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	hatchet "github.com/hatchet-dev/pgoutbox"
	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestFlushersGetWhatTheOldLibraryWouldHaveGivenThem(t *testing.T) {
	ctx, url := t.Context(), pgtest.Database(t)
	pool := pgtest.PoolAt(t, url)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}

	oldCtx, stopOld := context.WithCancel(ctx)
	defer stopOld()
	old, err := hatchet.NewOutbox(oldCtx, pool, hatchet.WithTopicExpiration("orders", 6*time.Hour))
	must(err)
	msgs := make([]hatchet.MessageOpts, 2500)
	for i := range msgs {
		msgs[i].Payload = fmt.Appendf(nil, `{"name":"Zo\u00eb","n":%d, "total":1e3}`, i)
	}
	must(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		for _, topic := range []string{"orders", "twin"} {
			if err := old.AddMessages(ctx, tx, topic, msgs); err != nil {
				return err
			}
		}
		return nil
	}))
	old.AddFlusher("twin", hatchet.NewNopFlusher())
	want, err := old.ProcessMessages(ctx, "twin", hatchet.WithBatchSize(len(msgs)))
	must(err)
	stopOld()

	_, err = pool.Exec(ctx, "ALTER SCHEMA outbox RENAME TO outbox_old")
	must(err)
	for _, args := range [][]string{{"migrate"}, {"import", "--from-schema", "outbox_old", "--yes"}} {
		if result := clitest.Run(t, "", []string{"DATABASE_URL=" + url}, args...); result.Code != 0 {
			t.Fatalf("%s: %s", args, result.Stderr)
		}
	}

	client, err := pgoutbox.New(ctx, pool)
	must(err)
	defer func() { must(client.Close(ctx)) }()
	client.AddFlusher("orders", pgoutbox.NewNopFlusher())
	got, err := client.ProcessMessages(ctx, "orders", pgoutbox.WithBatchSize(2*len(msgs)))
	must(err)
	if len(got) != len(msgs) || len(want) != len(msgs) {
		t.Fatalf("delivered %d, and the old library %d; want %d", len(got), len(want), len(msgs))
	}
	for i, m := range got {
		if !slices.Equal(m.Payload, want[i].Payload) || !m.InsertedAt.Time.Equal(want[i].InsertedAt.Time) {
			t.Fatalf("message %d is %s at %v, want %s at %v", i, m.Payload, m.InsertedAt.Time, want[i].Payload, want[i].InsertedAt.Time)
		}
	}
	stats, err := client.Stats(ctx, "orders")
	must(err)
	if stats[0].TTL != 6*time.Hour {
		t.Errorf("the ttl is %v", stats[0].TTL)
	}
}
