// Package nats delivers outbox messages to NATS JetStream, through your own connection.
// [New] returns a flusher for one subject, and [NewRouted] one that chooses a subject for
// each message. Give it to the outbox:
//
//	flusher, err := nats.New(js, "order-events")
//	if err != nil {
//		return err
//	}
//	outbox.AddFlusher("orders", flusher)
//
// # What a receiver gets
//
// The payload is the data. The message has its own headers, and pgoutbox-event-id,
// pgoutbox-copy-id, pgoutbox-topic and pgoutbox-key. Use pgoutbox-event-id to recognize a
// repeat.
//
// The event id is also sent as the Nats-Msg-Id. So if a message is sent twice within the
// stream's duplicate window, the stream drops the second. A fan-out or a replay makes a
// copy of an event on purpose. Such a copy gets another Nats-Msg-Id, so that it is stored
// too.
//
// # Order
//
// A message counts as delivered once a stream has acknowledged it. Messages with
// different keys are sent without waiting for each other. Within a key, each waits for
// the acknowledgement of the one before, so one key gets one message per round trip.
//
// JetStream's Nats-Expected headers could keep the order without that wait. The flusher
// does not use them, because they stay on the stored message. A stream that later gets
// it, by republishing or as a source, would check them again and silently drop it.
//
// # Failure
//
// If the server is down, or the stream is missing or full, the error is
// [pgoutbox.Unavailable]. The outbox then waits and tries again, and no message uses up
// an attempt. A message that is too large becomes a dead letter.
package nats

import (
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
)

// Flusher publishes messages to one subject, or to a subject chosen for each. It is
// safe for concurrent use.
type Flusher struct {
	publishers *publishers
	js         jetstream.JetStream
	subjects   send.Targets
	timeout    time.Duration
	stored     *storedCopies
}

// Option adjusts a [Flusher].
type Option func(*Flusher)

// WithTimeout sets how long a flush waits for the stream to acknowledge. The default is
// 30 seconds. Lower it to notice an outage sooner. A message whose acknowledgement comes
// too late is sent again.
func WithTimeout(d time.Duration) Option { return func(f *Flusher) { f.timeout = d } }

// New returns a flusher that publishes to subject, which some stream must
// capture. It does not contact the server, and never closes the connection.
//
// Connect with nats.MaxReconnects(-1): by default a connection gives up for
// good after about two minutes without a server.
func New(js jetstream.JetStream, subject string, opts ...Option) (*Flusher, error) {
	if err := checkSubject(subject); err != nil {
		return nil, fmt.Errorf("nats: %w", err)
	}
	return newFlusher(js, send.Fixed(subject), opts)
}

// NewRouted is [New] with a subject for each message, which the function chooses. The
// function may be called from several goroutines at once, and again for each retry. A
// key's order holds across its subjects.
//
// If the function returns an error or panics, only that message fails. The error may be
// wrapped, as by [pgoutbox.Permanent]. If it returns a subject that is malformed, or
// belongs to the server (such as any that starts with $), the message becomes a dead
// letter. If the subject has no stream or a full one, or is forbidden, its messages wait
// until that is repaired, as after [pgoutbox.Snooze], and those for other subjects go on.
func NewRouted(js jetstream.JetStream, subject func(*pgoutbox.Message) (string, error), opts ...Option) (*Flusher, error) {
	if subject == nil {
		return nil, errors.New("nats: the subject function is nil")
	}
	check := func(subject string) error { return checkChosenSubject(subject, apiPrefix(js)) }
	return newFlusher(js, send.Routed("nats subject", subject, check), opts)
}

func newFlusher(js jetstream.JetStream, subjects send.Targets, opts []Option) (*Flusher, error) {
	f := &Flusher{js: js, subjects: subjects, timeout: send.DefaultTimeout}
	for _, opt := range opts {
		opt(f)
	}
	err := f.check()
	if err == nil {
		f.publishers, err = newPublishers(js.Conn(), f.timeout)
	}
	if err != nil {
		return nil, fmt.Errorf("nats: %w", err)
	}
	f.stored = newStoredCopies(js)
	return f, nil
}

func (f *Flusher) check() error {
	if f.js == nil || f.js.Conn() == nil {
		return errors.New("the JetStream client or its connection is nil")
	}
	return send.CheckTimeout(f.timeout)
}

// Flush implements [pgoutbox.Flusher]. Its error says which messages no stream
// acknowledged.
func (f *Flusher) Flush(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
	return send.Plan{
		Targets: f.subjects,
		Name:    func(subject string) string { return "nats subject " + subject },
		Timeout: f.timeout,
		Round:   f.publish,
		Ping:    f.js.Conn().FlushWithContext,
		// A copy is published a second time, after the rest of its round.
		Reorders: true,
	}.Flush(ctx, msgs)
}
