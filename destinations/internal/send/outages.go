package send

import (
	"sync"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

const (
	// A target that is down is left alone for a time that doubles between these two.
	shortestRest = time.Second
	longestRest  = 30 * time.Second

	// mostOutages bounds the memory. To forget a target costs one more try of it.
	mostOutages = 10_000
	// mostProbes bounds the probes under way. Each has a goroutine, and on RabbitMQ a channel.
	mostProbes = 256
)

// outages is what a flusher remembers of the targets that are down.
type outages struct {
	mu       sync.Mutex
	byTarget map[string]*outage
	late     lateAnswers
	// probes counts those under way.
	probes int
}

// outage is one target's.
type outage struct {
	cause error
	// failures counts the tries in a row that have failed.
	failures int
	// until is when the next try may begin.
	until time.Time
	// silent says that the last try was slow to fail, so no flush should wait for the next.
	silent bool
	// awaited counts the messages whose answer is awaited in the background, since awaitedFrom.
	awaited     int
	awaitedFrom time.Time
}

func newOutages() *outages {
	return &outages{byTarget: map[string]*outage{}, late: newLateAnswers()}
}

// admit returns the parcels to send, and settles the rest. It also returns copies
// of those that should go as probes. Each of these must be passed to [outages.probed].
func (o *outages) admit(parcels []*Parcel) (admitted, probes []*Parcel) {
	o.mu.Lock()
	defer o.mu.Unlock()
	now := time.Now()
	admitted = make([]*Parcel, 0, len(parcels))
	stopped := map[*chain]bool{}
	for _, p := range parcels {
		if p.settled() || stopped[p.chain] {
			continue
		}
		if o.late.settle(p) {
			stopped[p.chain] = p.answer(nil) != nil
			continue
		}
		down := o.byTarget[p.Target]
		if down == nil || down.isDue(now) && !down.silent {
			o.late.supersede(p)
			p.Doubtful, admitted = down != nil, append(admitted, p)
			continue
		}
		if down.isDue(now) && o.probes < mostProbes {
			o.probes++
			down.await(now)
			o.late.supersede(p)
			o.late.expect(p)
			probes = append(probes, &Parcel{Message: p.Message, Target: p.Target, chain: p.chain})
		}
		p.Settle(Snooze(down.cause, down.rest(now)))
		stopped[p.chain] = true
	}
	return admitted, probes
}

// learn takes in the answers of a round. unsettled stands for those that are
// missing, and is nil if they are still awaited.
func (o *outages) learn(parcels []*Parcel, unsettled error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	// The acknowledgements come first: a stream that has filled up in mid-round is down.
	for _, p := range parcels {
		if len(o.byTarget) > 0 && p.answer(errUnsettled) == nil {
			o.recovered(p.Target)
		}
	}
	now := time.Now()
	for _, p := range parcels {
		if err := p.answer(unsettled); isTargetDown(err) && stands(err, len(parcels)) {
			o.of(p.Target).failed(err, now)
		}
	}
}

// wentSilent notes parcels whose round has moved to the background. They must be
// passed to [outages.answeredLate].
func (o *outages) wentSilent(parcels []*Parcel) {
	o.mu.Lock()
	defer o.mu.Unlock()
	now := time.Now()
	for _, p := range parcels {
		down := o.of(p.Target)
		down.cause, down.silent = errSilent, true
		down.await(now)
		o.late.expect(p)
	}
}

// answeredLate takes in how one target's part of a round ended, after it went silent.
func (o *outages) answeredLate(parcels []*Parcel, unsettled error, began time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	down, isUp := o.byTarget[parcels[0].Target], true
	down.awaited -= len(parcels)
	stopped := map[*chain]bool{}
	for _, p := range parcels {
		if stopped[p.chain] {
			o.late.forget(p.sending()) // It is sent again after its predecessor, whatever its answer.
			continue
		}
		err := p.answer(unsettled)
		if stopped[p.chain] = err != nil; isOutage(err) || IsShared(err) {
			down.failed(err, began)
			o.late.forget(p.sending())
			isUp = false
		} else {
			o.late.keep(p, err)
		}
	}
	if isUp {
		o.recovered(parcels[0].Target)
	}
}

// probed takes in the end of a probe.
func (o *outages) probed(p *Parcel, unsettled error, began time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.probes--
	down, err := o.byTarget[p.Target], Own(p.answer(unsettled)) // It was alone in its round.
	down.awaited--
	if !isOutage(err) {
		o.late.keep(p, err)
		o.recovered(p.Target)
		return
	}
	o.late.forget(p.sending())
	down.failed(err, began)
	down.silent = !isTargetDown(err) || time.Since(began) > silenceStep
}

// snooze turns the error of a target that is down into a wait for that message alone.
func (o *outages) snooze(target string, err error) error {
	if !isTargetDown(err) {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	rest := shortestRest
	if down := o.byTarget[target]; down != nil {
		rest = down.rest(time.Now())
	}
	return Snooze(withoutMarks(err), rest)
}

// of returns a target's outage, which it begins if need be.
func (o *outages) of(target string) *outage {
	down := o.byTarget[target]
	if down == nil {
		o.makeRoom()
		down = &outage{}
		o.byTarget[target] = down
	}
	return down
}

// makeRoom forgets a tenth of the outages once there are too many. It looks
// first at those that no message has come for since their rest ended.
func (o *outages) makeRoom() {
	if len(o.byTarget) < mostOutages {
		return
	}
	now := time.Now()
	for _, before := range []time.Time{now.Add(-longestRest), now.Add(2 * longestRest)} {
		for target, down := range o.byTarget {
			if len(o.byTarget) <= mostOutages*9/10 {
				return
			}
			if down.awaited == 0 && down.until.Before(before) {
				delete(o.byTarget, target)
			}
		}
	}
}

func (o *outages) recovered(target string) {
	if down := o.byTarget[target]; down != nil && down.awaited == 0 {
		delete(o.byTarget, target)
	}
}

func (d *outage) isDue(now time.Time) bool { return d.awaited == 0 && !now.Before(d.until) }

// failed notes a try that was made at the time given. Tries that overlap count as one.
func (d *outage) failed(cause error, at time.Time) {
	if d.cause = withoutMarks(cause); !at.Before(d.until) {
		d.failures++
		d.until = at.Add(backoff.Delay(d.failures, shortestRest, longestRest))
	}
}

func (d *outage) await(now time.Time) {
	if d.awaited++; d.awaited == 1 {
		d.awaitedFrom = now
	}
}

// rest returns how long the target's messages should wait.
func (d *outage) rest(now time.Time) time.Duration {
	if d.awaited > 0 {
		return RestAfter(now.Sub(d.awaitedFrom))
	}
	return max(d.until.Sub(now), shortestRest)
}

// RestAfter returns how long to snooze a message for something that may come at any
// moment, and has been awaited so long already. That doubles the wait each time.
func RestAfter(waited time.Duration) time.Duration {
	return min(max(waited, shortestRest), longestRest)
}

// Snooze is [pgoutbox.Snooze] for a message whose target is down. It also tells the outbox
// that a round tries all such messages together, so that it need not retry them a few at a time.
func Snooze(err error, d time.Duration) error {
	return verdict.Attach(pgoutbox.Snooze(err, d), verdict.Verdict{InBulk: true})
}
