package integration

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestSlogHearsTheClientAndItsPubSub(t *testing.T) {
	f := inOwnDatabase(t)
	wakeUps, err := pgoutbox.NewPGPubSub(f.ctx, f.pool)
	noError(t, err)
	var log syncBuffer
	logger := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	f = f.start(slowRetry, pgoutbox.WithPubSub(wakeUps), pgoutbox.WithSlog(logger))
	f.AddFlusher(topic, failingWith(errBoom))
	f.add(topic, plain("a secret")...)
	f.subscribe(topic)

	pgtest.Eventually(t, "the failure in the log", func() bool { return strings.Contains(log.String(), "will be retried") })
	mentions(t, errors.New(log.String()), "level=WARN", "attempt=1", "error=boom", "topic="+topic)
	pgtest.Eventually(t, "the listener's line in the log", func() bool {
		f.exec("SELECT pg_notify('pgoutbox_pubsub', 'no wake-up')")
		return strings.Contains(log.String(), "ignored a notification")
	})
	equal(t, "whether the payload is logged", strings.Contains(log.String(), "secret"), false)

	_, err = pgoutbox.New(f.ctx, f.pool, pgoutbox.WithSlog(nil))
	isError(t, err, pgoutbox.ErrInvalidOption)
}
