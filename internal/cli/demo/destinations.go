package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/pgoutbox/pgoutbox"
)

// destinations stand in for real ones: they take time and fail, and send nothing anywhere.
func destinations() map[string]pgoutbox.Flusher {
	return map[string]pgoutbox.Flusher{
		orders:   pgoutbox.EachMessage(warehouse),
		emails:   pgoutbox.EachMessage(new(mailServer).send),
		webhooks: partner(time.Now()),
		ledger: pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
			return take(ctx, 10*time.Millisecond)
		}),
	}
}

// warehouse never accepts one kind of order, which leaves that customer's key stuck.
func warehouse(ctx context.Context, msg *pgoutbox.Message) error {
	if bytes.Contains(msg.Payload, []byte(unknownCurrency)) {
		return fmt.Errorf("POST /v1/shipments: 422 Unprocessable Entity: unknown currency %q", unknownCurrency)
	}
	return take(ctx, 35*time.Millisecond)
}

// mailServer is flaky, and bounces each mail to a closed domain once, so that a redrive succeeds.
type mailServer struct{ bounced sync.Map }

func (m *mailServer) send(ctx context.Context, msg *pgoutbox.Message) error {
	if bytes.Contains(msg.Payload, []byte(closedDomain)) {
		if _, again := m.bounced.LoadOrStore(msg.EventID, true); !again {
			return pgoutbox.Permanent(errors.New("smtp: 550 5.1.1 mailbox unavailable"))
		}
		m.bounced.Delete(msg.EventID)
		return nil
	}
	if rand.IntN(8) == 0 {
		return errors.New("smtp: 451 4.7.1 greylisted, try again later")
	}
	return take(ctx, 20*time.Millisecond)
}

// partner is down for a quarter of every minute and a half.
func partner(opened time.Time) pgoutbox.FlusherFunc {
	return func(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		if at := time.Since(opened) % (90 * time.Second); at > 15*time.Second && at < 38*time.Second {
			return pgoutbox.Unavailable(errors.New("POST https://partner.example/hooks: 503 Service Unavailable"))
		}
		return take(ctx, time.Duration(len(msgs))*15*time.Millisecond)
	}
}

func take(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
