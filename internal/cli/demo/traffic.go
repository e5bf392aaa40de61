package demo

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox"
)

const (
	tick = 250 * time.Millisecond
	// Marks in a payload that its destination objects to.
	unknownCurrency = "EURO"
	closedDomain    = "closed.example"
)

// trade commits one transaction per tick.
func trade(ctx context.Context, client *pgoutbox.Client, pool *pgxpool.Pool) error {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	s := shop{lastOrder: 10_000}
	for n := 0; ; n++ {
		err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			for topic, msgs := range s.events(time.Duration(n) * tick) {
				if err := client.AddMessages(ctx, tx, topic, msgs); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("add the demo's traffic: %w", err)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

type shop struct{ lastOrder int }

// events returns the messages of the tick that comes elapsed after opening.
// The first tick has one of each kind of trouble, so that there is something to look at.
func (s *shop) events(elapsed time.Duration) map[string][]pgoutbox.MessageOpts {
	out := map[string][]pgoutbox.MessageOpts{}
	add := func(topic string, msg pgoutbox.MessageOpts) { out[topic] = append(out[topic], msg) }

	busy := 1 + math.Sin(elapsed.Seconds()/8)
	for range int(1 + 3*busy + 2*rand.Float64()) {
		customer := 100 + rand.IntN(200)
		add(orders, s.order(customer, "EUR"))
		add(ledger, event("payment.captured", "", `{"order":%d,"cents":%d}`, s.lastOrder, 500+rand.IntN(20_000)))
		add(webhooks, event("order.placed", "", `{"order":%d,"merchant":%d}`, s.lastOrder, rand.IntN(40)))
		if rand.IntN(3) == 0 {
			add(emails, s.email("receipt", customer, "example.com"))
		}
		if rand.IntN(20) == 0 {
			reminder := s.email("review-request", customer, "example.com")
			reminder.Delay = 2 * time.Minute
			add(emails, reminder)
		}
	}
	if elapsed%(3*time.Minute) == 0 {
		add(orders, s.order(42, unknownCurrency))
	}
	if elapsed%(5*time.Second) == 0 {
		add(orders, s.order(42, "EUR"))
	}
	if elapsed < 4*tick || elapsed%time.Minute == 0 {
		add(emails, s.email("receipt", 300+rand.IntN(100), closedDomain))
	}
	if elapsed == 0 {
		// It has no consumer. Ready from the start, its age would flatten the lag chart.
		report := event("report.requested", "", `{"report":"revenue","format":"csv"}`)
		report.Delay = 10 * time.Minute
		add(reports, report)
	}
	return out
}

func (s *shop) order(customer int, currency string) pgoutbox.MessageOpts {
	s.lastOrder++
	return event("order.placed", fmt.Sprint("customer-", customer),
		`{"order":%d,"customer":%d,"currency":%q,"items":[{"sku":"TEA-%03d","quantity":%d}]}`,
		s.lastOrder, customer, currency, rand.IntN(60), 1+rand.IntN(4))
}

func (s *shop) email(template string, customer int, domain string) pgoutbox.MessageOpts {
	return event("email.requested", "", `{"to":"customer-%d@%s","template":%q,"data":{"order":%d,"locale":"en-GB"}}`,
		customer, domain, template, s.lastOrder)
}

func event(kind, key, format string, args ...any) pgoutbox.MessageOpts {
	return pgoutbox.MessageOpts{
		Key: key, Payload: fmt.Appendf(nil, format, args...),
		Headers: map[string]string{"content-type": "application/json", "type": kind},
	}
}
