package monitor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pgoutbox/pgoutbox/internal/support/access"
)

const shutdownGrace = 5 * time.Second

// BindDashboard binds the address of the [Config], which serves everything.
func (m *Monitor) BindDashboard() (err error) {
	cfg := m.cfg
	if err := checkAddress(cfg.Listen); err != nil {
		return err
	}
	if cfg.Token != "" {
		if err := access.CheckToken(cfg.Token); err != nil {
			return fmt.Errorf("%s: %w", TokenEnv, err)
		}
	} else if !access.IsLoopback(cfg.Listen) {
		return fmt.Errorf("other machines could reach %q, so it needs a token: set %s, or listen on 127.0.0.1", cfg.Listen, TokenEnv)
	}
	m.dashboardListener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", cfg.Listen)
	return err
}

// BindMetrics binds an address that serves only the metrics and the probes, to anyone.
func (m *Monitor) BindMetrics(address string) (err error) {
	if err := checkAddress(address); err != nil {
		return err
	}
	m.metricsListener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", address)
	return err
}

func checkAddress(address string) error {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return fmt.Errorf("the listen address must be host:port, like 127.0.0.1:8080: %w", err)
	}
	return nil
}

// URL returns the dashboard's address, or "" if it has none.
func (m *Monitor) URL() string { return urlOf(m.dashboardListener) }

// MetricsURL returns the address of [Monitor.BindMetrics], or "" if there is none.
func (m *Monitor) MetricsURL() string { return urlOf(m.metricsListener) }

func urlOf(listener net.Listener) string {
	if listener == nil {
		return ""
	}
	return "http://" + listener.Addr().String()
}

// Serve answers requests until ctx ends, and then closes the Monitor.
func (m *Monitor) Serve(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	if m.dashboardListener != nil {
		group.Go(func() error { return serve(ctx, m.dashboardListener, m.dashboardRoutes()) })
	}
	if m.metricsListener != nil {
		group.Go(func() error { return serve(ctx, m.metricsListener, m.metricsRoutes()) })
	}
	return errors.Join(group.Wait(), m.Close())
}

func serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	ended := make(chan error, 1)
	go func() { ended <- server.Serve(listener) }()
	select {
	case err := <-ended:
		return errors.Join(fmt.Errorf("serve on %s: %w", listener.Addr(), err), server.Close())
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	if server.Shutdown(grace) != nil {
		_ = server.Close() // Cuts off the requests that outstayed the grace.
	}
	<-ended
	return nil
}

// unbind closes a listener, which may be nil or closed already.
func unbind(listener net.Listener) error {
	if listener == nil {
		return nil
	}
	if err := listener.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}
