package rules

import (
	"cmp"
	"slices"
	"time"
)

// world is a topic with one subscriber, and no database. It stands in for packages
// claim and consume: it takes what a plan allows, stores the fates, and sleeps.
type world struct {
	policy    *Policy
	batchSize int
	exclusive bool
	// flush is the flusher. It moves the clock on by what its calls take.
	flush func([]*stored) Outcome
	// settled is told each pass's messages and their fates, and slept each wait.
	settled func([]*stored, []Fate)
	slept   func()

	now   time.Time
	topic Topic
	// future are not yet added, and ready have never been tried. Both are oldest first.
	future, ready []*stored
	// retries are by due time. Each holds back its key, whose messages are parked.
	retries []*stored
	parked  map[string][]*stored
	// released lists the keys that have parked messages and no retry.
	released     []string
	graceUsed    bool
	backoffSteps int
}

// stored is a message, and its row.
type stored struct {
	Message
	addedAt, failedAt, dueAt time.Time
}

func (w *world) ordered(m *stored) bool { return InOrder(m.Key, w.exclusive) }

func (w *world) isEmpty() bool { return len(w.future)+len(w.ready)+len(w.retries)+len(w.released) == 0 }

// runUntil makes passes until the time, or until nothing is left.
func (w *world) runUntil(end time.Time) {
	for w.now.Before(end) && !w.isEmpty() {
		for len(w.future) > 0 && !w.future[0].addedAt.After(w.now) {
			w.ready, w.future = append(w.ready, w.future[0]), w.future[1:]
		}
		plan := w.topic.Plan(Subscriber, w.now)
		msgs, backlog := w.claim(plan)
		if len(msgs) > 0 {
			w.pass(plan, backlog, msgs)
			continue
		}
		w.topic.Record(plan, backlog, nil, w.now)

		wake := end
		if len(w.future) > 0 {
			wake = w.future[0].addedAt
		}
		if len(w.retries) > 0 {
			wake = slices.MinFunc([]time.Time{wake, slices.MaxFunc([]time.Time{w.retries[0].dueAt, plan.RetriesAt}, time.Time.Compare)}, time.Time.Compare)
		}
		w.sleep(wake.Sub(w.now))
	}
}

func (w *world) sleep(d time.Duration) {
	w.now = w.now.Add(max(d, time.Millisecond))
	w.slept()
}

func (w *world) claim(plan Plan) (msgs []*stored, backlog Backlog) {
	size := min(w.batchSize, plan.Rows)
	if len(w.retries) == 0 {
		return w.takeFresh(size, plan.Parked), NoneWaiting
	}
	if plan.Retries == 0 || w.retries[0].dueAt.After(w.now) {
		return w.takeFresh(size, plan.Parked), Unseen
	}
	share := min(plan.Retries, (size+1)/2)
	if plan.Turn == RetriesAlone {
		return w.takeRetries(share, plan.NewestFirst), Served
	}
	if plan.Turn == RetriesFirst {
		fresh := w.takeFresh(size-min(share, w.due()), plan.Parked)
		return append(fresh, w.takeRetries(share, plan.NewestFirst)...), Served
	}
	msgs, backlog = w.takeFresh(size, plan.Parked), Served
	if plan.Turn == RetriesIfIdle && len(msgs) > 0 {
		return msgs, CrowdedOut
	}
	if size-len(msgs) < share {
		backlog = CrowdedOut
	}
	return append(msgs, w.takeRetries(min(plan.Retries, size-len(msgs)), plan.NewestFirst)...), backlog
}

// due counts the retries that are.
func (w *world) due() int {
	n, _ := slices.BinarySearchFunc(w.retries, w.now.Add(1), func(m *stored, at time.Time) int { return m.dueAt.Compare(at) })
	return n
}

func (w *world) takeRetries(most int, newest bool) []*stored {
	from, to := 0, w.due()
	if newest {
		from = max(to-most, 0)
	}
	to = min(to, from+most)
	msgs := slices.Clone(w.retries[from:to])
	w.retries = slices.Delete(w.retries, from, to)
	for _, m := range msgs {
		m.Group, m.Parked = Retries, w.ordered(m)
	}
	return msgs
}

func (w *world) takeFresh(most, mostParked int) []*stored {
	msgs := w.takeParked(w.released, min(most, mostParked), Fresh)
	w.released = slices.DeleteFunc(w.released, func(key string) bool { return !w.held(key) })
	for ; len(w.ready) > 0 && len(msgs) < most; w.ready = w.ready[1:] {
		if m := w.ready[0]; w.ordered(m) && w.held(m.Key) {
			w.parked[m.Key] = append(w.parked[m.Key], m)
		} else {
			m.Group, m.Parked = Fresh, false
			msgs = append(msgs, m)
		}
	}
	return msgs
}

