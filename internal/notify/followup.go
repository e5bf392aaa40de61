package notify

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
	"github.com/pgoutbox/pgoutbox/internal/support/health"
	"github.com/pgoutbox/pgoutbox/internal/support/nudge"
)

const (
	// shortestGap and longestGap bound the time between two checks of a transaction.
	shortestGap = 2 * time.Millisecond
	longestGap  = 500 * time.Millisecond
	// When one check covers a crowd of transactions, subscribers are awake
	// already. Checks then only take time from the producers, so they are spaced out.
	crowd      = 8
	crowdedGap = 10 * time.Millisecond
	// A transaction that is open for giveUpAt is forgotten. So are all of them
	// after mostTries failed checks in a row. Polling finds their messages.
	giveUpAt  = time.Hour
	mostTries = 3
	// A check sends each transaction's notes along, to save a round trip if it has committed.
	// More than fewNotes are kept back until it has ended, since it may be checked many times.
	fewNotes = 16
)

// retryGap is the wait after so many failures in a row to send wake-ups.
func retryGap(failures int) time.Duration {
	return backoff.Delay(failures, 20*time.Millisecond, longestGap)
}

// followUp notifies for transactions that did not do so themselves. It has no
// hook into their commits, so it asks PostgreSQL for their status: often at first,
// and less often as they grow old. Its goroutine runs only while some are open.
type followUp struct {
	PostgresConfig
	life context.Context

	// unsent counts the times in a row that wake-ups were given up.
	unsent health.Streak

	// checking is held during a check, which takes its transactions out of pending.
	checking sync.Mutex

	mu      sync.Mutex
	pending map[int64]*pending // by transaction id
	nudge   nudge.Nudge
	done    chan struct{} // nil while the goroutine is not running
}

// pending is the notes that wait for one transaction to commit.
type pending struct {
	notes          map[string]struct{}
	since, checkAt time.Time // since is the time of its last add
}

// add sends note once the transaction has committed. It reports false if that was arranged already.
func (f *followUp) add(xid int64, note string) (isNew bool) {
	now := time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	p := f.follow(xid, now)
	_, known := p.notes[note]
	p.notes[note], p.since, p.checkAt = struct{}{}, now, now
	return !known
}

// addToAll is add for transactions that may have nothing to do with the outbox. One that
// is followed already keeps its age, or a long one would be checked often for ever.
func (f *followUp) addToAll(xids []int64, notes []string) {
	f.checking.Lock() // During a check it would seem new.
	defer f.checking.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, xid := range xids {
		p := f.follow(xid, time.Now())
		for _, note := range notes {
			p.notes[note] = struct{}{}
		}
	}
}

// follow returns what waits for a transaction, and makes sure that it will be checked. The caller holds mu.
func (f *followUp) follow(xid int64, now time.Time) *pending {
	p := f.pending[xid]
	if p == nil {
		if f.pending == nil {
			f.pending = map[int64]*pending{}
		}
		p = &pending{notes: map[string]struct{}{}, since: now, checkAt: now}
		f.pending[xid] = p
	}
	if f.done == nil {
		f.nudge, f.done = nudge.New(), make(chan struct{})
		go f.run(f.nudge, f.done)
	}
	f.nudge.Send()
	return p
}

// sendCommitted sends the notes of all the transactions that have committed by
// now. If none is left open, it also waits for the goroutine to end.
func (f *followUp) sendCommitted(ctx context.Context) error {
	_, err := f.check(ctx, time.Now().Add(longestGap))
	f.mu.Lock()
	done, finished := f.done, len(f.pending) == 0
	f.nudge.Send()
	f.mu.Unlock()
	if done != nil && finished {
		select {
		case <-done:
		case <-time.After(longestGap): // Another client's producers are keeping it busy.
		}
	}
	return err
}

