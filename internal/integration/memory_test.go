package integration

import (
	"context"
	"fmt"
	"runtime"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

// drainAndReportMemory prints the payload bytes it drained, and all the memory that Go ever took from the system.
func drainAndReportMemory(ctx context.Context, pool *pgxpool.Pool, schema string) error {
	client, err := pgoutbox.New(ctx, pool, pgoutbox.WithSchema(schema))
	if err != nil {
		return err
	}
	client.AddFlusher(topic, pgoutbox.NewNopFlusher())
	for drained := 0; ; {
		msgs, err := client.ProcessMessages(ctx, topic)
		if err != nil {
			return err
		}
		for _, m := range msgs {
			drained += len(m.Payload)
		}
		if len(msgs) == 0 {
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			fmt.Println(drained>>20, stats.Sys>>20)
			return client.Close(ctx)
		}
	}
}

func TestLargePayloadsNeedLittleMemory(t *testing.T) {
	long.Test(t, "it drains a gigabyte")
	f := setup(t)
	// The payload compresses to almost nothing, so a cap on stored size would let it all through.
	f.clone(f.add(topic, pgoutbox.MessageOpts{Payload: make([]byte, 1<<20)})[0], 999)
	output, _ := f.runChild("report memory")
	var drained, used int
	if _, err := fmt.Sscan(output, &drained, &used); err != nil {
		t.Fatal(output)
	}
	equal(t, "MiB drained", drained, 1000)
	if used >= 150 {
		t.Errorf("used %d MiB, want under 150", used)
	}
}
