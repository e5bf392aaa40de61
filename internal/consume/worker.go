package consume

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/internal/rules"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

// work is a worker's goroutine. It makes a pass for each turn that the scheduler has for it.
func (s *subscription) work(t *turn) {
	defer func() {
		if t != nil { // The flusher has ended the goroutine, as t.Fatal does.
			s.stop(errWorkerExited)
			s.abandon(t)
		}
	}()
	for t != nil {
		if s.lease != nil {
			if s.consumer.Leases.Current(s.owner.Name) == nil {
				s.owner.forgetOutage()
			}
			if err := s.lease.Wait(s.waiting); err != nil {
				s.stop(err) // The first cause stands.
				return
			}
		}
		started := time.Now()
		report := s.makePass(t)
		if s.pattern != nil {
			s.notePattern(report.results...)
		} else if !s.Exclusive {
			s.owner.noteAdmission(report.results[0])
		}
		s.finish(t, &report, time.Since(started))
		if !t.backlog {
			s.consumer.gatherer.wait(s.waiting, report.gap-time.Since(started))
		}
		s.schedule(func(now time.Time) {
			if t = s.nextTurn(now); t == nil {
				s.workers--
			}
		})
	}
}

// abandon ends a turn of a subscription that is ending. Others may share its rate limits.
func (s *subscription) abandon(t *turn) {
	s.schedule(func(now time.Time) {
		for i := range t.members {
			s.spend(&t.members[i], 0, now)
		}
	})
}

// makePass makes the pass of a turn.
func (s *subscription) makePass(t *turn) turnReport {
	order := passOrder{
		PassOptions: s.Pass, owner: s.owner, caller: rules.Subscriber, workers: s.Workers, calls: &s.calls, leavesPlace: t.leavesPlace,
		waiting: s.waiting, stop: s.Stop, policy: s.Policy, saveSettings: func(ctx context.Context) error { return s.saveForTurn(ctx, t) },
		claimed: func(parts []*claim.Claim) bool { return s.claimed(t, parts) },
	}
	if t.takes == readyWork {
		return s.consumer.mixedPass(s.ctx, t.members, order)
	}
	if order.allowance = t.members[0].allowance; t.takes == dueWork {
		order.caller = rules.FreshOnly
	}
	result, gap := s.consumer.pass(s.ctx, t.members[0].topic, order)
	return turnReport{results: []passResult{result}, gap: gap}
}

// claimed is told of each member's claim, before the flush. It reports false if the user has
// stopped the subscription, or a topic with messages in the batch has passed to another flusher.
func (s *subscription) claimed(t *turn, parts []*claim.Claim) (stillOurs bool) {
	stillOurs = !s.stoppedByUser()
	s.schedule(func(now time.Time) {
		// Those that got nothing go back in line first, so that they get the next batch.
		for _, gotSome := range []bool{false, true} {
			for i, part := range parts {
				m := &t.members[i]
				if gotSome != (len(part.Rows) > 0) {
					continue
				}
				stillOurs = stillOurs && (!gotSome || s.pattern == nil || s.owns(m.name))
				if s.spend(m, len(part.Rows), now); part.Found == claim.SomeOfMore && (s.Workers > 1 || !gotSome) {
					m.wish(readyWork, now) // There may be more for another worker.
					s.place(m.feed, now)
				}
			}
		}
	})
	return stillOurs
}

// finish takes in how a turn went, and logs its failures.
func (s *subscription) finish(t *turn, report *turnReport, took time.Duration) {
	waits := make([]time.Duration, len(t.members))
	s.schedule(func(now time.Time) {
		for i := range t.members {
			m, r := &t.members[i], &report.results[i]
			if s.spend(m, 0, now); m.limit != nil {
				m.limit.spend(r.Given-r.Claimed, now) // Splitting a batch sends its messages again.
			}
			if m.passes--; m.probe {
				m.probing = false
			}
			if s.pattern != nil && r.exclusive {
				m.skipUntil = now.Add(exclusiveRest)
				delete(s.saves, m.name) // Its settings were left alone.
			} else {
				waits[i] = m.pace.record(r.Result, s.consumer.policy(m.topic, s.Policy), m.probe, now)
				m.planNext(*r, t.takes, s.consumer.WakeUps.Enabled(), now)
			}
			if s.pattern != nil {
				m.judgeCompany(*r, t.takes)
			}
			if len(t.members) > 1 {
				m.notePosition(i, *r)
			}
			s.places.note(t, m.feed, *r)
			if s.place(m.feed, now); m.dropped {
				r.err = nil
			}
		}
		s.paceLines(t, report, took, now)
		s.offerPlace(now)
	})
	if s.stoppedByUser() || s.waiting.Err() != nil {
		return
	}
	if report.failedWhole != nil {
		s.consumer.Log.Error().Err(report.failedWhole).Str("pattern", s.owner.Name).Int("topics", len(t.members)).
			Msg("pgoutbox: a batch of several topics failed, and they will be tried apart")
		return
	}
	for i, m := range t.members {
		if r := report.results[i]; s.pattern != nil && r.exclusive {
			s.logExclusive(m.name)
		} else {
			s.logFailure(m.name, r, waits[i])
		}
	}
}

// paceLines sets the size and the time of the next pass for troubled topics.
func (s *subscription) paceLines(t *turn, report *turnReport, took time.Duration, now time.Time) {
	ls, flushErr := &s.lines, report.results[0].FlushErr
	_, named := verdict.Failed(flushErr)
	switch {
	case report.failedWhole != nil, t.line == suspectLine && len(t.members) == 1 && flushErr != nil && !named:
		ls.failedWhole(len(t.members))
	case t.line == suspectLine:
		ls.halvings = max(ls.halvings-1, 0)
	}
	if !t.troubled {
		return
	}
	ls.troubledPasses--
	if !slices.ContainsFunc(report.results, func(r passResult) bool { return r.Delivered > 0 }) {
		ls.rest(took, now)
		time.AfterFunc(ls.restUntil.Sub(now), s.resume)
	}
}

// callEnded takes in the result of a detached call, as that of a pass.
func (s *subscription) callEnded(of *delivery.Topic, r delivery.Result) {
	result, wait, t := passResult{Result: r}, time.Duration(0), s.owner
	s.schedule(func(now time.Time) {
		f := s.feedOf(of.Name)
		if f == nil {
			return
		}
		if f.topic != nil {
			t = f.topic
		}
		wait = f.pace.record(r, cmp.Or(s.consumer.TopicPolicies[of.Name], s.Policy, s.consumer.Policy), false, now)
		s.ask(f.name, dueWork, now, now) // Its place is free, and its key may be.
	})
	s.owner.noteDatabase(s.ctx, r.SettleErr)
	if result.err = passErr(of.Name, r); of == &t.Topic { // Otherwise the pattern has forgotten the topic.
		s.consumer.publishOutages(s.ctx, t)
	}
	if s.pattern != nil && r.Delivered > 0 {
		s.notePattern(result)
	}
	s.logFailure(of.Name, result, wait)
	s.consumer.announce(s.ctx, of.Name) // This subscription may be ending, so tell the others too.
}

// logFailure leaves out a flusher's error that causes no backoff. That is logged
// with its message, when it is charged.
func (s *subscription) logFailure(name string, r passResult, wait time.Duration) {
	if r.err != nil && (wait > 0 || r.FlushErr == nil) {
		s.consumer.Log.Error().Err(r.err).Str("topic", name).Int("claimed", r.Claimed).Dur("backoff", wait).Msg("pgoutbox: a pass failed")
	}
}
