package webhook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/pgoutbox/pgoutbox"
)

var errNoResponse = errors.New("no response")

// target is where one message goes.
type target struct {
	url *url.URL
	id  endpointID // unset if there is only one URL
	credentials
}

func (f *Flusher) targetAt(u *url.URL) target { return target{url: u, credentials: f.common} }

// post sends one message, and returns its verdict.
func (f *Flusher) post(flush context.Context, u *url.URL, h http.Header, payload []byte) error {
	ctx, cancel := context.WithTimeout(flush, f.timeout)
	defer cancel()
	var sent atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn:      func(string) { sent.Store(false) },
		WroteHeaders: func() { sent.Store(true) },
	})

	req, err := http.NewRequestWithContext(ctx, http.MethodPost, u.String(), bytes.NewReader(payload))
	if err != nil {
		return f.unreachable(flush, withoutURL(err, u))
	}
	req.Header = h
	resp, err := f.client.Do(req)
	switch {
	case err == nil:
		defer func() { _ = resp.Body.Close() }()
		return f.judge(resp, u, time.Now())
	case isAboveHeaderLimit(err):
		return withoutURL(err, u) // It was not sent, but the server is well and the message is why.
	case sent.Load() && !errors.Is(flush.Err(), context.Canceled) && !isTLSAlert(err):
		// This message may be what hangs or crashes the handler, so it costs an attempt.
		// That holds at the flush's deadline too: the gate gave it most of the flush's
		// time, and if it went back for free it would hang every later flush as well.
		return fmt.Errorf("%w: %w", errNoResponse, withoutURL(err, u))
	default:
		return f.unreachable(flush, withoutURL(err, u))
	}
}

// unreachable returns the verdict of a request that could not be sent, which is
// not its message's fault.
func (f *Flusher) unreachable(flush context.Context, err error) error {
	switch {
	case f.routing != perCustomer:
		return pgoutbox.Unavailable(err) // Every message goes to that host.
	case errors.Is(flush.Err(), context.Canceled):
		return untried(err)
	case errors.Is(err, errNotPublic):
		return err // Like any URL that cannot be used, it costs an attempt.
	default:
		return pgoutbox.Snooze(err, minSnooze)
	}
}

// isAboveHeaderLimit finds the client's refusal to send more headers than an HTTP/2 server
// has said that it takes. net/http does not export that error.
func isAboveHeaderLimit(err error) bool {
	return strings.Contains(err.Error(), "request header list larger than peer's advertised limit")
}

// isTLSAlert finds a refused client certificate, of which TLS 1.3 tells only
// after the request has been written.
func isTLSAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}
