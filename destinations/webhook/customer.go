package webhook

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox"
)

const (
	// customerConcurrency has room for 32 endpoints that are as busy as they may be.
	customerConcurrency = 256
	// customerDetachAfter is how long one customer's request can hold up a batch.
	customerDetachAfter = 250 * time.Millisecond
)

// Endpoint is where one customer takes its webhooks. See [NewPerCustomer].
type Endpoint struct {
	// URL is an http or https URL. It is not trusted.
	URL string
	// Secrets sign the request, and have the form that [WithSecret] describes. Give
	// two while rotating. If there are none, those given to WithSecret are used.
	Secrets []string
	// Headers are set on the request, under the rules of [WithHeader], and replace
	// those of the same name that it has set. No message can override them.
	Headers map[string]string
	// ID says which messages go to the same endpoint. Those share its limit on requests,
	// and all wait when it answers with Retry-After. With no ID, messages go to the same
	// endpoint if their URL, Secrets and Headers are all equal. So set it, to the
	// customer's id for instance, if any of those changes from message to message. It is
	// not sent.
	ID string
}

// NewPerCustomer returns a flusher that asks lookup where each message goes. Use it
// to send webhooks to URLs that your customers have registered.
//
// One endpoint's trouble touches only its own messages, whatever their keys and topics
// are. If it cannot be reached, or answers 401, 405, 407, 410, 429 or 503, it is left
// alone for a while, and its messages are snoozed: they wait in order, and use up no
// attempt. So if an endpoint is gone for good, its messages wait until they expire (see
// [pgoutbox.WithTopicExpiration]), or until lookup returns [pgoutbox.Permanent] for them.
// A URL, secret or header that cannot be used costs an attempt.
//
// Some customers will be slow, so the defaults differ from those of [New].
// [WithDetachAfter] is 250 ms, [WithConcurrency] is 256, and [WithEndpointConcurrency]
// lets one endpoint have 8 of those.
//
// A customer could register a URL that leads into your own network. So the flusher
// connects only to public addresses, unless [WithAllowedNetworks] says otherwise. It
// checks each address as it connects, uses no proxy, and follows no redirect. That is why
// it takes no client: see [WithTLSConfig] for certificates.
//
// Lookup is called each time that a message is tried, so a new URL or secret also
// applies to those that are waiting. It is called from many goroutines at once, with
// no transaction, and its context ends after [WithTimeout]. If it reads a database,
// give it a cache. Its error decides what becomes of the message:
//
//   - [pgoutbox.Permanent] says that there is no such customer, and makes a dead letter.
//   - [pgoutbox.Snooze] says that this customer's messages should wait.
//   - [pgoutbox.Unavailable] says that no lookup can work now, and backs the topic off.
//   - Any other costs an attempt.
func NewPerCustomer(lookup func(ctx context.Context, msg *pgoutbox.Message) (Endpoint, error), opts ...Option) (*Flusher, error) {
	if lookup == nil {
		return nil, fmt.Errorf("webhook: %w: NewPerCustomer needs a function that looks up the endpoint", pgoutbox.ErrInvalidOption)
	}
	defaults := []Option{WithConcurrency(customerConcurrency), WithDetachAfter(customerDetachAfter)}
	f, err := configure(perCustomer, append(defaults, opts...))
	if err != nil {
		return nil, err
	}

	// The transport has no proxy: the guard would see only the proxy's address.
	transport := f.newTransport()
	transport.DialContext = (&net.Dialer{Timeout: f.timeout, ControlContext: f.guard.control}).DialContext
	transport.TLSClientConfig = f.tlsConfig
	transport.MaxIdleConns = f.concurrency // There is no end to the number of hosts.
	f.useClient(&http.Client{Transport: transport})

	f.locate = func(ctx context.Context, msg *pgoutbox.Message) (target, error) {
		ctx, cancel := context.WithTimeout(ctx, f.timeout)
		defer cancel()
		endpoint, err := lookup(ctx, msg)
		if err != nil {
			return target{}, fmt.Errorf("look up the endpoint: %w", err)
		}
		return endpoint.target(f.common)
	}
	return f, nil
}

// target checks the endpoint, and adds its secrets and headers to the flusher's.
// Its errors are not permanent, because the customer can still correct the endpoint.
func (e Endpoint) target(common credentials) (target, error) {
	u, err := parseEndpoint(e.URL)
	if err != nil {
		return target{}, err
	}
	t := target{url: u, id: e.identity(), credentials: common.clone()}
	if len(e.Secrets) > 0 {
		t.keys = nil
	}
	for _, secret := range e.Secrets {
		if err := t.addSecret(secret); err != nil {
			return target{}, fmt.Errorf("the endpoint's Secrets: %w", err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(e.Headers)) {
		if err := t.setHeader(name, e.Headers[name]); err != nil {
			return target{}, fmt.Errorf("the endpoint's Headers: %w", err)
		}
	}
	return t, nil
}

// identity is more than the URL, because customers of one service may share that.
// One's wrong token must not then hold back the others.
func (e Endpoint) identity() endpointID {
	if e.ID != "" {
		return sha256.Sum256(fmt.Appendf(nil, "%q", e.ID))
	}
	return sha256.Sum256(fmt.Appendf(nil, "%q %q %q", e.URL, e.Secrets, e.Headers)) // A map is printed in order.
}
