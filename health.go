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
// success clears it. A loop that has stopped, because the context given to [New] or
// [NewPGPubSub] has ended, is reported at once.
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
	// Destinations has an error for each topic that this client is not delivering: one that is
	// [TopicFailing], has a flush that has run for a minute or half its timeout, or is exclusive
	// with no holder while this client subscribes to it as shared. A pattern whose batches all
	// fail is listed too. Restarting the process would not help, so Err leaves them out.
	Destinations map[string]error
	// Findings has the diagnosis of each topic in Destinations, as far as this client can see
	// without the database. So its Since does not go back to before the client started.
	Findings map[string]Finding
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
	if c.life.Stage() == lifecycle.Open && c.life.BackgroundStopped() {
		h.Heartbeat, h.Maintenance = errContextEnded, errContextEnded
	}
	troubles, err := c.consumer.Health(threshold)
	if h.Consume = err; len(troubles) > 0 {
		h.Destinations, h.Findings = map[string]error{}, map[string]Finding{}
	}
	for topic, trouble := range troubles {
		h.Destinations[topic], h.Findings[topic] = trouble.Err, newFinding(trouble.Finding)
	}
	return h
}

var errContextEnded = errors.New("the context given to New has ended, which stopped the client's background work: " +
	"pass one that lasts as long as the client")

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
		body += listFindings(h)
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		w.WriteHeader(status)
		_, _ = w.Write([]byte(body)) // The prober may have gone.
	})
}

// listFindings has a line for each of the first few troubled topics. A pattern can have thousands.
func listFindings(h Health) (text string) {
	const most = 20
	for i, topic := range slices.Sorted(maps.Keys(h.Findings)) {
		switch f := h.Findings[topic]; {
		case i == most:
			return text + fmt.Sprintf("and %d more topics\n", len(h.Findings)-most)
		case f.State == TopicFailing:
			text += fmt.Sprintf("the destination of %q is failing: %.200q\n", topic, h.Destinations[topic])
		default:
			text += fmt.Sprintf("topic %q is in state %s: %s %s\n", topic, f.State, f.Summary, f.Advice)
		}
	}
	return text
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
