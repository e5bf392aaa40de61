package webhook

import (
	"crypto/tls"
	"errors"
	"fmt"
	"mime"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/destinations/internal/header"
)

// Option adjusts a [Flusher].
type Option func(*Flusher) error

// WithSecret signs each request as Standard Webhooks describes, so that the receiver can
// tell that it came from you. By default requests are not signed. The secret is "whsec_"
// followed by the base64 of at least 24 random bytes. To rotate a secret, give the option
// twice: requests then carry both signatures.
func WithSecret(secret string) Option {
	return func(f *Flusher) error {
		if err := f.common.addSecret(secret); err != nil {
			return fmt.Errorf("WithSecret: %w", err)
		}
		return nil
	}
}

// WithTimeout sets how long one request may take, from connecting to the end of the
// response. The default is 30 seconds. A request that gets no response in that time costs
// an attempt, so keep it above the receiver's slowest healthy answer.
//
// The flush has a timeout too, [pgoutbox.WithFlushTimeout], and starts a request only
// while it has d left. The other messages go in the next batch. If the flush timeout is
// shorter than d, that would let nothing through, so requests may always start in the
// first quarter of a flush. They then end at the flush's deadline, if that comes sooner.
func WithTimeout(d time.Duration) Option {
	return func(f *Flusher) error {
		f.timeout = d
		return nil
	}
}

// WithConcurrency sets how many requests one flush may have under way. The default is 8
// under [New], 32 under [NewRouted] and 256 under [NewPerCustomer]. Raise it if a topic
// falls behind while it waits for responses, and lower it if the receiver cannot take so
// many at once.
//
// To keep their order, the messages of one key go one at a time whatever n is, and so do
// all those of an exclusive topic.
func WithConcurrency(n int) Option {
	return func(f *Flusher) error {
		if n < 1 {
			return fmt.Errorf("WithConcurrency needs 1 or more, got %d", n)
		}
		f.concurrency = n
		return nil
	}
}

// WithEndpointConcurrency sets how many requests one endpoint may have under way:
// one path under [NewRouted], or one customer under [NewPerCustomer]. The default is
// 8, or a quarter of [WithConcurrency] if that is less. It counts all the flushes
// of this flusher together.
//
// A message that finds its endpoint busy waits a moment, and is then snoozed, at no
// cost in attempts. A higher limit lets a busy endpoint go faster, but then fewer
// endpoints that hang are enough to take all the concurrency.
func WithEndpointConcurrency(n int) Option {
	return func(f *Flusher) error {
		if f.routing == oneURL {
			return errors.New("WithEndpointConcurrency is for NewRouted and NewPerCustomer")
		}
		if n < 1 {
			return fmt.Errorf("WithEndpointConcurrency needs 1 or more, got %d", n)
		}
		f.endpointConcurrency = n
		return nil
	}
}

// WithDetachAfter lets a request that is unanswered after d go on by itself, holding
// back only its own key, while the rest of its batch commits. By default a batch
// waits for its slowest request. Use this when some keys can be far slower than others.
// Under [NewPerCustomer] it is always on, and the default is 250 ms.
//
// A detached request still counts against [WithConcurrency], so set that above the
// number of keys that may be slow at once. An exclusive topic never detaches.
// [pgoutbox.WithDetachAfter] has the details.
func WithDetachAfter(d time.Duration) Option {
	return func(f *Flusher) error {
		if d <= 0 {
			return fmt.Errorf("WithDetachAfter needs a positive duration, got %v", d)
		}
		f.detachAfter = d
		return nil
	}
}

// WithStatus changes what a status from 200 to 599 means. Give it once for each
// status to change. The defaults are:
//
//   - 2xx is [Delivered].
//   - 413, 422 and 431 are [Permanent], or [Failed] if they come with Retry-After.
//   - 401, 405, 407, 410, 429 and 503 are [Unavailable].
//   - Any other is [Failed].
//
// They suit an endpoint that is one service. If it stands for many customers, one
// customer's 429 should not slow the rest, so map it to [Snooze]. Under [NewRouted]
// and [NewPerCustomer] all those that are Unavailable above are Snooze already, and
// NewPerCustomer refuses Unavailable. A message that is always answered with Snooze
// or Unavailable never becomes a dead letter.
func WithStatus(status int, outcome Outcome) Option {
	return func(f *Flusher) error {
		if status < 200 || status > 599 {
			return fmt.Errorf("WithStatus needs a status from 200 to 599, got %d", status)
		}
		if !slices.Contains([]Outcome{Delivered, Failed, Permanent, Unavailable, Snooze}, outcome) {
			return fmt.Errorf("WithStatus needs one of these outcomes for status %d: delivered, failed, permanent, unavailable, snooze", status)
		}
		if outcome == Unavailable && f.routing == perCustomer {
			return fmt.Errorf("WithStatus cannot make status %d unavailable under NewPerCustomer, as one customer could then stop the others", status)
		}
		f.outcomes[status] = outcome
		return nil
	}
}

