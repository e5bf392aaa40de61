package pgoutbox

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/pgoutbox/pgoutbox/internal/notify"
	"github.com/pgoutbox/pgoutbox/internal/support/lifecycle"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// Health says whether a client's loops are working. They retry their errors and
// never return them, so this is how a service finds out. A field is set once its
// loop has failed several times in a row (see [WithHealthThreshold]), and one
// success clears it.
type Health struct {
	// Consume is a failure of the database while claiming, committing or polling.
	Consume error
	// Heartbeat is a failure to renew the client's session, which its leases depend on.
	Heartbeat error
	// Maintenance is a failure of expiry or retention, or tables that are not there yet.
	Maintenance error
	// Listener says that the wake-ups of [NewPGPubSub] are not arriving. Polling
	// still delivers, but later.
	Listener error
	// Destinations holds the last error of each topic whose flushes all fail. It also
	// has the topics with a flush that has run for a minute, or half its timeout.
	// Restarting the process would not help, so Err leaves them out.
	Destinations map[string]error
}

// Err joins the errors of the client's own loops. It is nil if the client is ready. It leaves
// out a listener that hears nothing behind a pooler: polling delivers, and no restart would help.
func (h Health) Err() error {
	if errors.Is(h.Listener, notify.ErrDeaf) {
		h.Listener = nil
	}
	named := func(loop string, err error) error {
		if err == nil {
			return nil
		}
		return fmt.Errorf("%s: %w", loop, err)
	}
	return errors.Join(named("consume", h.Consume), named("heartbeat", h.Heartbeat),
		named("maintenance", h.Maintenance), named("listener", h.Listener))
}

// Health reports on this client's loops. It does not touch the database, so it is
// cheap, and answers during an outage. For the topics themselves, see [Client.Stats].
func (c *Client) Health() Health {
	threshold := c.config.healthThreshold
	h := Health{
		Heartbeat:   c.session.Health.Err(threshold),
		Maintenance: c.maintainer.Health.Err(threshold),
		Listener:    c.wakeUps.ListenerErr(threshold),
	}
	h.Destinations, h.Consume = c.consumer.Health(threshold)
	return h
}

// HealthHandler serves [Client.Health] in plain text, for a readiness probe. The
// status is 200 while [Health.Err] is nil and the client is open, and 503 otherwise.
// Failing destinations, and a listener that hears nothing, are listed either way.
func (c *Client) HealthHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		h := c.Health()
		err := h.Err()
		if c.life.Stage() != lifecycle.Open {
			err = ErrClosed
		}
		status, body := http.StatusOK, "ok\n"
		if err != nil {
			status, body = http.StatusServiceUnavailable, fmt.Sprintf("not ready: %q\n", err)
		}
		if errors.Is(h.Listener, notify.ErrDeaf) {
			body += fmt.Sprintf("subscribers are polling: %q\n", h.Listener)
		}
		for _, topic := range slices.Sorted(maps.Keys(h.Destinations)) {
			body += fmt.Sprintf("the destination of %q is failing: %.200q\n", topic, h.Destinations[topic])
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		w.WriteHeader(status)
		_, _ = w.Write([]byte(body)) // The prober may have gone.
	})
}

// WithHealthThreshold sets how many failures in a row make a loop unhealthy. The
// default is 5. Lower it to hear of trouble sooner, and raise it if a brief outage
// of the database should not take your service out of rotation.
func WithHealthThreshold(failures int) OutboxOpt {
	return func(c *config) error {
		c.healthThreshold = failures
		return limits.AtLeast("WithHealthThreshold", failures, 1)
	}
}
