// Package webhook delivers outbox messages as HTTP POST requests, in the form
// of the Standard Webhooks specification.
//
// The payload is the body, and the event id is the webhook-id. A 2xx status counts
// as delivered; [WithStatus] lists what the others mean. Redirects are not followed.
package webhook

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/internal/header"
	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

const defaultConcurrency = 8

// Flusher posts messages to one URL. It is safe for concurrent use.
type Flusher struct {
	client      http.Client
	url, host   string
	timeout     time.Duration
	concurrency int
	detachAfter time.Duration   // 0 for never
	outcomes    map[int]Outcome // only those set by WithStatus
	keys        [][]byte
	fixed       http.Header
	rules       header.Rules

	eventSource, eventType string
}

// New returns a flusher that posts to endpoint through a copy of client, which
// follows no redirect. A nil client means one with a transport of its own. With
// another, set the transport's MaxIdleConnsPerHost to the concurrency or more.
//
// The endpoint is trusted: nothing stops it from naming a private address.
func New(client *http.Client, endpoint string, opts ...Option) (*Flusher, error) {
	u, err := url.Parse(endpoint)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		// The URL may hold a secret, and the parser's errors quote parts of it.
		return nil, errors.New("webhook: the endpoint is not a valid http or https URL")
	}
	f := &Flusher{
		url:         endpoint,
		host:        u.Host,
		timeout:     send.DefaultTimeout,
		concurrency: defaultConcurrency,
		outcomes:    map[int]Outcome{},
		fixed:       http.Header{"Content-Type": {"application/json"}, "User-Agent": {"pgoutbox"}},
		rules:       header.Rules{Text: true, Reserved: slices.Concat(protocolHeaders, trustedHeaders)},
	}
	for _, opt := range opts {
		if err := opt(f); err != nil {
			return nil, fmt.Errorf("webhook: %w: %w", pgoutbox.ErrInvalidOption, err)
		}
	}
	if err := send.CheckTimeout(f.timeout); err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}

	if client != nil {
		f.client = *client
	} else {
		f.client.Transport = &http.Transport{
			Proxy:                  http.ProxyFromEnvironment,
			ForceAttemptHTTP2:      true,
			MaxIdleConnsPerHost:    f.concurrency,
			IdleConnTimeout:        time.Minute,
			TLSHandshakeTimeout:    f.timeout,
			MaxResponseHeaderBytes: maxResponseBytes,
		}
	}
	f.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return f, nil
}

// Flush posts msgs, and names those that were not delivered. It may leave some
// unsent, at no cost to them: when its time runs short (see [WithTimeout]), or
// after a run of requests that got no response.
func (f *Flusher) Flush(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
	concurrency := f.concurrency
	if send.Exclusive(ctx) {
		concurrency = 1
	}
	opts := []pgoutbox.EachOpt{pgoutbox.WithEachConcurrency(concurrency)}
	if f.detachAfter > 0 {
		opts = append(opts, pgoutbox.WithDetachAfter(f.detachAfter))
	}
	g := &gate{timeout: f.timeout, patience: max(concurrency, minPatience)}
	// A detached call outlives this flush, so it must use only the context that it is given.
	return pgoutbox.EachMessage(func(ctx context.Context, msg *pgoutbox.Message) error {
		err := verdict.Attach(g.admit(ctx, time.Now()), verdict.Verdict{Untried: true})
		if err == nil {
			err = f.post(ctx, msg)
			g.record(err)
		}
		if err != nil {
			return fmt.Errorf("webhook %s: %w", f.host, err)
		}
		return nil
	}, opts...).Flush(ctx, msgs)
}
