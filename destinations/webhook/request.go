package webhook

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/internal/header"
)

var (
	// protocolHeaders belong to HTTP or to the flusher.
	protocolHeaders = []string{
		"host", "content-", "transfer-encoding", "connection", "keep-alive", "te", "trailer", "upgrade",
		"http2-settings", "expect", "accept-encoding", "webhook-", "ce-",
	}
	// trustedHeaders say who sends a request and how to route it. The flusher's
	// owner may set them; a message may not.
	trustedHeaders = []string{
		"authorization", "cookie", "user-agent", "proxy", "proxy-", "via", "forwarded", "x-forwarded-", "x-real-ip",
		"x-http-method", "x-http-method-override", "x-method-override", "x-original-url", "x-rewrite-url", "svix-",
	}

	errNoResponse = errors.New("no response")
)

// post sends one message, and returns its verdict.
func (f *Flusher) post(flush context.Context, msg *pgoutbox.Message) error {
	ctx, cancel := context.WithTimeout(flush, f.timeout)
	defer cancel()
	var sent atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn:      func(string) { sent.Store(false) },
		WroteHeaders: func() { sent.Store(true) },
	})

	req, err := http.NewRequestWithContext(ctx, http.MethodPost, f.url, bytes.NewReader(msg.Payload))
	if err != nil {
		return pgoutbox.Unavailable(withoutURL(err))
	}
	req.Header = f.headers(msg, time.Now())
	resp, err := f.client.Do(req)
	switch {
	case err == nil:
		defer func() { _ = resp.Body.Close() }()
		return f.judge(resp, time.Now())
	case sent.Load() && !errors.Is(flush.Err(), context.Canceled) && !isTLSAlert(err):
		// This message may be what hangs or crashes the handler, so it costs an attempt.
		// That holds at the flush's deadline too: the gate gave it most of the flush's
		// time, and if it went back for free it would hang every later flush as well.
		return fmt.Errorf("%w: %w", errNoResponse, withoutURL(err))
	default:
		return pgoutbox.Unavailable(withoutURL(err))
	}
}

// isTLSAlert finds a refused client certificate, of which TLS 1.3 tells only
// after the request has been written.
func isTLSAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}

// withoutURL drops the URL from an error, because its path or query is often a secret.
func withoutURL(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}

func (f *Flusher) headers(msg *pgoutbox.Message, now time.Time) http.Header {
	h := f.fixed.Clone()
	for name, value := range f.rules.Encode(msg.Headers) {
		h.Add(name, value)
	}
	h.Set(header.Topic, f.rules.Escape(msg.Topic))
	if msg.Key != "" {
		h.Set(header.Key, f.rules.Escape(msg.Key))
	}

	id, timestamp := msg.EventID.String(), strconv.FormatInt(now.Unix(), 10)
	h.Set("Webhook-Id", id)
	h.Set("Webhook-Timestamp", timestamp)
	if len(f.keys) > 0 {
		h.Set("Webhook-Signature", sign(f.keys, id, timestamp, msg.Payload))
	}

	if f.eventSource != "" {
		h.Set("Ce-Specversion", "1.0")
		h.Set("Ce-Id", id)
		h.Set("Ce-Source", f.rules.Escape(f.eventSource))
		h.Set("Ce-Type", f.rules.Escape(cmp.Or(f.eventType, msg.Topic)))
		h.Set("Ce-Time", msg.InsertedAt.Time.UTC().Format(time.RFC3339Nano))
		if msg.Key != "" {
			h.Set("Ce-Partitionkey", f.rules.Escape(msg.Key))
		}
	}

	// An empty entry is not sent. It lets net/http repeat the request when a
	// kept connection turns out to have been closed.
	if _, set := h["Idempotency-Key"]; !set {
		h["Idempotency-Key"] = nil
	}
	return h
}
