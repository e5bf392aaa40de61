package integration

import (
	"fmt"
	"testing"

	"github.com/pgoutbox/pgoutbox"
)

// In each of these, one tenant has a backlog of something that another tenant must not wait out.

func TestTheFirstTopicOfAMixedBatchDoesNotTakeEveryPlaceThatComesFree(t *testing.T) {
	const slow = 20
	f := setup(t)
	e := f.slowEndpoint(1)
	f.add("tenant.a", ownKeys(numbered("slow a", slow)...)...)
	f.add("tenant.b", ownKeys("slow b")...)
	f.subscribePattern(tenants, pgoutbox.EachMessage(e.send, pgoutbox.WithDetachAfter(tick)))
	first := 0
	for call := e.next(); call.msg.Topic == "tenant.a"; call = e.next() {
		first++
		atMost(t, "calls of the backlog that went first", first, 2)
		f.waitStored(call)
		call.finish(nil)
	}
}

func TestAKeyThatKeepsFailingInOneTopicDoesNotHoldBackItsNamesake(t *testing.T) {
	const bad = 50
	f, e := setup(t, pgoutbox.WithRetry(retryLater)), rejecting(pgoutbox.Permanent(errBoom))
	f.add("tenant.a", oneKey(numbered("bad", bad)...)...)
	f.add("tenant.b", oneKey("healthy")...)
	f.subscribePattern(tenants, e.skippingKeys())
	atMost(t, "calls of the backlog that went first", len(e.callsBefore(t, "healthy")), 3)
}

// Whose turn it is, is tested in package consume. This shows that keeping a place stalls neither side.
func TestRetriesAndAnotherTopicsSlowKeyShareOnePlace(t *testing.T) {
	const retries, slow = 8, 20
	f := setup(t, pgoutbox.WithRetry(retryLater))
	e := f.slowEndpoint(1)
	for n := range retries {
		name := fmt.Sprint("tenant.", n)
		f.add(name, ownKeys("slow retry")...)
		f.failOnce(name, errBoom, "slow retry")
	}
	f.add(sharedTenant, oneKey(numbered("slow a", slow)...)...)
	// Each worker brings one place. Of the two, retries and slow keys get one.
	f.start(pgoutbox.WithRetry(retryEveryTick)).subscribePattern(tenants,
		pgoutbox.EachMessage(e.send, pgoutbox.WithDetachAfter(tick)), pgoutbox.WithConcurrency(2))
	retried := 0
	for n := range retries + slow {
		call := e.next()
		if f.waitStored(call); n == 0 {
			f.makeRetriesDue()
		}
		if call.msg.Attempts > 0 {
			retried++
		}
		call.finish(nil)
	}
	f.waitDrained()
	equal(t, "retries", retried, retries)
}

func TestPollsFindADelayedMessageBehindAnOverdueRetry(t *testing.T) {
	for name, keying := range unrelated {
		t.Run(name, func(t *testing.T) {
			f, e, hanging := failingTenants(t)
			f.subscribePattern(tenants, e.oneByOne(), pgoutbox.WithConcurrency(2))
			f.failEach(keying)
			f.makeRetriesDue()
			other := f.awaitOneRetry(hanging)
			f.add(other, pgoutbox.MessageOpts{Payload: []byte("delayed"), Delay: tick})
			e.waitFor(t, "delayed")
		})
	}
}
