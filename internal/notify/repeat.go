package notify

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
)

const (
	// A topic is busy once busyAdds of its transactions have been followed up within busyWithin.
	// Its adds are then silent for silentFor, after which they must show again that it is.
	busyAdds   = 48
	busyWithin = 50 * time.Millisecond
	silentFor  = 250 * time.Millisecond
	// Each wake-up may cause a claim. So with many topics the repeats are further apart, up to a limit.
	gapPerTopic, longestRepeatGap = crowdedGap / 4, 100 * time.Millisecond
)

// repeater wakes busy topics at short intervals, whether or not anything has been committed. Their
// producers can then be silent: they neither notify nor tell anybody their transaction's id.
// That is so for our own adds, and for those of the SQL function add_message: see hush.go.
//
// A silent transaction may commit long after the repeats have stopped. So at the end every
// transaction that is open is followed up, since any of them may be such a one.
//
// Its goroutine runs only while some topic is busy.
type repeater struct {
	followUp *followUp

	// sending is held during a round, which takes the topics that are over out of busy.
	sending sync.Mutex

	mu      sync.Mutex
	busy    map[string]*busyTopic // by note
	running bool
	// followedUp counts each note's transactions since countedFrom.
	followedUp  map[string]int
	countedFrom time.Time
}

// busyTopic says why a note is being repeated.
type busyTopic struct {
	silentUntil time.Time // for our own adds
	hushes      int       // how many listeners have hushed add_message
}

// isSilent reports whether an add may do without a wake-up of its own. If so, it must call added.
func (r *repeater) isSilent(note string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	topic := r.busy[note]
	return topic != nil && time.Now().Before(topic.silentUntil)
}

// added follows a silent add. The repeats may have stopped during its statement, too soon to see its transaction.
func (r *repeater) added(notes ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, note := range notes {
		r.repeat(note)
	}
}

// count notes a transaction that had to be followed up.
func (r *repeater) count(note string) {
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	if now.Sub(r.countedFrom) > busyWithin {
		r.followedUp, r.countedFrom = map[string]int{}, now
	}
	if r.followedUp[note]++; r.followedUp[note] == busyAdds {
		r.repeat(note).silentUntil = now.Add(silentFor)
	}
}

// hush repeats note until end is called.
func (r *repeater) hush(note string) (end func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	topic := r.repeat(note)
	topic.hushes++
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		topic.hushes--
	}
}

// repeat makes sure that note is part of the next round. The caller holds mu.
func (r *repeater) repeat(note string) *busyTopic {
	if r.busy == nil {
		r.busy = map[string]*busyTopic{}
	}
	if r.busy[note] == nil {
		r.busy[note] = &busyTopic{}
	}
	if !r.running {
		r.running = true
		go r.run()
	}
	return r.busy[note]
}

func (r *repeater) run() {
	life := r.followUp.life
	for gap, failures := crowdedGap, 0; ; {
		r.mu.Lock()
		topics := len(r.busy)
		r.running = topics > 0
		r.mu.Unlock()
		if topics == 0 {
			return
		}
		// Not cut short when life ends, since a hush could then have this loop spin until it too has ended.
		time.Sleep(max(gap, min(time.Duration(topics)*gapPerTopic, longestRepeatGap)))

		started := time.Now()
		over, err := r.round(context.WithoutCancel(life), life.Err() != nil)
		if err == nil {
			took := time.Since(started)
			gap, failures = crowdedGapAfter(took)-took, 0
			continue
		}
		if failures++; failures < mostTries {
			r.added(over...)
		} else if life.Err() == nil {
			r.followUp.report(err)
		}
		gap = retryGap(failures)
	}
}

// round wakes every busy topic, and leaves those that are busy no longer to the follow-up.
// It returns their notes. With last, our own adds' silence ends now.
func (r *repeater) round(ctx context.Context, last bool) (over []string, err error) {
	r.sending.Lock()
	defer r.sending.Unlock()
	r.mu.Lock()
	notes := slices.Collect(maps.Keys(r.busy))
	for note, topic := range r.busy {
		if topic.hushes == 0 && (last || time.Now().After(topic.silentUntil)) {
			over = append(over, note)
			delete(r.busy, note)
		}
	}
	r.mu.Unlock()
	if len(notes) == 0 {
		return nil, nil
	}

	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	pool, channel := r.followUp.Pool, r.followUp.Channel
	if err := notifyOn(ctx, pool, channel, notes...); err != nil || len(over) == 0 {
		return over, err
	}
	// That NOTIFY has committed, with a later id than any silent transaction's. So each
	// of those is either listed now, or has ended and is covered by the NOTIFY below.
	open, err := dbsqlc.New(pool).OpenTransactions(ctx)
	if err != nil {
		return over, err
	}
	r.followUp.addToAll(open, over)
	return over, notifyOn(ctx, pool, channel, over...)
}
