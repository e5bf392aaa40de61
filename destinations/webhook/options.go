package webhook

import (
	"errors"
	"fmt"
	"mime"
	"net/url"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/destinations/internal/header"
)

// Option adjusts a [Flusher].
type Option func(*Flusher) error

// WithSecret signs each request as Standard Webhooks describes. The secret is
// "whsec_" and the base64 of at least 24 random bytes. To rotate a secret, give
// the option twice: requests then carry both signatures.
func WithSecret(secret string) Option {
	return func(f *Flusher) error {
		key, err := parseSecret(secret)
		if err != nil {
			return fmt.Errorf("WithSecret: %w", err)
		}
		f.keys = append(f.keys, key)
		return nil
	}
}

// WithTimeout bounds one request, from connecting to the end of the response:
// 30 s by default. A request that gets no response in that time costs an attempt.
//
// A flush starts a request only while it has d left before its own timeout. The
// other messages go in the next batch. So that a short flush timeout still lets
// work through, requests always start in the first quarter of a flush. The flush's
// deadline is then their timeout, if it comes sooner.
func WithTimeout(d time.Duration) Option {
	return func(f *Flusher) error {
		f.timeout = d
		return nil
	}
}

// WithConcurrency sets how many requests one flush has under way: 8 by default.
// Those of one key, and all of an exclusive topic, go one at a time.
func WithConcurrency(n int) Option {
	return func(f *Flusher) error {
		if n < 1 {
			return fmt.Errorf("WithConcurrency needs 1 or more, got %d", n)
		}
		f.concurrency = n
		return nil
	}
}

// WithDetachAfter lets a request that is unanswered after d go on by itself, holding
// back only its own key, while the rest of its batch commits. By default a batch
// waits for its slowest request. Use this when some keys can be far slower than others.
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
// customer's 429 should not slow the rest, so map it to [Snooze]. A message that is
// always answered with Snooze or Unavailable never becomes a dead letter.
func WithStatus(status int, outcome Outcome) Option {
	return func(f *Flusher) error {
		if status < 200 || status > 599 {
			return fmt.Errorf("WithStatus needs a status from 200 to 599, got %d", status)
		}
		if !slices.Contains([]Outcome{Delivered, Failed, Permanent, Unavailable, Snooze}, outcome) {
			return fmt.Errorf("WithStatus needs one of these outcomes for status %d: delivered, failed, permanent, unavailable, snooze", status)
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
		f.fixed.Set("Content-Type", contentType)
		return nil
	}
}

// WithHeader sets a header on every request, such as Authorization. No message
// can override it.
func WithHeader(name, value string) Option {
	return func(f *Flusher) error {
		// The value is often a credential, so no error quotes it.
		if !header.IsText(name, value) {
			return fmt.Errorf("WithHeader: %q needs a plain name, and a value of printable ASCII with no space at either end", name)
		}
		if (header.Rules{Reserved: protocolHeaders}).Reserves(name) {
			return fmt.Errorf("WithHeader: %q is set by the flusher or by HTTP", name)
		}
		f.fixed.Set(name, value)
		f.rules.Reserved = append(f.rules.Reserved, header.Fold(name))
		return nil
	}
}

// WithCloudEvents adds the headers of a binary-mode CloudEvent. The source is a
// URI reference, such as "/shop/orders". An empty eventType means the message's topic.
func WithCloudEvents(source, eventType string) Option {
	return func(f *Flusher) error {
		if _, err := url.Parse(source); err != nil || source == "" {
			return errors.New("WithCloudEvents needs a URI reference as the source")
		}
		f.eventSource, f.eventType = source, eventType
		return nil
	}
}
