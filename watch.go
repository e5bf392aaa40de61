package pgoutbox

import (
	"context"
	"sync"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/support/health"
)

// dueTolerance is how late a subscriber may learn of a message that is due.
const dueTolerance = 200 * time.Millisecond

// watcher polls for all of a client's idle subscriptions, in one query. With no
// PubSub to tell of them, it also looks for delayed messages in between.
type watcher struct {
	health health.Streak

	mu       sync.Mutex
	nextPoll map[*subscription]time.Time
	changed  chan struct{}
	stop     func() // waits for the goroutine, which runs while there are subscriptions
}

func (c *Client) watch(s *subscription) {
	w := &c.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.nextPoll) == 0 {
		ctx, cancel := context.WithCancel(context.Background())
		var running sync.WaitGroup
		changed := make(chan struct{}, 1)
		running.Go(func() { c.keepWatching(ctx, changed) })
		w.nextPoll, w.changed, w.stop = map[*subscription]time.Time{}, changed, func() { cancel(); running.Wait() }
	}
	w.nextPoll[s] = time.Now().Add(s.pollInterval)
	signal(w.changed)
}

func (c *Client) unwatch(s *subscription) {
	w := &c.watcher
	w.mu.Lock()
	delete(w.nextPoll, s)
	last, stop := len(w.nextPoll) == 0, w.stop
	w.mu.Unlock()
	if last {
		stop()
		w.health.Record(nil)
	}
}

func (c *Client) keepWatching(ctx context.Context, changed <-chan struct{}) {
	for last := time.Now(); ctx.Err() == nil; {
		next := c.watcher.soonestPoll()
		if glance := last.Add(dueTolerance); c.pubSub == nil && glance.Before(next) {
			next = glance
		}
		select {
		case <-time.After(time.Until(next)):
		case <-changed:
			continue
		case <-ctx.Done():
			return
		}
		err := c.look(ctx)
		if last = time.Now(); ctx.Err() == nil && c.watcher.health.Record(err) == 1 {
			c.log.Warn().Err(err).Msg("pgoutbox: polling failed")
		}
	}
}

func (w *watcher) soonestPoll() time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	soonest := time.Now().Add(time.Hour)
	for _, at := range w.nextPoll {
		if at.Before(soonest) {
			soonest = at
		}
	}
	return soonest
}

// look sets the alarm of each idle subscription that has work, now or later.
func (c *Client) look(ctx context.Context) error {
	var params dbsqlc.WatchParams
	byTopic := map[string][]*subscription{}
	for s, poll := range c.watcher.idle(c.pubSub == nil) {
		floors := s.topic.claims.Floors.View()
		id, due := floors.Lowest()
		params.Topics, params.Polls = append(params.Topics, s.topic.name), append(params.Polls, poll)
		params.Epochs, params.Floors, params.DueFloors = append(params.Epochs, floors.Epoch), append(params.Floors, id), append(params.DueFloors, due)
		byTopic[s.topic.name] = append(byTopic[s.topic.name], s)
	}
	if len(byTopic) == 0 {
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	found, err := c.db.Watch(ctx, params)
	for _, row := range found {
		for _, s := range byTopic[row.Topic] {
			s.wakeAt(time.Now().Add(row.DueAt.Time.Sub(row.Now.Time)))
		}
	}
	return err
}

// idle returns the idle subscriptions whose poll has come, as true, and with
// all the other idle ones too. Polls that are nearly due come early, so that
// subscriptions started at different times fall into step.
func (w *watcher) idle(all bool) map[*subscription]bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	now, anyDue := time.Now(), false
	for _, at := range w.nextPoll {
		anyDue = anyDue || !at.After(now)
	}
	idle := map[*subscription]bool{}
	for s, at := range w.nextPoll {
		poll := anyDue && at.Sub(now) <= s.pollInterval/2
		if poll {
			w.nextPoll[s] = now.Add(s.pollInterval)
		}
		if (poll || all) && s.sleepers.Load() > 0 {
			idle[s] = poll
		}
	}
	return idle
}

// signal leaves a signal on a channel with a buffer of one, unless one is waiting.
func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
