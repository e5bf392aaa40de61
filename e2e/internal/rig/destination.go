package rig

import (
	"github.com/pgoutbox/pgoutbox/e2e/internal/history"
	"github.com/pgoutbox/pgoutbox/e2e/internal/wire"
)

// Mood is how the destination treats what it is offered.
type Mood int

const (
	// Healthy accepts all but the poison messages, and those of troubled keys.
	Healthy Mood = iota
	// Down accepts nothing, and says that it is unavailable.
	Down
	// Flaky also refuses one attempt in ten, on topics with retries.
	Flaky
	// TimingOut is Healthy, but its answer is lost, so the whole flush fails.
	TimingOut
)

// One message in poisonEvery is always refused, on topics where it can end as a dead letter.
const poisonEvery = 1009

type destinationState struct {
	mood Mood
	// stall, if set, keeps the next flush waiting for its answer.
	stall *Stall
	// holders has the process with the highest token of each exclusive topic.
	holders map[string]history.Flush
	// calls has the request for each of the history's calls.
	calls []wire.Call
}

// Stall is a flush that the destination has accepted but does not answer yet.
type Stall struct{ release chan struct{} }

// StallNextFlush keeps the next flush waiting until Release.
func (r *Rig) StallNextFlush() *Stall {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.destination.stall = &Stall{release: make(chan struct{})}
	return r.destination.stall
}

// Release lets the flush have its answer.
func (s *Stall) Release() { close(s.release) }

// SetMood changes how the destination answers.
func (r *Rig) SetMood(mood Mood) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.destination.mood = mood
}

// Holder returns the node whose process has flushed topic with the highest token, or nil.
func (r *Rig) Holder(topic string) *Node {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, node := range r.nodes {
		if node.Process() == r.destination.holders[topic].Process {
			return node
		}
	}
	return nil
}

// Destination serves one consumer process. It is exported for net/rpc.
type Destination struct {
	rig     *Rig
	process string
}

// Flush records and answers a flush.
func (d *Destination) Flush(request wire.Flush, answer *wire.Answer) error {
	var stall *Stall
	d.rig.record(func(h *history.History, now history.Instant) {
		state := &d.rig.destination
		flush := history.Flush{Process: d.process, Topic: request.Topic, Token: request.Token, Offers: request.Offers, Began: now}
		*answer = judge(h, &flush, state.mood)
		answer.Flush = len(h.Flushes)
		h.Flushes = append(h.Flushes, flush)
		if flush.Token > state.holders[flush.Topic].Token {
			state.holders[flush.Topic] = flush
		}
		stall, state.stall = state.stall, nil
	})
	if stall != nil {
		select {
		case <-stall.release:
		case <-d.rig.t.Context().Done():
		}
	}
	d.rig.record(func(h *history.History, now history.Instant) { h.Flushes[answer.Flush].Answered = now })
	return nil
}

// judge stops a key at its first refusal and does not name its later messages:
// bringing those back is the outbox's job. Like most flushers, it tells
// keys apart without looking at their topics.
func judge(h *history.History, flush *history.Flush, mood Mood) wire.Answer {
	if mood == Down {
		flush.Failed = true
		return wire.Answer{Unavailable: true}
	}
	answer := wire.Answer{TimedOut: mood == TimingOut}
	ledger, stopped := false, map[string]bool{}
	for i := range flush.Offers {
		offer := &flush.Offers[i]
		if offer.Number < 0 || offer.Number >= len(h.Messages) {
			continue // for the checker to report
		}
		topic := h.Topics[h.Messages[offer.Number].Topic]
		ledger = topic.Ledger
		key, ordered := topic.OrderKey(h.Messages[offer.Number].Key)
		poison := offer.Number%poisonEvery == poisonEvery-1 && !topic.NearTrouble()
		unlucky := mood == Flaky && (offer.Number+offer.Attempts)%10 == 0
		trouble := troubleNow(h, offer.Number)
		switch {
		case stopped[key]:
		case trouble == history.Snoozed:
			answer.Snoozed = append(answer.Snoozed, i)
			stopped[key] = ordered
		case topic.Retries && (poison || unlucky), refuses(trouble, *offer):
			answer.Refused = append(answer.Refused, i)
			stopped[key] = ordered
		default:
			offer.Accepted = true
		}
	}
	flush.Failed = answer.TimedOut || ledger && len(answer.Refused) > 0
	return answer
}

// Ack records that flushes have committed.
func (d *Destination) Ack(flushes []int, _ *struct{}) error {
	d.rig.record(func(h *history.History, _ history.Instant) {
		for _, flush := range flushes {
			h.Flushes[flush].Acked = true
		}
	})
	return nil
}

// LeaseLost records that the consumer lost an exclusive topic.
func (d *Destination) LeaseLost(topic string, _ *struct{}) error {
	d.rig.record(func(h *history.History, now history.Instant) {
		h.LeaseLosses = append(h.LeaseLosses, history.LeaseLoss{Process: d.process, Topic: topic, At: now})
	})
	return nil
}

// WriteCut records that the consumer's shutdown cancelled a flush of topic before it got here.
func (d *Destination) WriteCut(topic string, _ *struct{}) error {
	d.rig.record(func(h *history.History, now history.Instant) {
		h.CutWrites = append(h.CutWrites, history.CutWrite{Process: d.process, Topic: topic, At: now})
	})
	return nil
}
