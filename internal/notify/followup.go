package notify

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

const (
	shortestGap = 2 * time.Millisecond
	// With this many transactions in one check, subscribers are awake already,
	// and checks only take time from the producers.
	crowd      = 8
	crowdedGap = 10 * time.Millisecond
	longestGap = 500 * time.Millisecond
	giveUpAt   = time.Hour
	mostTries  = 3
)

// FollowUp notifies for transactions that did not do so themselves, once they
// have committed. Its goroutine runs only while some are open.
type FollowUp struct {
	Life    context.Context
	Pool    *pgxpool.Pool
	Channel string
	Log     zerolog.Logger

	checking sync.Mutex

	mu      sync.Mutex
	pending []pending
	nudge   chan struct{}
	done    chan struct{} // nil while the goroutine is not running
}

type pending struct {
	xid            int64
	note           string
	since, checkAt time.Time
}

// Watch sends note once the transaction has committed.
func (f *FollowUp) Watch(xid int64, note string) {
	now := time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	if n := len(f.pending); n > 0 && f.pending[n-1].xid == xid && f.pending[n-1].note == note {
		f.pending = f.pending[:n-1]
	}
	f.pending = append(f.pending, pending{xid, note, now, now})
	if f.done == nil {
		f.nudge, f.done = make(chan struct{}, 1), make(chan struct{})
		go f.run(f.nudge, f.done)
	}
	f.poke()
}

func (f *FollowUp) poke() {
	select {
	case f.nudge <- struct{}{}:
	default:
	}
}

// Flush sends the notes of all the transactions that have committed by now.
func (f *FollowUp) Flush(ctx context.Context) error {
	_, err := f.check(ctx, time.Now().Add(longestGap))
	f.mu.Lock()
	done, finished := f.done, len(f.pending) == 0
	f.poke()
	f.mu.Unlock()
	if done != nil && finished {
		select {
		case <-done:
		case <-time.After(longestGap): // Another client's producers are keeping it busy.
		}
	}
	return err
}

func (f *FollowUp) run(nudge, done chan struct{}) {
	defer close(done)
	for gap, failures := shortestGap, 0; ; {
		backoff.Sleep(f.Life, gap)
		// The last check takes them all: a shutdown often ends Life right after a commit.
		by, ending := time.Now(), f.Life.Err() != nil
		if ending {
			by = by.Add(longestGap)
		}
		checked, err := f.check(context.WithoutCancel(f.Life), by)
		switch {
		case err != nil:
			failures++
			gap = backoff.Delay(failures, 20*time.Millisecond, longestGap)
		case checked >= crowd:
			gap, failures = crowdedGap, 0
		default:
			gap, failures = shortestGap, 0
		}
		if failures == mostTries && f.Life.Err() == nil {
			f.Log.Warn().Err(err).Msg("pgoutbox: wake-ups were not sent; subscribers will find the messages when they poll")
		}
		next, ok := f.next(failures == mostTries || ending)
		if !ok {
			return
		}
		if wait := time.Until(next) - gap; wait > 0 {
			select {
			case <-time.After(wait):
			case <-nudge:
			case <-f.Life.Done():
			}
		}
	}
}

// next returns when to check again. If there is nothing to check, the goroutine must end.
func (f *FollowUp) next(giveUp bool) (time.Time, bool) {
	f.checking.Lock() // Flush may be holding some.
	defer f.checking.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	if giveUp || len(f.pending) == 0 {
		f.pending, f.done = nil, nil
		return time.Time{}, false
	}
	return slices.MinFunc(f.pending, func(a, b pending) int { return a.checkAt.Compare(b.checkAt) }).checkAt, true
}

// check asks about the transactions whose turn comes by the given time.
func (f *FollowUp) check(ctx context.Context, by time.Time) (checked int, err error) {
	f.checking.Lock()
	defer f.checking.Unlock()
	var batch []pending
	var xids []int64
	var notes []string
	f.mu.Lock()
	f.pending = slices.DeleteFunc(f.pending, func(p pending) bool {
		if p.checkAt.After(by) {
			return false
		}
		batch, xids, notes = append(batch, p), append(xids, p.xid), append(notes, p.note)
		return true
	})
	f.mu.Unlock()
	if len(batch) == 0 {
		return 0, nil
	}

	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	result, err := dbsqlc.New(f.Pool).FollowUp(ctx, f.Channel, xids, notes)
	slices.Sort(result.Open)
	now := time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range batch {
		_, open := slices.BinarySearch(result.Open, p.xid)
		if age := now.Sub(p.since); (open || err != nil) && age < giveUpAt {
			p.checkAt = now.Add(min(age/8, longestGap))
			f.pending = append(f.pending, p)
		}
	}
	return len(batch), err
}
