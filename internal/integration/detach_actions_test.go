package integration

import (
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
)

func TestDetachedMessageIsNeitherStartedNorRemovedWhileItsCallRuns(t *testing.T) {
	t.Parallel()
	for name, act := range map[string]func(f *fixture, m *pgoutbox.Message){
		"RetryNow": func(f *fixture, m *pgoutbox.Message) {
			n, err := f.RetryNow(f.ctx, topic, m.Key)
			noError(f.t, err)
			equal(f.t, "waits ended", n, 0)
		},
		"Purge": func(f *fixture, _ *pgoutbox.Message) {
			n, err := f.Purge(f.ctx, topic)
			noError(f.t, err)
			equal(f.t, "purged", n, 0)
		},
		"expiry": func(f *fixture, _ *pgoutbox.Message) {
			f.exec("UPDATE {schema}.waiting SET queued_at = queued_at - $1::interval", 2*never)
			f.waitSwept()
		},
	} {
		for keying, messages := range unrelated {
			t.Run(name+", "+keying, func(t *testing.T) {
				long.Cases(t, "Purge, unkeyed", "RetryNow, own keys")
				events := &eventLog{}
				f := setup(t, pgoutbox.WithObserver(events), oftenMaintained,
					pgoutbox.WithTopicExpiration(topic, never), pgoutbox.WithTopicExpiration("zz canary", tick))
				e, call := f.detachOne(messages("slow"))
				act(f, call.msg)
				f.add(topic, keyed("slow", "next")...) // This waits for the call if that has a key.
				quiet(t, "second call", e.started)
				equal(t, "still pending", f.peekAt(pgoutbox.PeekFilter{Topic: topic})[0].ID, call.msg.ID)
				if call.msg.Key != "" {
					sequence(t, "calls", e.calls.payloads(), "slow")
				}

				call.finish(nil)
				events.waitFor(t, pgoutbox.EventDelivered, 2)
				equal(t, "expired", f.statsOf(topic).Expired, 0)
			})
		}
	}
}

func TestRemovingADetachedMessageWaitsForItsCall(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ result, want error }{
		"it succeeds": {nil, pgoutbox.ErrMessageNotFound},
		"it fails":    {errBoom, nil},
	} {
		t.Run(name, func(t *testing.T) {
			long.Cases(t, "it fails")
			eachRemoval(t, func(t *testing.T, f *fixture, remove func(topic string, id int64) error) {
				e, call := f.start(pgoutbox.WithRetry(retryLater)).detachOne(oneKey("slow", "next"))
				removed := async(func() error { return remove(topic, call.msg.ID) })
				quiet(t, "end of the removal", removed)
				sequence(t, "calls", e.calls.payloads(), "slow")

				call.finish(c.result)
				isError(t, await(t, "the removal", removed), c.want)
				f.waitDrained()
				sequence(t, "calls", e.calls.payloads(), "slow", "next")
			})
		})
	}
}