func (f *followUp) run(nudged nudge.Nudge, done chan struct{}) {
	defer close(done)
	for gap, failures := shortestGap, 0; ; {
		backoff.Sleep(f.life, gap)
		// The last check takes them all: a shutdown often ends life right after a commit.
		by, ending := time.Now(), f.life.Err() != nil
		if ending {
			by = by.Add(longestGap)
		}
		checked, err := f.check(context.WithoutCancel(f.life), by)
		switch {
		case err != nil:
			failures++
			gap = retryGap(failures)
		case checked >= crowd:
			gap, failures = crowdedGap, 0
		default:
			gap, failures = shortestGap, 0
		}
		if failures == mostTries && f.life.Err() == nil {
			f.report(err)
		}
		next, ok := f.next(failures == mostTries || ending)
		if !ok {
			return
		}
		if wait := time.Until(next) - gap; wait > 0 {
			select {
			case <-time.After(wait):
			case <-nudged:
			case <-f.life.Done():
			}
		}
	}
}

// report logs that wake-ups were given up, once until some have been sent again.
func (f *followUp) report(err error) {
	if f.unsent.Record(err) == 1 {
		f.Log.Warn().Err(err).Msg("pgoutbox: wake-ups were not sent; subscribers will find the messages when they poll")
	}
}

// next returns when to check again. If there is nothing to check, the goroutine must end.
func (f *followUp) next(giveUp bool) (time.Time, bool) {
	f.checking.Lock() // sendCommitted may have taken some out of pending.
	defer f.checking.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	if giveUp || len(f.pending) == 0 {
		f.pending, f.done = nil, nil
		return time.Time{}, false
	}
	var next time.Time
	for _, p := range f.pending {
		if next.IsZero() || p.checkAt.Before(next) {
			next = p.checkAt
		}
	}
	return next, true
}

// check asks about the transactions whose turn comes by the given time, notifies
// for those that have committed, and puts back those that are still open.
func (f *followUp) check(ctx context.Context, by time.Time) (checked int, err error) {
	f.checking.Lock()
	defer f.checking.Unlock()
	batch := map[int64]*pending{}
	f.mu.Lock()
	for xid, p := range f.pending {
		if !p.checkAt.After(by) {
			batch[xid] = p
			delete(f.pending, xid)
		}
	}
	f.mu.Unlock()
	if checked = len(batch); checked == 0 {
		return 0, nil
	}

	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	open, err := f.send(ctx, batch, func(p *pending) bool { return len(p.notes) <= fewNotes })
	keptBack := map[int64]*pending{}
	for xid, p := range batch {
		if _, isOpen := slices.BinarySearch(open, xid); isOpen || err != nil {
			f.putBack(xid, p)
		} else if len(p.notes) > fewNotes {
			keptBack[xid] = p
		}
	}
	if len(keptBack) == 0 {
		return checked, err
	}
	if _, err = f.send(ctx, keptBack, func(*pending) bool { return true }); err != nil {
		for xid, p := range keptBack {
			f.putBack(xid, p)
		}
	}
	return checked, err
}

// send returns, in order, those of the transactions that are still open. It notifies
// for those that have committed, if withNotes picks them.
func (f *followUp) send(ctx context.Context, batch map[int64]*pending, withNotes func(*pending) bool) (open []int64, err error) {
	xids, notes := make([]int64, 0, len(batch)), make([]string, 0, len(batch))
	for xid, p := range batch {
		if !withNotes(p) {
			xids, notes = append(xids, xid), append(notes, "")
			continue
		}
		for note := range p.notes {
			xids, notes = append(xids, xid), append(notes, note)
		}
	}
	result, err := dbsqlc.New(f.Pool).FollowUp(ctx, f.Channel, xids, notes)
	if result.Sent < 0 {
		f.report(errQueueFull)
	} else if result.Sent > 0 {
		f.report(nil)
	}
	slices.Sort(result.Open)
	return result.Open, err
}

// putBack has a transaction checked again, unless it is too old.
func (f *followUp) putBack(xid int64, p *pending) {
	now := time.Now()
	age := now.Sub(p.since)
	p.checkAt = now.Add(min(age/8, longestGap))
	f.mu.Lock()
	defer f.mu.Unlock()
	if added := f.pending[xid]; added != nil { // It has added more during the check.
		maps.Copy(p.notes, added.notes)
		added.notes = p.notes
	} else if age < giveUpAt {
		f.pending[xid] = p
	}
}
