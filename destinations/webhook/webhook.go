// Package webhook delivers outbox messages as HTTP POST requests, in the form of the
// Standard Webhooks specification. Make a flusher, and give it to the outbox:
//
//	flusher, err := webhook.New(nil, "https://example.com/hooks", webhook.WithSecret(secret))
//	if err != nil {
//		return err
//	}
//	outbox.AddFlusher("orders", flusher)
//
// Choose the constructor by where the messages go:
//
//   - [New] posts them all to one URL.
//   - [NewRouted] posts each to a path of its own, on one host that you trust.
//   - [NewPerCustomer] looks up a URL, secrets and headers for each, and does not
//     trust the URL.
//
// # What a receiver gets
//
// The payload is the body, and the message's headers are sent as HTTP headers. The header
// webhook-id has the event id, by which the receiver can recognize a repeat. With
// [WithSecret] each request is signed, and with [WithCloudEvents] it is a CloudEvent too.
//
// # Order
//
// Requests for different keys are sent side by side: see [WithConcurrency]. Within a key,
// each waits for the response to the one before.
//
// # Failure
//
// A 2xx status counts as delivered. Most others cost the message an attempt, and it is
// retried under the topic's [pgoutbox.RetryPolicy]. [WithStatus] lists the exceptions,
// and changes them. Redirects are not followed.
package webhook

import (
	"cmp"
	"context"
	"crypto/tls"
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

// routing says how a flusher finds where a message goes. Each constructor has its own.
type routing uint8

const (
	oneURL routing = iota
	perPath
	perCustomer
)

// Flusher posts messages over HTTP. It is safe for concurrent use.
type Flusher struct {
	routing routing
	host    string // empty if each customer has its own
	locate  func(context.Context, *pgoutbox.Message) (target, error)
	client  http.Client
	// traffic is nil if there is only one URL, and so nothing to keep apart.
	traffic *traffic

	timeout             time.Duration
	concurrency         int
	endpointConcurrency int
	detachAfter         time.Duration   // 0 for never
	outcomes            map[int]Outcome // only those set by WithStatus

	// These are for the client that NewPerCustomer makes.
	guard     addressGuard
	tlsConfig *tls.Config

	// common is what the options say of every request.
	common                             credentials
	eventSource, eventType             string
	contentTypeHeader, eventTypeHeader string
}

// New returns a flusher that posts every message to the URL endpoint. It uses a copy of
// client that follows no redirect. If client is nil, it makes one with a transport of its
// own. If you pass one, set its transport's MaxIdleConnsPerHost to the value of
// [WithConcurrency] or more, so that connections are reused.
//
// The endpoint is trusted: nothing stops it from naming a private address. For
// URLs that your customers supply, use [NewPerCustomer].
func New(client *http.Client, endpoint string, opts ...Option) (*Flusher, error) {
	u, err := parseEndpoint(endpoint)
	if err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	f, err := configure(oneURL, opts)
	if err != nil {
		return nil, err
	}
	f.useClient(client)
	f.host = u.Host
	f.locate = func(context.Context, *pgoutbox.Message) (target, error) { return f.targetAt(u), nil }
	return f, nil
}

func parseEndpoint(endpoint string) (*url.URL, error) {
	u, err := url.Parse(endpoint)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		// The URL may hold a secret, and the parser's errors quote parts of it.
		return nil, errors.New("the endpoint is not a valid http or https URL")
	}
	return u, nil
}

// configure returns a flusher with its options applied. The constructor adds the
// client, the host and the way to locate a message's target.
func configure(r routing, opts []Option) (*Flusher, error) {
	f := &Flusher{
		routing:     r,
		timeout:     send.DefaultTimeout,
		concurrency: defaultConcurrency,
		outcomes:    map[int]Outcome{},
		common: credentials{
			fixed: http.Header{"Content-Type": {"application/json"}, "User-Agent": {"pgoutbox"}},
			rules: header.Rules{Text: true, Reserved: slices.Concat(protocolHeaders, trustedHeaders)},
		},
	}
	for _, opt := range append(slices.Clip(opts), checkCombination) {
		if err := opt(f); err != nil {
			return nil, fmt.Errorf("webhook: %w: %w", pgoutbox.ErrInvalidOption, err)
		}
	}
	if err := send.CheckTimeout(f.timeout); err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	if r != oneURL {
		f.traffic = newTraffic(cmp.Or(f.endpointConcurrency, defaultEndpointConcurrency(f.concurrency)), f.detachAfter)
	}
	return f, nil
}

// useClient takes a copy of client, or makes one if that is nil.
func (f *Flusher) useClient(client *http.Client) {
	if client != nil {
		f.client = *client
	} else {
		transport := f.newTransport()
		transport.Proxy = http.ProxyFromEnvironment
		f.client.Transport = transport
	}
	f.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
}

func (f *Flusher) newTransport() *http.Transport {
	return &http.Transport{
		ForceAttemptHTTP2:      true,
		MaxIdleConnsPerHost:    f.concurrency,
		IdleConnTimeout:        time.Minute,
		TLSHandshakeTimeout:    f.timeout,
		MaxResponseHeaderBytes: maxResponseBytes,
	}
}

// Flush implements [pgoutbox.Flusher]. Its error says which messages were not delivered.
//
// It may leave some unsent, to go in a later batch, which costs them no attempt. That
// happens when the flush is running out of time (see [WithTimeout]), after several
// requests in a row got no response, or when their endpoint is busy or has asked the
// sender to wait.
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
		if err := g.admit(ctx, time.Now()); err != nil {
			return named(f.host, untried(err))
		}
		t, err := f.locate(ctx, msg)
		if err != nil {
			return named(f.host, err)
		}
		return named(t.url.Host, f.deliver(ctx, g, t, msg))
	}, opts...).Flush(ctx, msgs)
}

// deliver posts msg to its target, if that can take a request now.
func (f *Flusher) deliver(ctx context.Context, g *gate, t target, msg *pgoutbox.Message) error {
	h, err := f.headers(t.credentials, msg, time.Now())
	if err != nil {
		return pgoutbox.Permanent(err)
	}
	post := func() error { return f.post(ctx, t.url, h, msg.Payload) }
	if f.traffic != nil {
		// The gate is not told how these end: one endpoint's silence says nothing of the others.
		return f.traffic.send(ctx, t.id, post)
	}
	err = post()
	g.record(err)
	return err
}

// untried returns a message to the outbox as it was, for the next batch.
func untried(why error) error { return verdict.Attach(why, verdict.Verdict{Untried: true}) }

// named starts an error with the host that it is about, if that is known.
func named(host string, err error) error {
	switch {
	case err == nil:
		return nil
	case host == "":
		return fmt.Errorf("webhook: %w", err)
	default:
		return fmt.Errorf("webhook %s: %w", host, err)
	}
}
