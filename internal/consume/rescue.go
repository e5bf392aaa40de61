package consume

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/session"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
	"github.com/pgoutbox/pgoutbox/internal/support/health"
	"github.com/pgoutbox/pgoutbox/internal/support/lifecycle"
)

const (
	// A client that makes passes looks every rescueBusy, and an idle one every rescueIdle.
	rescueBusy, rescueIdle = time.Second, 5 * time.Second
	// rescueFresh spares the database when many topics start at once.
	rescueFresh = 100 * time.Millisecond
	// mostRescued and rescueLimit bound one look. The next does the rest.
	mostRescued = 1000
	rescueLimit = 15 * time.Second
)

// rescuer frees the messages that dead and frozen clients have. Maintenance does
// so too, but far less often, and it can be turned off.
type rescuer struct {
	reaper session.Reaper
	log    zerolog.Logger
	life   *lifecycle.Life
	// subscribed reports whether the client has a subscription.
	subscribed func() bool

	start  sync.Once
	passed atomic.Bool

	mu     sync.Mutex // held while it looks
	lookAt time.Time
}

// notePass asks for a look soon. It must be called within an admitted call, so that
// Close waits for the goroutine that the first one starts.
func (r *rescuer) notePass() {
	r.start.Do(func() { r.life.InBackground(r.run) })
	r.passed.Store(true)
}

func (r *rescuer) run(ctx context.Context) {
	var failures health.Streak
	for idle := time.Duration(0); backoff.Sleep(ctx, rescueBusy); {
		passed := r.passed.Swap(false)
		if idle += rescueBusy; !passed && (idle < rescueIdle || !r.subscribed()) {
			continue
		}
		idle = 0
		if err := r.look(ctx); failures.Record(err) == 1 && ctx.Err() == nil {
			r.log.Warn().Err(err).Msg("pgoutbox: could not look for clients that have died")
		}
	}
}

// look does the work now, unless it has just been done.
func (r *rescuer) look(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.lookAt) < rescueFresh {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, rescueLimit)
	defer cancel()
	_, err := r.reaper.Reap(ctx, mostRescued)
	if err == nil {
		r.lookAt = time.Now()
	}
	return err
}
