package main

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/e2e/internal/history"
	"github.com/pgoutbox/pgoutbox/e2e/internal/wire"
)

const (
	callsAtOnce = 32
	// detachAfter is so short that on a busy machine some healthy calls are detached too.
	detachAfter = 20 * time.Millisecond
)

// detaching returns the flusher of the topics that detach their slow calls.
func (c *consumer) detaching() pgoutbox.Flusher {
	return pgoutbox.EachMessage(c.deliver, pgoutbox.WithEachConcurrency(callsAtOnce), pgoutbox.WithDetachAfter(detachAfter))
}

func (c *consumer) deliver(ctx context.Context, msg *pgoutbox.Message) error {
	var err error
	switch c.config.Topics[msg.Topic].Troubled[msg.Key] {
	case history.Slow:
		// It ignores ctx, so it can report a success for a call that has been given to another.
		err = c.awaitDestination(msg, func() bool { return false })
	case history.Hung:
		// Close waits for detached calls, so a clean shutdown has to give this one up.
		err = c.awaitDestination(msg, func() bool { return ctx.Err() != nil || c.stopping.Err() != nil })
	}
	if err != nil {
		return err
	}
	var own error
	err = c.offer(0, []*pgoutbox.Message{msg}, func(_ *pgoutbox.Message, err error) { own = err })
	return cmp.Or(err, own)
}

// awaitDestination waits until the destination is ready to look at msg.
func (c *consumer) awaitDestination(msg *pgoutbox.Message, giveUp func() bool) error {
	var call int
	c.call("Destination.Dial", wire.Call{Number: wire.Number(msg.Payload), ID: msg.ID, PID: os.Getpid()}, &call)
	defer c.call("Destination.HangUp", call, &struct{}{})
	for !giveUp() {
		var ready bool
		if c.call("Destination.Wait", call, &ready); ready {
			return nil
		}
	}
	return errTimedOut
}
