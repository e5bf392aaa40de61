package integration

import (
	"context"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

func TestMixedBatchesWorkInEveryQueryModeWithAnyName(t *testing.T) {
	names := []string{`t"`, `t\`, "t'", "t,{}", "t $1", "t%_", "t*", "tü✓", "t ", "NULL", "null", "{schema}"}
	for _, mode := range queryModes {
		t.Run(mode.String(), func(t *testing.T) {
			long.Cases(t, "exec")
			var log syncBuffer
			f := withoutClient(t, queryMode(mode)).start(pgoutbox.WithLogger(zerolog.New(&log).Level(zerolog.ErrorLevel)),
				pgoutbox.WithRetry(pgoutbox.RetryPolicy{BaseDelay: tick, MaxDelay: tick}), pgoutbox.WithTopicArchive("NULL", never))
			open := f.begin()
			noError(t, f.AddMessages(f.ctx, open, "t'", keyed("late", "late")))
			var failed recorder
			e := &endpoint{answer: func(_ context.Context, m *pgoutbox.Message) error {
				if startsWith(m, "m000001") && !holds(failed.messages(), "m000001") {
					failed.note(m)
					return errBoom
				}
				return nil
			}}
			want := numbered("m", 20)
			for i, name := range names {
				f.add(name, oneKey(want[:3+17*(i%2)]...)...)
			}
			f.subscribePattern("*", e.oneByOne(), pgoutbox.WithConcurrency(2))
			f.waitDrained()
			for range 3 { // By the last round the open producer has been set aside.
				f.addToMany("u", 10, "", "round")
				f.waitDrained()
				time.Sleep(lull)
			}
			noError(t, open.Commit(f.ctx))
			f.add("t'", keyed("late", "later")...)
			f.addToMany("u", 10, "", "round")
			f.waitDrained()
			for i, name := range names {
				sequence(t, name, withPrefix(ofTopic(e.messages(), name), "m"), want[:3+17*(i%2)]...)
			}
			sequence(t, "the open producer's key", withPrefix(e.payloads(), "late"), "late", "later")
			equal(t, "errors logged", log.String(), "")
		})
	}
}
