package integration

import (
	"testing"

	"github.com/pgoutbox/pgoutbox"
)

func TestTheWaitThatOneTenantAsksForIsNotServedByTheRestOfItsBatch(t *testing.T) {
	for name, cause := range map[string]error{"RetryAfter": pgoutbox.RetryAfter(errBoom, never), "Snooze": pgoutbox.Snooze(errBoom, never)} {
		t.Run(name, func(t *testing.T) {
			f, e := setup(t, pgoutbox.WithRetry(pgoutbox.RetryPolicy{BaseDelay: tick, MaxDelay: tick})), rejecting(cause)
			f.add("tenant.a", plain("bad")...)
			f.add("tenant.b", plain("healthy")...)
			f.subscribePattern(tenants, e.allOrNothing())
			e.waitFor(t, "healthy")
		})
	}
}
