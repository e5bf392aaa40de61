package integration

import (
	"context"
	"testing"

	"github.com/pgoutbox/pgoutbox"
)

func TestAFailedSecondAcquireKeepsTheFirstHold(t *testing.T) {
	holder := setup(t, pgoutbox.WithLeaseDuration(never))
	other := holder.start()
	noError(t, holder.AcquireTopic(holder.ctx, topic))
	token, _ := holder.token()

	isError(t, holder.AcquireTopic(ended(), topic), context.Canceled)
	quiet(t, "another client's acquisition", other.goAcquire())
	after, held := holder.token()
	equal(t, "whether it still holds the topic", held, true)
	equal(t, "the fencing token", after, token)
}
