// Package rate_test measures the built relay beside the broker's bare client, in one run:
//
//	go test ./rate -run '^$' -bench . -benchtime 100000x -count 3
//
// One operation is one message. The relay drains a backlog from PostgreSQL with durable commits; the bare
// client sends the same payloads from memory.
package rate_test

import (
	"bytes"
	"context"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const (
	// name is the topic, the subject and the stream.
	name = "events"
	// batchSize is the relay's default, and how many sends the bare client has under way.
	batchSize = 1000
	// watchInterval is the error of a measurement. Looking more often would take processor time from it.
	watchInterval = 5 * time.Millisecond
)

var payload = bytes.Repeat([]byte("x"), 250)

// target is a fresh broker.
type target struct {
	url string
	// send sends n messages with the bare client, and waits for their acknowledgements.
	send func(n int)
	// stored counts the messages in the stream.
	stored func() int
}

func compare(b *testing.B, start func(*testing.B) target) {
	b.Run("bare client", func(b *testing.B) {
		t := start(b)
		b.ResetTimer()
		for left := b.N; left > 0; left -= batchSize {
			t.send(min(left, batchSize))
		}
		b.StopTimer()
		report(b, t.stored())
	})
	b.Run("relay, no keys", func(b *testing.B) { relay(b, start(b), 0) })
	b.Run("relay, 1000 keys", func(b *testing.B) { relay(b, start(b), 1000) })
	b.Run("relay, one key", func(b *testing.B) { relay(b, start(b), 1) })
}

// relay leaves the process's start out of the time: the backlog commits once the relay is waiting for it.
func relay(b *testing.B, t target, keys int) {
	ctx := b.Context()
	databaseURL := pgtest.Server(b, localpg.Config{Durable: true}).URL()
	process := clitest.Start(b, nil, "relay", "--database-url", databaseURL, "--route", name+"="+t.url)
	process.WaitFor("relaying")

	pool, err := pgxpool.New(ctx, databaseURL)
	check(b, err)
	defer pool.Close()
	listening, stopListening := context.WithCancel(ctx)
	defer stopListening()
	wakeups, err := pgoutbox.NewPGPubSub(listening, pool)
	check(b, err)
	outbox, err := pgoutbox.New(ctx, pool, pgoutbox.WithPubSub(wakeups), pgoutbox.WithMaintenance(false))
	check(b, err)
	defer func() { check(b, outbox.Close(ctx)) }()

	check(b, pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		for added := 0; added < b.N; added += batchSize {
			msgs := make([]pgoutbox.MessageOpts, min(b.N-added, batchSize))
			for i := range msgs {
				msgs[i].Payload = payload
				if keys > 0 {
					msgs[i].Key = fmt.Sprint("key-", (added+i)%keys)
				}
			}
			if err := outbox.AddMessages(ctx, tx, name, msgs); err != nil {
				return err
			}
		}
		return nil
	}))

	b.ResetTimer()
	for stored, moved := 0, time.Now(); stored < b.N; {
		time.Sleep(watchInterval)
		if now := t.stored(); now > stored {
			stored, moved = now, time.Now()
		} else if time.Since(moved) > time.Minute {
			b.Fatalf("the relay is stuck at %d of %d:\n%s", stored, b.N, process.Output())
		}
	}
	b.StopTimer()

	process.Signal(syscall.SIGTERM)
	exit := process.Wait()
	pending, err := outbox.CountPending(ctx, name)
	check(b, err)
	if exit.Code != 0 || pending > 0 {
		b.Fatalf("%d messages are left, and the relay ended with %+v", pending, exit)
	}
	report(b, t.stored())
}

func report(b *testing.B, stored int) {
	if stored != b.N {
		b.Fatalf("the broker holds %d messages, want %d", stored, b.N)
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
