// Package nats delivers outbox messages to NATS JetStream: to one subject with
// [New], or to a subject chosen for each message with [NewRouted].
//
// The event id is the Nats-Msg-Id, so the stream drops a resend within its
// duplicate window. Another copy of the same event, from a fan-out or a replay,
// gets an id of its own, so that it is stored too. The headers pgoutbox-event-id,
// pgoutbox-copy-id, pgoutbox-topic and pgoutbox-key go with the message's own.
//
// Different keys are pipelined. Within a key, each message waits for the
// acknowledgement of the one before. JetStream's Nats-Expected headers could guard
// a pipeline, but they stay on the stored message. A stream that later gets it,
// by republishing or as a source, checks them again and silently drops it.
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

// WithTimeout sets how long to wait for the stream to acknowledge: 30 s by default.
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

// NewRouted is [New] with a subject for each message, which the function chooses. It
// may be called from several goroutines at once, and again for each retry.
//
// A key's order holds across its subjects. An error or a panic of the function fails
// that message alone, and may be marked, as by [pgoutbox.Permanent]. A subject that is
// malformed, or belongs to the server (such as any that starts with $), makes a dead
// letter. One that has no stream, a full one or no permission snoozes only its own
// messages, until it is repaired.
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

// Flush publishes msgs, and names those that no stream acknowledged.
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
