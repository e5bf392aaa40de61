// Package monitor serves the dashboard, Prometheus metrics and health probes
// of one or several clients from one address.
//
// [Listen] binds the address at once, so that a bad one stops the command before
// it starts any work. Clients are added later, as their databases are reached.
//
// The dashboard shows payloads, so an address that other machines could reach is
// refused unless there is a token. The two probes answer anyone, but /readyz gives
// its reasons only to those who may see the dashboard.
//
// There is one lock, Monitor.mu, for the list of clients. A request copies the
// list and lets go of the lock before it does any work, so a slow database cannot
// hold up [Monitor.Add] or another request. The list only grows, which lets a
// client's place in it serve as its URL.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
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

const shutdownGrace = 5 * time.Second

// Config says where to listen and who may do what.
type Config struct {
	// Listen is host:port. Any host but a loopback one needs a Token.
	Listen string
	// Token, when set, is required for everything but the probes.
	Token    string
	ReadOnly bool
	Logger   zerolog.Logger
}

// Monitor is a bound address, and the clients to show on it.
type Monitor struct {
	cfg      Config
	gate     access.Gate
	listener net.Listener
	meters   *sdkmetric.MeterProvider
	metrics  http.Handler

	recording     context.Context // Outlives any one call: Add starts recorders, Close ends them.
	stopRecording context.CancelFunc
	recorders     sync.WaitGroup

	mu      sync.Mutex
	sources []source
}

type source struct {
	Name      string
	client    *pgoutbox.Client
	dashboard http.Handler
}

// Listen checks cfg and binds its address.
func Listen(cfg Config) (*Monitor, error) {
	if _, _, err := net.SplitHostPort(cfg.Listen); err != nil {
		return nil, fmt.Errorf("the listen address must be host:port, like 127.0.0.1:8080: %w", err)
	}
	if cfg.Token != "" {
		if err := access.CheckToken(cfg.Token); err != nil {
			return nil, fmt.Errorf("%s: %w", TokenEnv, err)
		}
	} else if !access.IsLoopback(cfg.Listen) {
		return nil, fmt.Errorf("other machines could reach %q, so it needs a token: set %s, or listen on 127.0.0.1", cfg.Listen, TokenEnv)
	}
	m := &Monitor{cfg: cfg, gate: access.Gate{Token: cfg.Token}}
	var err error
	if m.meters, m.metrics, err = newPrometheus(); err != nil {
		return nil, err
	}
	if m.listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", cfg.Listen); err != nil {
		return nil, err
	}
	// The default handler would write to standard error in a format of its own.
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { cfg.Logger.Warn().Err(err).Msg("metrics are incomplete") }))
	m.recording, m.stopRecording = context.WithCancel(context.Background())
	return m, nil
}

// URL returns the address that was bound.
func (m *Monitor) URL() string { return "http://" + m.listener.Addr().String() }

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
		outboxotel.WithAttributes(attribute.String("source", name)))
}

// Add shows a client in the dashboard, the gauges and /readyz.
func (m *Monitor) Add(name string, client *pgoutbox.Client) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if slices.ContainsFunc(m.sources, func(s source) bool { return s.Name == name }) {
		return fmt.Errorf("two monitored clients are named %q", name)
	}
	opts := []dashboard.Option{dashboard.WithName(name), dashboard.WithLogger(m.cfg.Logger)}
	if m.cfg.Token != "" {
		opts = append(opts, dashboard.WithToken(m.cfg.Token))
	}
	if m.cfg.ReadOnly {
		opts = append(opts, dashboard.WithReadOnly())
	}
	pages, err := dashboard.New(client, opts...)
	if err != nil {
		return err
	}
	observer, err := m.observer(name)
	if err != nil {
		return err
	}
	// Shutting the provider down ends the watch.
	if _, err := observer.Watch(client); err != nil {
		return err
	}
	m.sources = append(m.sources, source{Name: name, client: client, dashboard: pages})
	m.recorders.Go(func() { pages.Record(m.recording) })
	return nil
}

func (m *Monitor) currentSources() []source {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.sources)
}

// Serve answers requests until ctx ends, and then closes the Monitor.
func (m *Monitor) Serve(ctx context.Context) error {
	server := &http.Server{Handler: m.routes(), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	ended := make(chan error, 1)
	go func() { ended <- server.Serve(m.listener) }()
	select {
	case err := <-ended:
		return errors.Join(fmt.Errorf("serve on %s: %w", m.listener.Addr(), err), server.Close(), m.Close())
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	if server.Shutdown(grace) != nil {
		_ = server.Close() // Cuts off the requests that outstayed the grace.
	}
	<-ended
	return m.Close()
}

// Close frees the address and stops using the clients. It may be called twice.
func (m *Monitor) Close() error {
	m.stopRecording()
	m.recorders.Wait()
	_ = m.meters.Shutdown(context.Background()) // Fails only when repeated: a pull exporter has nothing to flush.
	if err := m.listener.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}
