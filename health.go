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

// Health says whether a client's background work is succeeding. That work retries its
// errors and never returns them, so this is how a service finds out. A field is set once
// its work has failed several times in a row (see [WithHealthThreshold]), and one success
// clears it. Work that has stopped, because the context given to [New] or [NewPGPubSub]
// has ended, is reported at once.
type Health struct {
	// Consume is a failure of the database while taking a batch, committing it or
	// polling.
	Consume error
	// Heartbeat is a failure of the regular write that shows other clients that this one
	// is alive. If it lasts, they take over its exclusive topics: see
	// [WithLeaseDuration].
	Heartbeat error
	// Maintenance is a failure to expire messages or delete old records (see
	// [WithMaintenance]), or says that the outbox's tables are not there yet.
	Maintenance error
	// Listener says that the wake-ups of [NewPGPubSub] are not arriving. Polling
	// still delivers, but later.
	Listener error
	// Destinations has an error for each topic that this client is not delivering.
	// Restarting the process would not help, so Err leaves them out. A topic is listed
	// if:
	//   - it is [TopicFailing];
	//   - one of its flushes has run for a minute, or for half its timeout; or
	//   - it is exclusive and has no holder, while this client subscribes to it as
	//     shared.
	//
	// A pattern whose batches all fail is listed too.
	Destinations map[string]error
	// Findings says, for each topic in Destinations, what is wrong and what to do. It
	// comes from what this client has seen itself, so Since is never before the client
	// started.
	Findings map[string]Finding
}

// Err joins the errors in Consume, Heartbeat, Maintenance and Listener. It is nil if the
// client is ready for work.
//
// It leaves out one kind of Listener error: that of a connection which works but hears no
// wake-ups, as behind a pooler in transaction mode. Polling still delivers then, and no
// restart would help.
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

// Health reports whether this client is working. It does not touch the database, so it is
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

// HealthHandler serves [Client.Health] in plain text, for a readiness probe. The status
// is 200 while [Health.Err] is nil and the client is open, and 503 otherwise. Whatever
// the status, the body lists the topics that are not being delivered, and says if
// wake-ups are not being heard.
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

// WithHealthThreshold sets how many failures in a row it takes for [Client.Health] to
// report one. The default is 5. Lower it to hear of trouble sooner, and raise it if a
// brief outage of the database should not take your service out of rotation.
func WithHealthThreshold(failures int) OutboxOpt {
	return func(c *config) error {
		c.healthThreshold = failures
		return limits.AtLeast("WithHealthThreshold", failures, 1)
	}
}
