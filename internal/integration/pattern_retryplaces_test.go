package integration

import (
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestARetryGetsItsTurnAmongNewKeysThatAreAllSlow(t *testing.T) {
	const slow = 60
	for name, c := range map[string]struct{ kind, retryIn string }{
		"plain":                  {"plain", sharedTenant},
		"pattern":                {"pattern", sharedTenant},
		"pattern, another topic": {"pattern", "tenant.b"},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t, pgoutbox.WithRetry(retryLater))
			e := f.slowEndpoint(4)
			f.add(c.retryIn, oneKey("slow retry")...)
			f.failOnce(c.retryIn, errBoom, "slow retry")
			f.add(sharedTenant, ownKeys(numbered("slow", slow)...)...)
			subscriptionKinds[c.kind](f.start(pgoutbox.WithRetry(retryEveryTick)),
				pgoutbox.EachMessage(e.send, pgoutbox.WithEachConcurrency(4), pgoutbox.WithDetachAfter(tick)))

			// One call ends at a time, so the others keep the retries' share of the places.
			var running []*slowCall
			first := 0
			for call := e.next(); call.msg.Attempts == 0; call = e.next() {
				pgtest.Eventually(t, "the call to be detached", func() bool {
					return scalar[bool](f, "SELECT EXISTS (SELECT FROM {schema}.calls WHERE id = $1)", call.msg.ID)
				})
				if first++; first == 4 {
					f.exec("UPDATE {schema}.holds SET due_at = clock_timestamp() WHERE key = 'k'")
				}
				if running = append(running, call); len(running) == 4 {
					running[0].finish(nil)
					running = running[1:]
				}
				if first > slow/2 {
					t.Fatalf("%d new keys went before the retry", first)
				}
			}
		})
	}
}
