package consume

import (
	"context"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/support/diagnosis"
)

const (
	// recordLimit bounds the statements that tell operators of an outage, since a worker waits for them.
	recordLimit = 2 * time.Second
	// wholeFailures is how many mixed batches in a row must fail for their pattern to be failing.
	wholeFailures = 2
)

// noteEmpty follows a claim of the topic that took nothing.
func (t *topic) noteEmpty(batch *claim.Claim) {
	if batch.Found == claim.NothingReady && !batch.AnyDue {
		t.Outage.FoundNothing(batch.Backlog == rules.NoneWaiting, batch.OutageRecord())
	}
}

// forgetOutage is for a topic whose lease this client lacks. It makes no more flushes, so its last error would never clear.
func (t *topic) forgetOutage() {
	t.Outage.Forget()
	t.presence.noteDestination("")
}

// publishOutages follows a pass. It tells operators which of its topics have begun or ceased
// to fail: in the session's record of each, and in the database's, which outlasts this client.
// Mostly nothing has changed, and it sends nothing. Delivery does not depend on it.
func (c *Consumer) publishOutages(ctx context.Context, topics ...*topic) {
	now := time.Now()
	params := dbsqlc.SaveOutagesParams{LongestGap: diagnosis.RefusalsCountFor}
	var saving []*topic
	for _, t := range topics {
		c.showOutage(t, 1, now)
		if outage, err := t.Outage.ToSave(now); err != nil {
			saving = append(saving, t)
			params.Topics = append(params.Topics, t.Name)
			params.GraceLocks = append(params.GraceLocks, claim.LocksOf(c.DB.Schema, t.Name).Grace)
			params.Ages = append(params.Ages, now.Sub(outage.Since))
			params.LastErrors = append(params.LastErrors, c.DB.Storable(err.Error()))
			params.Refusing = append(params.Refusing, outage.Refusing)
			params.NoPolicy = append(params.NoPolicy, outage.NoPolicy)
			params.Inherited = append(params.Inherited, outage.Inherited)
		}
	}
	if saving != nil {
		var written []string
		c.record(ctx, params.Topics, func(ctx context.Context) (err error) {
			written, err = c.DB.SaveOutages(ctx, params)
			return err
		})
		for _, t := range saving {
			t.Outage.Saved(slices.Contains(written, t.Name), time.Now())
		}
	}

	var over []string
	for _, t := range topics {
		if t.Outage.ToRemove() {
			over = append(over, t.Name)
		}
	}
	if over != nil {
		c.record(ctx, over, func(ctx context.Context) error { return c.DB.EndOutages(ctx, over) })
	}
}

// showOutage puts the error of the topic's outage in the session's record, if it has one with so many failures.
func (c *Consumer) showOutage(t *topic, failures int, now time.Time) {
	text := ""
	if _, err := t.Outage.Outage(failures, now); err != nil {
		text = c.DB.Storable(err.Error())
	}
	t.presence.noteDestination(text)
}

// record runs one of those statements, even if the pass's caller has given up.
func (c *Consumer) record(ctx context.Context, topics []string, write func(context.Context) error) {
	ctx, cancel := dbwrap.Uninterrupted(ctx, recordLimit)
	defer cancel()
	if err := write(ctx); err != nil {
		c.Log.Warn().Err(err).Str("topic", topics[0]).Int("topics", len(topics)).Msg("pgoutbox: could not record whether the destination is failing")
	}
}

// notePattern follows each pass of a pattern. The pattern as a whole is not failing if a pass has got
// something through, or if the messages that were failing have gone.
func (s *subscription) notePattern(results ...passResult) {
	switch {
	case slices.ContainsFunc(results, func(r passResult) bool { return r.Delivered > 0 }):
		s.owner.Outage.Delivered()
	case !slices.ContainsFunc(results, func(r passResult) bool { return r.err != nil || r.found != claim.NothingReady }):
		s.owner.Outage.FoundNothing(true, diagnosis.Record{})
	}
	s.consumer.showOutage(s.owner, wholeFailures, time.Now())
}

// noteFailedWhole follows a mixed batch whose flush failed, and did not say for which topic.
//
// That may be any one topic's fault, and the pattern goes on to try them apart. But if the
// destination is down, it would take very long to try thousands of topics one by one. So
// the pattern has an outage of its own, from the second such batch with no delivery between.
func noteFailedWhole(owner *topic, topics []*topic, parts []*claim.Claim, results []delivery.Result, err error) {
	var flushed []int
	for i, r := range results {
		if r.Claimed > 0 && r.SettleErr == nil {
			flushed = append(flushed, i)
		}
	}
	if len(flushed) < 2 {
		return
	}
	now, failure := time.Now(), diagnosis.Failure{Whole: true, Err: err}
	owner.Outage.Failed(failure, diagnosis.Record{}, now)
	if _, failing := owner.Outage.Outage(wholeFailures, now); failing != nil {
		for _, i := range flushed {
			topics[i].Outage.Failed(failure, parts[i].OutageRecord(), now)
		}
	}
}
