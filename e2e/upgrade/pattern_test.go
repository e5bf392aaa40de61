package upgrade

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/pgoutbox/pgoutbox"
)

const (
	snoozedEvery = 3
	slowEvery    = 5

	snoozes  event = newService + " snoozes a message"
	detaches event = newService + " detaches a call"
)

// subscribePattern consumes the shared live topics with what the release does not know:
// a pattern, fair keys, snoozes and detached calls.
func (s *site) subscribePattern(client *pgoutbox.Client, l *ledger) (stop func()) {
	var snoozed sync.Map
	deliver := func(ctx context.Context, msg *pgoutbox.Message) error {
		number, err := strconv.Atoi(string(msg.Payload))
		if err != nil {
			return pgoutbox.Permanent(err) // The ledger will miss the message that this should have been.
		}
		if _, seen := snoozed.LoadOrStore(number, true); !seen && number%snoozedEvery == 0 {
			l.note(snoozes, number)
			return pgoutbox.Snooze(errors.New("later"), 5*time.Millisecond)
		}
		if number%slowEvery == 0 && s.becomesDetached(ctx, msg) {
			l.note(detaches, number)
		}
		switch l.receive(newService, msg.Payload, msg.Headers[numberHeader]) {
		case http.StatusOK:
			return nil
		case http.StatusUnprocessableEntity:
			return pgoutbox.Permanent(errors.New("poison"))
		default:
			return errors.New("refused")
		}
	}
	flusher := pgoutbox.EachMessage(deliver, pgoutbox.WithEachConcurrency(16), pgoutbox.WithDetachAfter(5*time.Millisecond))
	return s.subscribe(func(ctx context.Context, opts ...pgoutbox.SubscribeOpt) error {
		return client.SubscribePattern(ctx, "live.*", flusher, append(opts, pgoutbox.WithProcessOpts(pgoutbox.WithFairKeys()))...)
	})
}

// becomesDetached waits until the call for msg is in the table of detached calls. A call
// is not detached in every case, so it gives up after a while.
func (s *site) becomesDetached(ctx context.Context, msg *pgoutbox.Message) (detached bool) {
	for range 50 {
		time.Sleep(10 * time.Millisecond)
		err := s.pool.QueryRow(ctx, "SELECT EXISTS (SELECT FROM outbox.calls WHERE id = $1)", msg.ID).Scan(&detached)
		if err != nil || detached {
			break
		}
	}
	return detached
}
