package integration

import (
	"cmp"
	"slices"
	"testing"

	"github.com/pgoutbox/pgoutbox"
)

// A mixed batch is sorted by topic. To send it oldest first keeps every key's order.
func TestAKeySkippedAcrossTopicsComesAgainWhateverTheFlushersOrder(t *testing.T) {
	f, e := setup(t, pgoutbox.WithRetry(retryLater)), rejecting(errBoom)
	f.add("tenant.b", oneKey("bad")...)
	f.add("tenant.a", oneKey("a1")...)
	f.subscribePattern(tenants, pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		var failures pgoutbox.Failures
		stopped := map[string]bool{}
		for _, m := range slices.SortedFunc(slices.Values(msgs), func(a, b *pgoutbox.Message) int { return cmp.Compare(a.ID, b.ID) }) {
			if stopped[m.Key] {
				continue
			}
			if err := e.send(ctx, m); err != nil {
				failures.Add(m, err)
				stopped[m.Key] = true
			}
		}
		return failures.Err()
	}))
	f.waitPending(1)
	sequence(t, "deliveries", e.payloads(), "a1")
}