func (w *world) held(key string) bool {
	_, held := w.parked[key]
	return held
}

func (w *world) takeParked(keys []string, most int, group Group) (msgs []*stored) {
	for _, key := range keys {
		n := min(len(w.parked[key]), most-len(msgs))
		for _, m := range w.parked[key][:n] {
			m.Group, m.Parked = group, true
			msgs = append(msgs, m)
		}
		if w.parked[key] = w.parked[key][n:]; len(w.parked[key]) == 0 {
			delete(w.parked, key)
		}
	}
	return msgs
}

func (w *world) pass(plan Plan, backlog Backlog, msgs []*stored) {
	b := &Batch{Policy: w.policy, Plan: plan, Exclusive: w.exclusive, MaxBytes: maxBytes}
	b.Flush = func(p Piece) Outcome {
		piece := make([]*stored, len(p))
		for n, i := range p {
			piece[n] = msgs[i]
		}
		out := w.flush(piece) // It names messages by their place in the piece.
		if out.Named != nil {
			named := map[int]error{}
			for n, cause := range out.Named {
				named[p[n]] = cause
			}
			out.Named = named
		}
		return out
	}
	b.Run(w.describe(msgs))
	followers := w.takeParked(b.Recovered(), min(w.batchSize-len(msgs), plan.Parked), Followers)
	msgs = append(msgs, followers...)
	b.Run(w.describe(followers))

	usedHere := false
	b.Decide(func(renewed bool) bool {
		usedHere = renewed || !w.graceUsed
		return usedHere
	})
	w.graceUsed = usedHere || w.graceUsed && b.Delivered() == 0
	w.topic.Record(plan, backlog, b, w.now)
	w.settled(msgs, b.Fates)
	w.store(msgs, b.Fates)

	if b.Delivered() > 0 {
		w.backoffSteps = 0
	}
	if b.BackOff {
		w.backoffSteps++
		w.sleep(max(w.policy.StepDelay(w.backoffSteps, w.now), b.LeastWait))
	}
}

func (w *world) describe(msgs []*stored) []Message {
	described := make([]Message, len(msgs))
	for i, m := range msgs {
		if described[i] = m.Message; !m.failedAt.IsZero() {
			described[i].FailingFor = w.now.Sub(m.failedAt)
		}
	}
	return described
}

// store puts back what is not gone. It holds a key wherever the real tables would.
func (w *world) store(msgs []*stored, fates []Fate) {
	var ready []*stored
	behind, retrying := map[string][]*stored{}, map[string]bool{}
	var keys []string
	for i, m := range msgs {
		fate := fates[i]
		if fate.Charged {
			m.Attempts++
		}
		if fate.State == Waits && m.failedAt.IsZero() {
			m.failedAt = w.now
		}
		if w.ordered(m) && !slices.Contains(keys, m.Key) && (m.Parked || fate.State == Waits) {
			keys = append(keys, m.Key)
		}
		_, follows := behind[m.Key]
		switch {
		case fate.State == Delivered || fate.State == Dead:
		case w.ordered(m) && (retrying[m.Key] || follows):
			behind[m.Key] = append(behind[m.Key], m)
		case fate.State == Waits || m.Group == Retries:
			retrying[m.Key] = true
			w.retryAt(m, w.now.Add(fate.Delay))
		case m.Parked:
			behind[m.Key] = []*stored{m}
		default:
			ready = append(ready, m)
		}
	}
	w.ready = append(ready, w.ready...)

	for _, key := range keys {
		left := append(behind[key], w.parked[key]...)
		w.released = slices.DeleteFunc(w.released, func(k string) bool { return k == key })
		switch w.parked[key] = left; {
		case retrying[key]:
		case len(left) == 0:
			delete(w.parked, key)
		case left[0].failedAt.IsZero():
			w.released = append(w.released, key)
		default:
			w.parked[key] = left[1:]
			w.retryAt(left[0], w.now)
		}
	}
}

func (w *world) retryAt(m *stored, due time.Time) {
	m.dueAt = due
	at, _ := slices.BinarySearchFunc(w.retries, m, func(a, b *stored) int { return cmp.Or(a.dueAt.Compare(b.dueAt), cmp.Compare(a.ID, b.ID)) })
	w.retries = slices.Insert(w.retries, at, m)
}
