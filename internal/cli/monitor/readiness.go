package monitor

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pgoutbox/pgoutbox"
)

const probeTimeout = 5 * time.Second

// mostListed bounds the topics that /readyz names for each source. A pattern can have thousands that fail.
const mostListed = 20

// serveReadiness needs no token, since probes have none. The reasons can name
// hosts and topics, so they are only for those who may see the dashboard.
func (m *Monitor) serveReadiness(w http.ResponseWriter, r *http.Request, withReasons bool) {
	ctx, cancel := context.WithTimeout(r.Context(), probeTimeout)
	defer cancel()
	sources := m.currentSources()
	ready, notes := make([]bool, len(sources)), make([]string, len(sources))
	var checks sync.WaitGroup
	for i, s := range sources {
		checks.Go(func() { ready[i], notes[i] = s.check(ctx) })
	}
	checks.Wait()

	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	body := "ready\n"
	if len(sources) == 0 || slices.Contains(ready, false) {
		w.WriteHeader(http.StatusServiceUnavailable)
		body = "not ready\n"
	}
	if withReasons {
		for _, name := range m.stillExpected() {
			notes = append(notes, fmt.Sprintf("source %q: not connected yet; the log says why\n", name))
		}
		body += strings.Join(notes, "")
	}
	_, _ = io.WriteString(w, body)
}

// check quotes what it reports, as that often ends up in a terminal.
func (s source) check(ctx context.Context) (ready bool, notes string) {
	health := s.client.Health()
	// Polling delivers without wake-ups, and a restart would not get them past a pooler.
	deafness := health.Listener
	health.Listener = nil
	err := health.Err()
	if err == nil {
		// A client with no work may not have noticed that its database is gone.
		_, err = s.client.HasWork(ctx, "readyz")
	}
	var lines strings.Builder
	if err != nil {
		fmt.Fprintf(&lines, "source %q: %q\n", s.Name, err)
	}
	if deafness != nil {
		fmt.Fprintf(&lines, "source %q: wake-ups are not arriving, so it polls: %q\n", s.Name, deafness)
	}
	troubled := slices.Sorted(maps.Keys(health.Findings))
	for _, topic := range troubled[:min(len(troubled), mostListed)] {
		if f := health.Findings[topic]; f.State == pgoutbox.TopicFailing {
			fmt.Fprintf(&lines, "source %q: the destination of %q is failing: %q\n", s.Name, topic, health.Destinations[topic])
		} else {
			fmt.Fprintf(&lines, "source %q: topic %q is in state %s: %s %s\n", s.Name, topic, f.State, f.Summary, f.Advice)
		}
	}
	if more := len(troubled) - mostListed; more > 0 {
		fmt.Fprintf(&lines, "source %q: and %d more; \"pgoutbox stats --problems\" lists them all\n", s.Name, more)
	}
	return err == nil, lines.String()
}
