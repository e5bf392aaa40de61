package outboxotel

import (
	"time"

	"github.com/pgoutbox/pgoutbox"
)

// depthStates names the elements of summary.depths.
var depthStates = [...]string{"ready", "delayed", "retrying", "held_back", "dead"}

// summary holds the values of the gauges for one topic, or for a group of them.
type summary struct {
	// These are sums.
	depths                                [len(depthStates)]int64
	expired, stuckKeys, snoozed, detached int64
	// These are the greatest of any topic. One client consumes many topics, so a sum would count it again and again.
	oldestReady, oldestStuck    time.Duration
	consumers, failingConsumers int
	// These say that it is so for some topic.
	capped, paused, exclusive, unheld bool

	findings map[findingKind]findingSummary
}

type findingKind struct {
	state    pgoutbox.TopicState
	severity pgoutbox.Severity
}

type findingSummary struct {
	topics int
	// dated says that one of the findings has a beginning, and so that longest means something.
	dated   bool
	longest time.Duration
}

// summarize returns a summary for each value of the label "topic".
func summarize(topics []pgoutbox.TopicStats, g groups) map[string]*summary {
	byLabel := map[string]*summary{}
	for _, t := range topics {
		label, _ := g.of(t.Topic)
		if byLabel[label] == nil {
			byLabel[label] = &summary{findings: map[findingKind]findingSummary{}}
		}
		byLabel[label].add(t)
	}
	return byLabel
}

func (s *summary) add(t pgoutbox.TopicStats) {
	for i, count := range [len(depthStates)]pgoutbox.Count{t.Ready, t.Delayed, t.Retrying, t.HeldBack, t.Dead} {
		s.depths[i] += count.N
		s.capped = s.capped || count.Capped
	}
	s.expired += t.Expired
	s.stuckKeys += t.Stuck.N
	s.snoozed += t.Snoozed.N
	s.detached += t.Detached
	s.paused = s.paused || t.Paused
	s.exclusive = s.exclusive || t.Exclusive
	s.unheld = s.unheld || t.Exclusive && t.Holder == nil

	s.oldestReady = max(s.oldestReady, t.OldestReadyAge)
	for _, key := range t.StuckKeys {
		if !key.Snoozed && !key.Since.IsZero() {
			s.oldestStuck = max(s.oldestStuck, t.At.Sub(key.Since))
		}
	}
	failing := 0
	for _, c := range t.Consumers {
		if !c.FailingSince.IsZero() {
			failing++
		}
	}
	s.consumers, s.failingConsumers = max(s.consumers, len(t.Consumers)), max(s.failingConsumers, failing)

	for _, f := range t.Findings {
		kind := findingKind{f.State, f.Severity}
		found := s.findings[kind]
		found.topics++
		if !f.Since.IsZero() {
			found.dated, found.longest = true, max(found.longest, t.At.Sub(f.Since))
		}
		s.findings[kind] = found
	}
}
