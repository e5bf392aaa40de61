package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
)

// statusError is an ordinary error type, whose methods panic on a nil pointer.
type statusError struct{ cause error }

func (e *statusError) Error() string { return "bad status: " + e.cause.Error() }
func (e *statusError) Unwrap() error { return e.cause }

// nilPointerFlushers fail the message "bad" with a nil pointer, in each way that one can reach the outbox.
func nilPointerFlushers() map[string]pgoutbox.Flusher {
	var pointer *statusError
	flushers := map[string]pgoutbox.Flusher{}
	for name, wrap := range map[string]func(error) error{
		"bare":       func(err error) error { return err },
		"Permanent":  pgoutbox.Permanent,
		"fmt.Errorf": func(err error) error { return fmt.Errorf("post: %w", err) },
		"Join":       func(err error) error { return errors.Join(errBoom, err) },
	} {
		e := rejecting(wrap(pointer))
		flushers[name+" from a flusher"] = e.allOrNothing()
		flushers[name+" from EachMessage"] = e.oneByOne()
		flushers[name+" from a concurrent EachMessage"] = pgoutbox.EachMessage(e.send, pgoutbox.WithEachConcurrency(2))
		flushers[name+" in Failures"] = failNamed(wrap(pointer), "bad")
	}
	return flushers
}

// textReader is an observer that reads each flush's error, as a tracer does.
type textReader struct{ eventLog }

func (r *textReader) FlushStarted(ctx context.Context, _ string, _ []*pgoutbox.Message) (context.Context, func(error)) {
	return ctx, func(err error) {
		if err != nil {
			r.span(err.Error())
		}
	}
}

func TestNilPointerAsAnErrorIsAFailedAttempt(t *testing.T) {
	f := setup(t, pgoutbox.WithRetry(retryAtOnce(2)), pgoutbox.WithLogger(zerolog.New(&syncBuffer{})), pgoutbox.WithObserver(&textReader{}))
	flushers := nilPointerFlushers()
	for name, flusher := range flushers {
		f.add(name, plain("a", "bad", "b")...)
		f.AddFlusher(name, flusher)
		f.subscribe(name)
	}
	f.waitDrained()

	for name := range flushers {
		dead := f.dead(name)
		sequence(t, name+": dead letters", deadPayloads(dead), "bad")
		equal(t, name+": has a last error", dead[0].LastError != "", true)
		if !strings.HasPrefix(name, "Permanent") {
			equal(t, name+": attempts", dead[0].Attempts, 2)
		}
	}
}

func TestNilPointerAsAnErrorIsSafeForTheCallerToInspect(t *testing.T) {
	f := setup(t, pgoutbox.WithHealthThreshold(1))
	for name, flusher := range nilPointerFlushers() {
		f.add(name, plain("bad")...)
		f.AddFlusher(name, flusher)
		_, err := f.ProcessMessages(f.ctx, name)
		mentions(t, err, name)
		equal(t, name+": is another error", errors.Is(err, context.Canceled), false)
	}
	f.readyz(http.StatusOK)
}
