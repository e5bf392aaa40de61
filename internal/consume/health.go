package consume

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/support/diagnosis"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

// Trouble is why this client is not delivering a topic.
type Trouble struct {
	Err     error
	Finding diagnosis.Finding
}

// Health returns what has gone wrong threshold times in a row: the trouble of each
// topic that has any, and an error of the database, if there is one.
func (c *Consumer) Health(threshold int) (troubles map[string]Trouble, database error) {
	database, troubles = cmp.Or(c.poller.health.Err(threshold), c.scheduler.discoveryErr(threshold)), map[string]Trouble{}
	for _, t := range c.allTopics() {
		if flusher := t.flusher.Load(); flusher != nil && *flusher == nil {
			continue // Its flusher has been removed, so its last errors would never clear.
		}
		if err := t.database.Err(threshold); err != nil {
			database = fmt.Errorf("topic %q: %w", t.Name, err)
		}
		if trouble := t.trouble(threshold); trouble.Err != nil {
			troubles[t.Name] = trouble
		}
	}
	return troubles, database
}

func (t *topic) trouble(threshold int) Trouble {
	if since := t.shutOutSince.Load(); since != nil {
		return Trouble{errs.ErrLeaseRequired, diagnosis.OfMissingHolder(*since)}
	}
	outage, err := t.Outage.Outage(threshold, time.Now())
	started, longErr := t.LongFlush()
	switch {
	case err != nil:
		if outage.Cause = err.Error(); outage.NoPolicy {
			err = fmt.Errorf("the topic has no retry policy, so one bad message blocks it (see WithRetry): %w", err)
		}
		return Trouble{cmp.Or(longErr, err), diagnosis.OfOutage(outage)}
	case longErr != nil:
		return Trouble{longErr, diagnosis.OfLongFlush(started)}
	default:
		return Trouble{}
	}
}

// noteAdmission follows a pass of a shared subscription. If the topic is exclusive and another
// client holds it, that one delivers. If none does, as when it was left exclusive by an earlier
// version of the service, nobody ever will.
func (t *topic) noteAdmission(r passResult) {
	if r.exclusive && errors.Is(r.err, errs.ErrLeaseRequired) {
		now := time.Now()
		t.shutOutSince.CompareAndSwap(nil, &now)
	} else {
		t.shutOutSince.Store(nil)
	}
}
