package relay

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"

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
	// Connecting takes long if the server is silent, so only the options are checked now.
	for _, opt := range opts {
		if err := opt(new(natsgo.Options)); err != nil {
			return nil, nil, err
		}
	}
	l := &natsLink{link: d, opts: opts, turn: make(chan struct{}, 1)}
	go func() { _, _ = l.open(context.Background()) }() // A flush tries again, and reports any failure.
	return l, l.close, nil
}

// natsLink is a flusher that replaces its connection once that has closed. The client
// reconnects after an outage, but gives up for good after most protocol errors.
type natsLink struct {
	link
	opts []natsgo.Option

	// turn guards flusher, and is held while connecting. It is a lock that can be waited for with a context.
	turn    chan struct{}
	flusher *nats.Flusher
	conn    atomic.Pointer[natsgo.Conn]
	closed  atomic.Bool
}

func (l *natsLink) Flush(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
	flusher, err := l.open(ctx)
	if err != nil {
		return pgoutbox.Unavailable(fmt.Errorf("connect to NATS: %w", err))
	}
	return flusher.Flush(ctx, msgs)
}

// open returns the flusher, on a new connection if need be.
func (l *natsLink) open(ctx context.Context) (*nats.Flusher, error) {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	switch conn := l.conn.Load(); {
	case l.closed.Load():
		return nil, natsgo.ErrConnectionClosed
	case conn == nil:
	case conn.IsClosed():
		l.log.Warn().Err(conn.LastError()).Msg("NATS closed the connection; opening another")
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
	if l.conn.Store(conn); l.closed.Load() { // close came while it was connecting.
		conn.Close()
	}
	return l.flusher, nil
}

// close waits for nothing, since the client holds its own lock while it tries a silent server.
func (l *natsLink) close() {
	l.closed.Store(true)
	if conn := l.conn.Load(); conn != nil {
		go conn.Close()
	}
}
