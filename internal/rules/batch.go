package rules

import (
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

// Batch is the flushes of one pass, and what they have shown.
type Batch struct {
	Policy    *Policy
	Plan      Plan
	Exclusive bool
	// MaxBytes caps one flush. A message that is larger goes alone.
	MaxBytes int64
	// Flush calls the flusher.
	Flush func(Piece) Outcome

	// Fates has one for each message. They are final after [Batch.Decide].
	Fates []Fate
	// BackOff says that the whole topic should wait, for LeastWait at least.
	BackOff   bool
	LeastWait time.Duration

	msgs     []Message
	progress progress
	// stoppedAt has, for each key, the position of its first message that did not go.
	stoppedAt map[string]int
	delivered int
	// blamed lists the messages that failed by themselves, and so can be charged.
	blamed Piece
	// failedAlone counts the flushes of one message that have failed in a row.
	failedAlone int
	// tooLarge is a piece that stepped aside whole, so its culprit is not yet known.
	tooLarge Piece
	// timedOut is the piece whose flush did, after timeout.
	timedOut Piece
	timeout  time.Duration
}

// progress says whether more of a batch will be flushed.
type progress uint8

const (
	flushing progress = iota
	// gaveUp leaves the rest of this group, in which splitting found nothing healthy.
	gaveUp
	// ended leaves the rest of the batch.
	ended
)

// Run adds messages, which must be sorted by group, and flushes them. That takes
// one flush per group, unless one fails. The batch keeps msgs.
func (b *Batch) Run(msgs []Message) {
	start := len(b.msgs)
	if start > 0 {
		msgs = append(b.msgs, msgs...)
	}
	b.msgs, b.Fates = msgs, append(b.Fates, make([]Fate, len(msgs)-start)...)
	for start < len(b.msgs) && b.progress != ended {
		if start == 0 || b.msgs[start].Group != b.msgs[start-1].Group {
			b.progress, b.failedAlone = flushing, 0
		}
		p := b.largestPiece(start)
		b.try(p, p)
		if b.msgs[start].Group == Fresh && (b.progress == gaveUp || b.failedAlone > 1 && b.delivered == 0) {
			b.BackOff = true // Splitting found nothing healthy.
		}
		start += len(p)
	}
}

// largestPiece returns the messages from start on that may share a flush.
func (b *Batch) largestPiece(start int) Piece {
	p, bytes := append(make(Piece, 0, len(b.msgs)-start), start), b.msgs[start].Size
	for i := start + 1; i < len(b.msgs) && b.msgs[i].Group == b.msgs[start].Group; i++ {
		if bytes += b.msgs[i].Size; bytes > b.MaxBytes {
			break
		}
		p = append(p, i)
	}
	return p
}

// Recovered lists the keys whose retry was delivered. Their [Followers] may be run.
func (b *Batch) Recovered() (keys []string) {
	for i, m := range b.msgs {
		if m.Group == Retries && m.Parked && b.Fates[i].State == Delivered && b.progress != ended && !b.BackOff {
			keys = append(keys, m.Key)
		}
	}
	return keys
}

// try flushes the messages of p that may still go, and acts on the outcome. That
// may mean trying smaller pieces. whole is the piece that the splitting began with.
func (b *Batch) try(p, whole Piece) {
	if b.stoppedAt != nil {
		p = slices.DeleteFunc(slices.Clone(p), func(i int) bool { return !b.mayGo(i) })
	}
	if len(p) == 0 || b.progress != flushing {
		return
	}
	if len(p) > 1 && slices.ContainsFunc(p, func(i int) bool { return b.msgs[i].Alone }) {
		b.bisect(p, whole)
		return
	}
	out := b.Flush(p)
	if out.End != Returned {
		b.progress = ended // Splitting would hold the batch for one timeout after another.
	}
	if out.End == TimedOut && out.Err != nil {
		b.timedOut, b.timeout = p, out.Took
	}
	switch {
	case out.Err == nil:
		b.deliver(p)
	case out.Named != nil:
		b.someFailed(p, whole, out)
	case out.End != Cancelled:
		b.allFailed(p, whole, out)
	}
}

// someFailed handles an error that names the messages that did not go.
func (b *Batch) someFailed(p, whole Piece, out Outcome) {
	var rest Piece
	for _, i := range p {
		cause, named := out.Named[i]
		switch v := verdict.Of(cause); {
		case !b.mayGo(i):
			// An earlier message of its key has just stopped, so it must come again after that one.
		case !named:
			rest = append(rest, i)
		case v.Call == verdict.Detached:
			b.stop(i, Fate{State: Detached})
		case v.Call == verdict.Deferred:
			b.stop(i, Fate{State: Deferred})
		case v.Call == verdict.NoPlace:
			b.stop(i, Fate{Cause: cause})
		case v.Unavailable:
			b.stop(i, Fate{Cause: cause})
			b.BackOff, b.LeastWait = true, max(b.LeastWait, v.After)
		case v.Untried || out.End == Cancelled:
			b.stop(i, Fate{Cause: cause})
		default:
			b.stepAside(i, cause)
			b.Fates[i].Charged = b.Fates[i].Charged || out.End == Crashed
		}
	}
	// These come second. They must not hide a failure later in their key, or nothing
	// would ever step aside.
	rest = slices.DeleteFunc(rest, func(i int) bool {
		if out.Unsent[i] && b.mayGo(i) {
			b.stop(i, Fate{Cause: out.Err})
		}
		return !b.mayGo(i)
	})
	if out.Undone {
		b.bisect(rest, whole)
	} else {
		b.deliver(rest)
	}
}

// allFailed handles an error that names no message.
func (b *Batch) allFailed(p, whole Piece, out Outcome) {
	switch v := verdict.Of(out.Err); {
	case v.Unavailable, b.Policy == nil && !v.Permanent && !v.Snoozed && v.After <= 0:
		// The batch stays as it is for the next call.
		b.backOff(v.After)
	case len(p) == 1 && (b.Policy != nil || v.Permanent || v.Snoozed):
		b.stepAside(p[0], out.Err)
		if !v.Permanent && !v.Snoozed {
			b.lookFurther(whole)
		}
	case out.End == TimedOut, v.Snoozed, v.After > 0 && !v.Permanent:
		// There is no time to split it, or the destination asked for a rest. So all of
		// it waits, and comes back in smaller pieces.
		for _, i := range p {
			b.stop(i, Fate{State: Waits, Delay: b.wait(i, out.Err, out.End == TimedOut), Cause: out.Err})
		}
		if b.Policy != nil || v.Snoozed {
			b.tooLarge = p
		}
		if v.After > 0 && !v.Snoozed {
			b.backOff(v.After)
		}
	default:
		b.bisect(p, whole)
	}
}

func (b *Batch) bisect(p, whole Piece) {
	b.try(p[:len(p)/2], whole)
	b.try(p[len(p)/2:], whole)
}

// lookFurther follows a message that failed in a flush of its own. In an outage
// they all would, so it gives up after as many as the plan allows. But first it tries
// one from the far end, in case those were just bad neighbours.
func (b *Batch) lookFurther(whole Piece) {
	if b.failedAlone++; b.failedAlone < b.Plan.reach {
		return
	}
	farthest, ok := b.lastFree(whole)
	if !ok {
		return
	}
	// On an exclusive topic no message may go ahead of its turn.
	if b.failedAlone == b.Plan.reach && !b.Exclusive {
		b.try(Piece{farthest}, whole)
	}
	if b.failedAlone >= b.Plan.reach && b.progress == flushing {
		b.progress = gaveUp
	}
}

// lastFree finds the last message of p that could be flushed now without overtaking
// another of its key.
func (b *Batch) lastFree(p Piece) (position int, ok bool) {
	taken := map[string]bool{}
	for i := range p[len(p)-1] + 1 {
		if key := b.msgs[i].Key; b.mayGo(i) && !taken[key] {
			position, ok, taken[key] = i, i >= p[0], InOrder(key, b.Exclusive)
		}
	}
	return position, ok
}

// mayGo reports whether a message is still to be tried, with none of its key
// stopped before it.
func (b *Batch) mayGo(i int) bool {
	at, stopped := b.stoppedAt[b.msgs[i].Key]
	return b.Fates[i].State == Untouched && b.Fates[i].Cause == nil && (!stopped || i < at)
}

func (b *Batch) deliver(p Piece) {
	for _, i := range p {
		b.Fates[i].State = Delivered
		b.delivered, b.failedAlone = b.delivered+1, 0
	}
}

// stop records that a message did not go, which holds back the rest of its key.
func (b *Batch) stop(i int, fate Fate) {
	if b.Fates[i] = fate; b.stoppedAt == nil {
		b.stoppedAt = map[string]int{}
	}
	key := b.msgs[i].Key
	if at, stopped := b.stoppedAt[key]; InOrder(key, b.Exclusive) && (!stopped || i < at) {
		b.stoppedAt[key] = i
	}
}

// stepAside stops a message that the cause is known to be about.
func (b *Batch) stepAside(i int, cause error) {
	switch v := verdict.Of(cause); {
	case v.Permanent:
		b.stop(i, Fate{State: Dead, Charged: true, Cause: cause})
	case v.Snoozed:
		b.stop(i, Fate{State: Waits, Delay: b.wait(i, cause, false), Cause: cause})
	default:
		b.stop(i, Fate{State: Waits, Delay: b.wait(i, cause, true), Cause: cause})
		b.blamed = append(b.blamed, i)
	}
}

// shortestWait keeps a snooze of no length from making a busy loop.
const shortestWait = time.Millisecond

// wait is the delay of a message that is not charged: as long as the cause asks
// and, if it failed, no less than its own growing delay.
func (b *Batch) wait(i int, cause error, failed bool) time.Duration {
	asked := verdict.Of(cause).After
	if failed {
		return max(asked, b.Policy.messageDelay(b.msgs[i], false))
	}
	return max(asked, shortestWait)
}

func (b *Batch) backOff(leastWait time.Duration) {
	b.progress, b.BackOff, b.LeastWait = ended, true, max(b.LeastWait, leastWait)
}