// WithContentType sets the Content-Type of every request: application/json by default.
func WithContentType(contentType string) Option {
	return func(f *Flusher) error {
		if _, _, err := mime.ParseMediaType(contentType); err != nil || !header.IsText("Content-Type", contentType) {
			return fmt.Errorf("WithContentType: %q is not a media type", contentType)
		}
		f.common.fixed.Set("Content-Type", contentType)
		return nil
	}
}

// WithContentTypeHeader takes a request's Content-Type from the message's header
// of exactly this name. If that is missing or empty, [WithContentType] applies. A
// value that is not a media type makes the message a dead letter, unsent.
func WithContentTypeHeader(name string) Option {
	return func(f *Flusher) error {
		if name == "" {
			return errors.New("WithContentTypeHeader needs the name of a header")
		}
		f.contentTypeHeader = name
		return nil
	}
}

// WithHeader sets a header on every request, such as Authorization. No message
// can override it.
func WithHeader(name, value string) Option {
	return func(f *Flusher) error {
		if err := f.common.setHeader(name, value); err != nil {
			return fmt.Errorf("WithHeader: %w", err)
		}
		return nil
	}
}

// WithCloudEvents makes each request a CloudEvent, in binary mode: the body stays as it
// is, and the event's attributes go in ce- headers. By default those are not sent. Use it
// for a receiver that expects CloudEvents.
//
// The source is a URI reference, such as "/shop/orders". An empty eventType means the
// message's topic.
func WithCloudEvents(source, eventType string) Option {
	return func(f *Flusher) error {
		if _, err := url.Parse(source); err != nil || source == "" {
			return errors.New("WithCloudEvents needs a URI reference as the source")
		}
		f.eventSource, f.eventType = source, eventType
		return nil
	}
}

// WithCloudEventsTypeHeader takes a request's ce-type from the message's header of
// exactly this name. If that is missing or empty, the type is the one given to
// [WithCloudEvents], which this option needs, and failing that the topic.
//
// Use it when a topic has several types of event, or when its name means nothing
// to receivers, as with the copies of a fan-out.
func WithCloudEventsTypeHeader(name string) Option {
	return func(f *Flusher) error {
		if name == "" {
			return errors.New("WithCloudEventsTypeHeader needs the name of a header")
		}
		f.eventTypeHeader = name
		return nil
	}
}

// WithAllowedNetworks lets [NewPerCustomer] connect to addresses in these networks,
// although they are not public. By default it refuses loopback, private, link-local
// and all other special addresses. Any customer can then have requests sent to
// anything in these networks, so keep them narrow. The option can be repeated.
func WithAllowedNetworks(networks ...netip.Prefix) Option {
	return func(f *Flusher) error {
		if f.routing != perCustomer {
			return errors.New("WithAllowedNetworks is for NewPerCustomer: the other constructors trust their endpoint")
		}
		for _, network := range networks {
			if !network.IsValid() || network.Addr().Is4In6() {
				return fmt.Errorf("WithAllowedNetworks needs networks such as 10.1.0.0/16 or fd00:1::/32, got %v", network)
			}
		}
		f.guard.allowed = append(f.guard.allowed, networks...)
		return nil
	}
}

// WithTLSConfig gives [NewPerCustomer] a copy of config, for roots of your own or a
// client certificate. It applies to every customer. The default trusts the system's roots.
func WithTLSConfig(config *tls.Config) Option {
	return func(f *Flusher) error {
		if f.routing != perCustomer {
			return errors.New("WithTLSConfig is for NewPerCustomer: the other constructors take a client")
		}
		f.tlsConfig = config.Clone()
		return nil
	}
}

// checkCombination runs after the caller's options, so that their order does not matter.
func checkCombination(f *Flusher) error {
	if f.eventTypeHeader != "" && f.eventSource == "" {
		return errors.New("WithCloudEventsTypeHeader needs WithCloudEvents")
	}
	return nil
}
