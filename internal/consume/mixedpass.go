package consume

import (
	"context"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

// turnReport is how the pass of a turn went.
type turnReport struct {
	// results has one for each member.
	results []passResult
	// failedWhole is the error of a mixed pass that no one topic answers for.
	failedWhole error
	// gap is for [gatherer].
	gap time.Duration
}

// mixedPass is [Consumer.pass] for the ready messages of several topics of a pattern.
func (c *Consumer) mixedPass(ctx context.Context, members []member, order passOrder) turnReport {
	report, owner := turnReport{results: make([]passResult, len(members))}, order.owner
	databaseFailed := func(err error) turnReport {
		report.failedWhole = err
		for i := range report.results {
			report.results[i] = passResult{Result: delivery.Result{Ending: delivery.Unsettled, Doubt: delivery.OneOfSeveral}, err: err}
		}
		return report
	}
	scope, err := c.enterPass(ctx, order, false)
	if err != nil {
		return databaseFailed(err)
	}
	defer scope.end()

	job, shares, topics := c.job(ctx, owner, order), make([]claim.Share, len(members)), make([]*topic, len(members))
	for i, m := range members {
		topics[i] = m.topic
		plan := m.topic.Plan(rules.FreshOnly, nil)
		order.allowance = m.allowance
		job.Parts = append(job.Parts, delivery.Job{Topic: &m.topic.Topic, Policy: c.policy(m.topic, order.policy), Plan: plan})
		shares[i] = claim.Share{Topic: m.topic.Claims, Request: c.request(m.topic, order, plan, scope)}
	}
	order.allowance = 0
	request := c.request(owner, order, rules.Plan{Rows: int(order.BatchSize)}, scope)
	job.Batch, report.gap, err = c.gatherer.time(func() (*claim.Claim, error) {
		limited, cancel := context.WithTimeout(scope, claimLimit)
		defer cancel()
		return owner.Claims.OpenMixed(limited, request, shares)
	})
	if err != nil {
		owner.noteDatabase(scope, err)
		return databaseFailed(errs.Topic(owner.Name, "claim", err))
	}
	batch := job.Batch
	defer c.publishOutages(ctx, topics...) // Once the claim has given back its connection.
	defer batch.Close(ctx)
	for i, part := range batch.Parts {
		topics[i].noteEmpty(part)
		job.Parts[i].Batch = part
		report.results[i] = passResult{Result: nothingToDeliver, found: part.Found, nextDue: part.NextDue, anyDue: part.AnyDue, exclusive: part.Exclusive}
	}

	if !order.claimed(batch.Parts) { // The batch is put back, and the other topics go again.
		for i := range report.results {
			report.results[i].found = claim.SomeOfMore
		}
		return report
	}
	if len(batch.Rows) == 0 {
		err := batch.CommitParts(ctx, make([][]claim.Placement, len(members))) // It may have parked messages.
		if owner.noteDatabase(ctx, err); err != nil {
			return databaseFailed(errs.Topic(owner.Name, "claim", err))
		}
		return report
	}

	job.Flusher = owner.currentFlusher()
	results, err := c.Deliverer.DeliverMixed(ctx, scope, job)
	report.failedWhole = errs.Topic(owner.Name, "flush", err)
	if err != nil && ctx.Err() == nil {
		noteFailedWhole(owner, topics, batch.Parts, results, err)
	}
	var retried []string
	var settleErr error
	for i, r := range results {
		if report.results[i].Result = r; r.SettleErr != nil {
			settleErr = r.SettleErr
		} else if r.Claimed > 0 {
			report.results[i].err = passErr(members[i].name, r)
		}
		if r.Retried > 0 {
			retried = append(retried, members[i].name)
		}
	}
	owner.noteDatabase(ctx, settleErr)
	c.announce(ctx, retried...)
	return report
}
