package delivery

import (
	"context"
	"fmt"
	"slices"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// A mixed batch has new messages of several topics. It gets one flush, and one commit.
// In between it is taken apart: each topic's part is a [Delivery] of its own, which is told
// what the flush said of its messages, and judges them by its topic's rules.
//
// A mixed batch is never split and flushed again, since all its topics would wait for
// that. If the flush does not say whose messages failed, the whole batch is put back, and
// nobody is charged. The subscription then tries those topics apart from the others.

// Doubt says why a topic should be kept from its usual company after a mixed batch.
type Doubt uint8

const (
	// NoDoubt may go on sharing batches.
	NoDoubt Doubt = iota
	// OneOfSeveral was in a batch that failed as a whole. Any of its topics may be the cause.
	OneOfSeveral
	// TryAlone needs batches of its own. Either its failure cost the other topics too much,
	// or its messages were skipped for another topic's failure, and might be every time.
	TryAlone
)

// DeliverMixed flushes and settles a job that has Parts, and closes its claim. It
// returns a result for each part, and the error of a batch that failed as a whole.
func (dr *Deliverer) DeliverMixed(ctx, flushCtx context.Context, job Job) ([]Result, error) {
	whole := dr.newDelivery(job)
	whole.sent = make([]*sqlc.Message, len(job.Batch.Rows))
	all := make(rules.Piece, len(whole.sent))
	for i := range all {
		all[i] = i
	}
	out := whole.flush(flushCtx, all)

	parts := whole.split(out)
	judged := whole.txErr == nil && (out.Err == nil || out.Named != nil && !out.Undone)
	if judged {
		for _, part := range parts {
			part.judge()
			whole.verdicts.Fates = append(whole.verdicts.Fates, part.verdicts.Fates...)
		}
	}
	whole.recall(ctx, func(i int) bool { return whole.fate(i).State == rules.Detached || whole.txErr != nil })
	whole.startLeases()
	committed := judged && whole.storeParts(ctx, parts)
	job.Batch.Close(ctx)
	defer whole.handOver(ctx, committed)

	// Some topic must answer for a failure that moved nothing. Otherwise the next batch would be the same.
	blamed := slices.ContainsFunc(parts, func(p *part) bool { return p.lastErr != nil })
	failedWhole := whole.txErr != nil || !committed && !blamed && whole.lastErr != nil
	results := make([]Result, len(parts))
	for n, part := range parts {
		switch {
		case len(part.Batch.Rows) == 0:
			part.Topic.Record(part.Plan, part.Batch.Backlog, nil)
			results[n].Ending = Working
		case judged && !failedWhole:
			if results[n] = part.conclude(ctx, committed && part.changed); part.skippedForOthers() {
				results[n].Doubt = TryAlone
			}
		default:
			results[n] = whole.doubt(part, out, failedWhole)
		}
	}
	switch {
	case whole.txErr != nil:
		return results, whole.txErr
	case failedWhole:
		return results, whole.lastErr
	default:
		return results, nil
	}
}

// part is one topic's share of a mixed batch.
type part struct {
	*Delivery
	// first is the position of its first message in the whole batch.
	first int
	// outcome is what the flush said of it, by its own positions.
	outcome rules.Outcome
	// changed says that a commit does more than put its messages back.
	changed bool
}

// split takes the batch apart, with the outcome of its flush.
func (d *Delivery) split(out rules.Outcome) []*part {
	parts, first := make([]*part, len(d.Parts)), 0
	for n, job := range d.Parts {
		p := &part{Delivery: d.deliverer.newDelivery(job), first: first}
		parts[n], first = p, first+len(job.Batch.Rows)
		if d.given > 0 {
			p.given = len(job.Batch.Rows)
		}
		if out.Named != nil {
			p.hear(out)
		}
		p.verdicts.Flush = func(rules.Piece) rules.Outcome {
			copy(p.sent, d.sent[p.first:])
			return p.outcome
		}
	}
	return parts
}

// hear picks out what concerns the part from an outcome that names messages.
func (p *part) hear(out rules.Outcome) {
	named, unsent := map[int]error{}, map[int]bool{}
	for i := range p.Batch.Rows {
		if out.Unsent[p.first+i] {
			unsent[i] = true
		}
		cause, ok := out.Named[p.first+i]
		if !ok {
			continue
		}
		named[i] = cause
		if v := verdict.Of(cause); p.lastErr == nil && !v.Untried && v.Call == 0 {
			p.lastErr = fmt.Errorf("message %d: %w", p.Batch.Rows[i].ID, cause)
		}
	}
	if len(named)+len(unsent) > 0 {
		p.outcome = rules.Outcome{Err: out.Err, Named: named, Unsent: unsent, Took: out.Took}
	}
	if p.lastErr != nil { // A timeout says nothing of the topics that it did not fail.
		p.outcome.End = out.End
	}
}

// skippedForOthers reports whether a message comes again though nothing of its key failed in this topic.
func (p *part) skippedForOthers() bool {
	if len(p.outcome.Unsent) == 0 {
		return false
	}
	failed := map[string]bool{}
	for i := range p.outcome.Named {
		failed[p.Batch.Rows[i].Key] = true
	}
	for i := range p.outcome.Unsent {
		if !failed[p.Batch.Rows[i].Key] {
			return true
		}
	}
	return false
}

// judge gives the part's messages their fates. They are all new, and fit in one flush,
// so the rules ask for the outcome once.
func (p *part) judge() {
	if len(p.Batch.Rows) > 0 {
		p.Topic.flushedInMix(p.outcome.End == rules.TimedOut)
		p.runUpTo(len(p.Batch.Rows))
	}
}

// storeParts commits the fates of all parts. It reports false if the batch is back as it was.
func (d *Delivery) storeParts(ctx context.Context, parts []*part) bool {
	placements, changed := make([][]claim.Placement, len(parts)), false
	for n, p := range parts {
		for i := 0; i < len(p.Batch.Rows) && len(d.detached) > 0; i++ {
			if running := d.detached[p.first+i]; running != nil {
				p.detached[i] = running
			}
		}
		moved, unmoved, onlyFailures := p.decide(ctx)
		if d.loseTx(p.txErr); d.txErr != nil {
			return false
		}
		placements[n], p.changed = append(moved, unmoved...), !onlyFailures || len(moved) > 0
		changed = changed || p.changed
	}
	if changed {
		d.loseTx(d.Batch.CommitParts(ctx, placements))
	}
	return changed && d.txErr == nil
}

// doubt is the result of a part that was put back with its whole batch.
func (d *Delivery) doubt(p *part, out rules.Outcome, failedWhole bool) Result {
	p.Topic.Record(p.Plan, p.Batch.Backlog, nil)
	result := p.putBack()
	result.Ending, result.FlushErr = Working, nil
	switch {
	case p.lastErr != nil && d.txErr == nil:
		result.Doubt = TryAlone // Its failure has undone what the flusher wrote for the others.
	case !failedWhole:
	case out.End == rules.TimedOut || d.tx == txLostInFlush:
		result.Doubt = TryAlone // To find the cause by halves would take a timeout for each.
		p.Topic.flushedInMix(out.End == rules.TimedOut)
	default:
		result.Doubt = OneOfSeveral
	}
	if v := verdict.Of(out.Err); d.txErr != nil {
		result.Ending, result.SettleErr = Unsettled, d.txErr
	} else if out.Named == nil && (v.Unavailable || v.After > 0 && !v.Permanent) {
		// The wait that was asked for may be one tenant's. It counts once that topic is alone.
		result.Ending = DestinationFailed
	}
	return result
}

// skippedAcrossTopics lists the messages whose key has failed in another topic. A flusher may have
// skipped them, since it need not know that each topic has keys of its own. That goes for those that
// come first in the batch too: a flusher may take the topics in any order.
func (d *Delivery) skippedAcrossTopics(failed map[int64]error) map[int]bool {
	failedIn := map[string][]string{} // the topics, by key
	for i := range d.Batch.Rows {
		row := &d.Batch.Rows[i]
		if _, named := failed[row.ID]; named && row.Key != "" && !slices.Contains(failedIn[row.Key], row.Topic) {
			failedIn[row.Key] = append(failedIn[row.Key], row.Topic)
		}
	}
	skipped := map[int]bool{}
	for i := range d.Batch.Rows {
		row := &d.Batch.Rows[i]
		if topics := failedIn[row.Key]; len(topics) > 1 || len(topics) == 1 && topics[0] != row.Topic {
			skipped[i] = true
		}
	}
	return skipped
}

// jobOf returns the job of the topic that one of the batch's rows is in.
func (d *Delivery) jobOf(row *claim.Row) Job {
	for _, job := range d.Parts {
		if job.Topic.Name == row.Topic {
			return job
		}
	}
	return d.Job
}
