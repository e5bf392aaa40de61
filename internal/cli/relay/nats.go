package relay

import (
	"fmt"
	"strings"
	"sync"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/nats"
)

func openNATS(d link) (pgoutbox.Flusher, func(), error) {
	// A flush sees only that the connection is down. These say why.
	report := func(_ *natsgo.Conn, err error) {
		if d.connecting(); err != nil {
			d.log.Warn().Err(err).Msg("NATS connection trouble")
		}
	}
	opts := []natsgo.Option{
		natsgo.Name(clientName),
		natsgo.Timeout(dialTimeout),
		natsgo.RetryOnFailedConnect(true),
		natsgo.MaxReconnects(-1),
		natsgo.IgnoreAuthErrorAbort(),
		natsgo.UserInfo(d.Username, d.Password),
		natsgo.Token(d.Token),
		natsgo.DisconnectErrHandler(report),
		natsgo.ReconnectErrHandler(report),
		natsgo.ErrorHandler(func(conn *natsgo.Conn, _ *natsgo.Subscription, err error) { report(conn, err) }),
	}
	if d.TLS != nil {
		opts = append(opts, natsgo.Secure(d.TLS))
	}
	if d.CredentialsFile != "" {
		opts = append(opts, natsgo.UserCredentials(d.CredentialsFile))
	}
	l := &natsLink{link: d, opts: opts}
	_, err := l.open()
	return l, l.close, err
}

// natsLink is a flusher that replaces its connection once that has closed. The client
// reconnects after an outage, but gives up for good after most protocol errors.
type natsLink struct {
	link
	opts []natsgo.Option

	mu      sync.Mutex
	conn    *natsgo.Conn
	flusher *nats.Flusher
	closed  bool
}

func (l *natsLink) Flush(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
	flusher, err := l.open()
	if err != nil {
		return pgoutbox.Unavailable(fmt.Errorf("connect to NATS: %w", err))
	}
	return flusher.Flush(ctx, msgs)
}

// open returns the flusher, on a new connection if need be.
func (l *natsLink) open() (*nats.Flusher, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.closed:
		return nil, natsgo.ErrConnectionClosed
	case l.conn == nil:
	case l.conn.IsClosed():
		l.log.Warn().Err(l.conn.LastError()).Msg("NATS closed the connection; opening another")
	default:
		return l.flusher, nil
	}
	conn, err := natsgo.Connect(strings.Join(l.Addresses, ","), l.opts...)
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(conn)
	if err == nil && l.Template != nil {
		l.flusher, err = nats.NewRouted(js, l.Template.Fill)
	} else if err == nil {
		l.flusher, err = nats.New(js, l.Target)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	l.conn = conn
	return l.flusher, nil
}

func (l *natsLink) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	if l.conn != nil {
		l.conn.Close()
	}
}
