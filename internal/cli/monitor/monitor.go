// Package monitor serves the dashboard, Prometheus metrics and health probes
// of one or several clients.
//
// Addresses are bound at once, so that a bad one stops the command before it starts
// any work. Clients are added later, as their databases are reached.
//
// The dashboard shows payloads, so an address that other machines could reach is
// refused unless there is a token. The two probes answer anyone, but /readyz gives
// its reasons only to those who may see the dashboard. A second address can serve the
// metrics and probes alone, to anyone, so that a scraper needs no such token.
//
// There is one lock, Monitor.mu, for the list of clients. A request copies the
// list and lets go of the lock before it does any work, so a slow database cannot
// hold up [Monitor.Add] or another request.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"

	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/dashboard"
	"github.com/pgoutbox/pgoutbox/internal/support/access"
	"github.com/pgoutbox/pgoutbox/outboxotel"
)

// TokenEnv names the variable that commands read the token from. A flag would
// show it in the process list.
const TokenEnv = "PGOUTBOX_TOKEN"

// Config says where to serve the dashboard, and who may do what there.
type Config struct {
	// Listen is host:port. Any host but a loopback one needs a Token.
	Listen string
	// Token, when set, is required for everything but the probes.
	Token    string
	ReadOnly bool
	// Groups has the patterns whose topics share one set of series in the metrics.
	Groups []string
	Logger zerolog.Logger
}

// Monitor is one or two bound addresses, and the clients to show on them.
type Monitor struct {
	cfg  Config
	gate access.Gate
	// Either listener may be nil.
	dashboardListener, metricsListener net.Listener

	meters  *sdkmetric.MeterProvider
	metrics http.Handler
	// reloadFailing is a gauge that only a relay sets.
	reloadFailing metric.Int64Gauge

	watching     context.Context // Outlives any one call: Add starts watchers, Close ends them.
	stopWatching context.CancelFunc
	watchers     sync.WaitGroup

	mu      sync.Mutex
	sources []source
	// expected has the names that are still to be added.
	expected map[string]bool
	// numbers gives each name its URL. It keeps those that are removed, so that an open
	// page never comes to act on a database of another name.
	numbers map[string]int
}

type source struct {
	Name      string
	Number    int
	client    *pgoutbox.Client
	dashboard http.Handler // nil if there is no address for it
	unwatch   context.CancelFunc
}

// New returns a monitor that has no address yet.
func New(cfg Config) (*Monitor, error) {
	m := &Monitor{cfg: cfg, gate: access.Gate{Token: cfg.Token}, expected: map[string]bool{}, numbers: map[string]int{}}
	var err error
	if m.meters, m.metrics, err = newPrometheus(); err != nil {
		return nil, err
	}
	if err := m.createGauges(); err != nil {
		return nil, err
	}
	// The default handler would write to standard error in a format of its own.
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { cfg.Logger.Warn().Err(err).Msg("metrics are incomplete") }))
	m.watching, m.stopWatching = context.WithCancel(context.Background())
	return m, nil
}

// Listen returns a monitor that has bound the dashboard's address.
func Listen(cfg Config) (*Monitor, error) {
	m, err := New(cfg)
	if err != nil {
		return nil, err
	}
	if err := m.BindDashboard(); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// Observer returns what to give the named client, for its work to show in /metrics.
func (m *Monitor) Observer(name string) (pgoutbox.Observer, error) {
	observer, err := m.observer(name)
	if err != nil {
		return nil, err
	}
	return observer, nil
}

func (m *Monitor) observer(name string) (*outboxotel.Observer, error) {
	if name == "" {
		return nil, errors.New("a monitored client needs a name")
	}
	return outboxotel.New(outboxotel.WithMeterProvider(m.meters), outboxotel.WithTracerProvider(noop.NewTracerProvider()),
		outboxotel.WithAttributes(attribute.String("source", name)), outboxotel.WithTopicGroups(m.cfg.Groups...))
}

// Add shows a client in the dashboard, the gauges and /readyz.
func (m *Monitor) Add(name string, client *pgoutbox.Client) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if slices.ContainsFunc(m.sources, func(s source) bool { return s.Name == name }) {
		return fmt.Errorf("two monitored clients are named %q", name)
	}
	pages, err := m.newDashboard(name, client)
	if err != nil {
		return err
	}
	observer, err := m.observer(name)
	if err != nil {
		return err
	}
	stopGauges, err := observer.Watch(client)
	if err != nil {
		return err
	}
	if _, known := m.numbers[name]; !known {
		m.numbers[name] = len(m.numbers)
	}
	watching, unwatch := context.WithCancel(m.watching)
	added := source{Name: name, Number: m.numbers[name], client: client, unwatch: unwatch}
	if pages != nil {
		added.dashboard = pages
		m.watchers.Go(func() { pages.Record(watching) })
	}
	m.watchers.Go(func() {
		<-watching.Done()
		_ = stopGauges() // It waits for a scrape that is under way, and cannot fail.
	})
	delete(m.expected, name)
	m.sources = append(m.sources, added)
	slices.SortFunc(m.sources, func(a, b source) int { return a.Number - b.Number })
	return nil
}

// newDashboard returns nil if there is no address to show one at.
func (m *Monitor) newDashboard(name string, client *pgoutbox.Client) (*dashboard.Handler, error) {
	if m.dashboardListener == nil {
		return nil, nil
	}
	opts := []dashboard.Option{dashboard.WithName(name), dashboard.WithLogger(m.cfg.Logger)}
	if m.cfg.Token != "" {
		opts = append(opts, dashboard.WithToken(m.cfg.Token))
	}
	if m.cfg.ReadOnly {
		opts = append(opts, dashboard.WithReadOnly())
	}
	return dashboard.New(client, opts...)
}

// Remove undoes [Monitor.Expect] and [Monitor.Add]. It waits for nothing.
func (m *Monitor) Remove(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.expected, name)
	if i := slices.IndexFunc(m.sources, func(s source) bool { return s.Name == name }); i >= 0 {
		m.sources[i].unwatch()
		m.sources = slices.Delete(m.sources, i, i+1)
	}
}

func (m *Monitor) currentSources() []source {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.sources)
}

func (m *Monitor) namesEverAdded() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.numbers)
}

// Close frees the addresses and stops using the clients. It may be called twice.
func (m *Monitor) Close() error {
	m.stopWatching()
	m.watchers.Wait()
	_ = m.meters.Shutdown(context.Background()) // Fails only when repeated: a pull exporter has nothing to flush.
	return errors.Join(unbind(m.dashboardListener), unbind(m.metricsListener))
}
