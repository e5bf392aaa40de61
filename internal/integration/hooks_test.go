package integration

import (
	"context"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

func TestAddHookEnrichesDropsAndRefuses(t *testing.T) {
	type tenant struct{}
	f := setup(t, pgoutbox.WithAddHook(func(ctx context.Context, topic string, msg *pgoutbox.MessageOpts) (bool, error) {
		switch string(msg.Payload) {
		case "drop":
			return false, nil
		case "refuse":
			return true, errBoom
		case "spoil":
			msg.Priority = 9
		}
		if msg.Headers == nil {
			msg.Headers = map[string]string{}
		}
		msg.Headers["from"] = topic + "/" + ctx.Value(tenant{}).(string)
		return true, nil
	}))
	ctx := context.WithValue(f.ctx, tenant{}, "acme")
	tx := f.begin()
	isError(t, f.AddMessages(ctx, tx, topic, plain("lost", "refuse")), errBoom)
	err := f.AddMessages(ctx, tx, topic, plain("drop", "drop", "drop", "drop", "drop", "drop", "drop", "spoil"))
	isError(t, err, pgoutbox.ErrInvalidMessage)
	mentions(t, err, "7")
	noError(t, f.AddMessages(ctx, tx, topic, plain("drop")))

	msgs := plain("drop", "keep")
	msgs[1].Headers = map[string]string{"own": "1"}
	var ids []int64
	noError(t, f.AddMessages(ctx, tx, topic, msgs, pgoutbox.WithAddedIDs(&ids)))
	noError(t, tx.Commit(f.ctx))
	equal(t, "headers in the caller's map", len(msgs[1].Headers), 1)

	got := f.drain(topic)
	sequence(t, "deliveries", payloads(got), "keep")
	sequence(t, "ids", ids, got[0].ID)
	equal(t, "added header", got[0].Headers["from"], topic+"/acme")
	equal(t, "own header", got[0].Headers["own"], "1")
}

func TestMiddlewareWrapsEveryFlusherOutermostFirst(t *testing.T) {
	var calls []string
	named := func(name string) pgoutbox.Middleware {
		return func(topic string, next pgoutbox.Flusher) pgoutbox.Flusher {
			return pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
				calls = append(calls, name+" "+topic)
				return next.Flush(ctx, msgs)
			})
		}
	}
	f := setup(t, pgoutbox.WithMiddleware(named("1"), named("2")), pgoutbox.WithMiddleware(named("3")))
	for _, name := range []string{"x", "y"} {
		f.add(name, plain("a")...)
		equal(t, "deliveries", len(f.drain(name)), 1)
	}
	sequence(t, "calls", calls, "1 x", "2 x", "3 x", "1 y", "2 y", "3 y")
}

func TestWorkerPoolDoesAllButTheAdds(t *testing.T) {
	f := withoutClient(t, poolSize(1))
	workers := f.withPool(runtimeParam("application_name", "worker"))
	f = f.start(pgoutbox.WithWorkerPool(workers.pool), pgoutbox.WithTopicExpiration("stale", tick), pgoutbox.WithMaintenanceInterval(tick))
	f.add(topic, plain("a")...)
	f.add("stale", plain("b")...)
	f.begin() // The main pool is now full.

	names := make(chan string, 1)
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
		names <- ctx.Tx().Conn().PgConn().ParameterStatus("application_name")
		return nil
	})
	f.subscribe(topic, pgoutbox.WithExclusive())
	equal(t, "the flush's pool", await(t, "a flush", names), "worker")
	workers.waitDrained()
}

func TestFanOutCopiesOnceToEachTopic(t *testing.T) {
	f := setup(t)
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("urgent"), Priority: 2})
	f.add(topic, pgoutbox.MessageOpts{Payload: []byte("k1"), Key: "k", Headers: map[string]string{"h": "v"}, DedupKey: "d"})
	f.add(topic, keyed("k", "k2")...)

	fanOut := f.FanOut("x", "y")
	f.onFlush(topic, func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		noError(t, fanOut.Flush(ctx, msgs))
		return errBoom
	})
	_, err := f.ProcessMessages(f.ctx, topic)
	isError(t, err, errBoom)
	f.AddFlusher(topic, fanOut)
	originals, err := f.ProcessMessages(f.ctx, topic)
	noError(t, err)

	for _, name := range []string{"x", "y"} {
		copies := f.drain(name)
		sequence(t, "copies on "+name, payloads(copies), "urgent", "k1", "k2")
		for i, m := range copies {
			equal(t, "event id", m.EventID, originals[i].EventID)
			equal(t, "key", m.Key, originals[i].Key)
			equal(t, "priority", m.Priority, originals[i].Priority)
			equal(t, "header", m.Headers["h"], originals[i].Headers["h"])
		}
	}
}

func TestFanOutCopiesAreExact(t *testing.T) {
	prefix := pgoutbox.WithAddHook(func(_ context.Context, topic string, m *pgoutbox.MessageOpts) (bool, error) {
		m.Payload, m.Headers["topic"] = append([]byte("v1:"), m.Payload...), topic
		return true, nil
	})
	unprefix := around(func(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		for _, m := range msgs {
			m.Payload = m.Payload[len("v1:"):]
		}
		return next.Flush(ctx, msgs)
	})
	for name, c := range map[string]struct {
		relay []pgoutbox.OutboxOpt
		want  string
	}{
		"with the same hook":             {[]pgoutbox.OutboxOpt{prefix}, "v1:payload orders"},
		"with a lower limit":             {[]pgoutbox.OutboxOpt{pgoutbox.WithMaxPayloadSize(1)}, "v1:payload orders"},
		"with middleware that undoes it": {[]pgoutbox.OutboxOpt{prefix, unprefix}, "v1:payload copies"},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "with a lower limit")
			f := setup(t, prefix)
			f.add(topic, plain("payload")...)
			relay := f.start(c.relay...)
			relay.AddFlusher(topic, relay.FanOut("copies"))
			relay.process(topic)
			copied := f.drain("copies")[0]
			equal(t, "the copy", string(copied.Payload)+" "+copied.Headers["topic"], c.want)
		})
	}
}

func TestFanOutChecksWhatAMiddlewareChanged(t *testing.T) {
	f := setup(t, around(func(next pgoutbox.Flusher, ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		msgs[0].Key = strings.Repeat("k", 5000)
		return next.Flush(ctx, msgs)
	}))
	f.add(topic, plain("a")...)
	f.AddFlusher(topic, f.FanOut("copies"))
	_, err := f.ProcessMessages(f.ctx, topic)
	isError(t, err, pgoutbox.ErrInvalidMessage)
}

func TestFanOutThatWouldLoopOrLoseIsRefused(t *testing.T) {
	f := setup(t)
	f.add(topic, plain("a")...)
	for _, topics := range [][]string{nil, {""}, {"x", topic}} {
		f.AddFlusher(topic, f.FanOut(topics...))
		_, err := f.ProcessMessages(f.ctx, topic)
		mentions(t, err, "topic")
		equal(t, "pending", f.pending(), 1)
	}
}
