// Package nats delivers outbox messages to a NATS JetStream subject.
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
	"strings"
	"time"
	"unicode"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
)

// Flusher publishes messages to one subject. It is safe for concurrent use.
type Flusher struct {
	publishers *publishers
	js         jetstream.JetStream
	subject    string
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
	f := &Flusher{js: js, subject: subject, timeout: send.DefaultTimeout}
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

// maxSubject leaves room in the server's control line of 4,096 bytes. The
// server ends the connection over a longer line.
const maxSubject = 3800

func (f *Flusher) check() error {
	if f.js == nil || f.js.Conn() == nil {
		return errors.New("the JetStream client or its connection is nil")
	}
	if len(f.subject) > maxSubject {
		return fmt.Errorf("the subject is %d bytes long; the limit is %d", len(f.subject), maxSubject)
	}
	for token := range strings.SplitSeq(f.subject, ".") {
		if token == "" || token == "*" || token == ">" ||
			strings.ContainsFunc(token, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }) {
			return fmt.Errorf("cannot publish to %q: a subject has no empty part, wildcard or white space", f.subject)
		}
	}
	return send.CheckTimeout(f.timeout)
}

// Flush publishes msgs, and names those that the stream did not acknowledge.
func (f *Flusher) Flush(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
	return send.Plan{
		Name:    "nats subject " + f.subject,
		Timeout: f.timeout,
		Round:   f.publish,
		// A copy is published a second time, after the rest of its round.
		Reorders: true,
	}.Flush(ctx, msgs)
}
