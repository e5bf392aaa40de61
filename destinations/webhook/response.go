package webhook

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/pgoutbox/pgoutbox"
)

const (
	maxResponseBytes = 64 << 10
	maxQuotedBytes   = 256
	// maxRetryAfter keeps one wrong answer from stopping a topic for days.
	maxRetryAfter = time.Hour
	// defaultSnooze is the wait of a snoozed message whose response has no Retry-After.
	defaultSnooze = 10 * time.Second
	// minSnooze is the shortest. A snooze costs no attempt, so "Retry-After: 0"
	// would otherwise repeat the request as fast as it is answered, for ever.
	minSnooze = time.Second
)

// Outcome is what a response's status means for its message. See [WithStatus].
type Outcome string

const (
	// Delivered removes the message from the outbox.
	Delivered Outcome = "delivered"
	// Failed costs the message an attempt. It is retried under the topic's policy,
	// and no sooner than Retry-After.
	Failed Outcome = "failed"
	// Permanent makes the message a dead letter at once: see [pgoutbox.Permanent].
	Permanent Outcome = "permanent"
	// Unavailable backs off the whole topic, and costs no attempt: see [pgoutbox.Unavailable].
	Unavailable Outcome = "unavailable"
	// Snooze makes only the message's key wait, and costs no attempt: see
	// [pgoutbox.Snooze]. The wait is Retry-After, from a second to an hour, or
	// 10 seconds if the response has none. Under [NewRouted] and [NewPerCustomer]
	// the endpoint's other messages wait too, and the wait grows while this lasts.
	Snooze Outcome = "snooze"
)

// defaultOutcome is the meaning of a status that [WithStatus] has not changed.
// wait is the response's Retry-After.
func defaultOutcome(status int, wait time.Duration) Outcome {
	if status/100 == 2 {
		return Delivered
	}
	switch status {
	case http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity, http.StatusRequestHeaderFieldsTooLarge:
		if wait == 0 {
			return Permanent
		}
	case http.StatusUnauthorized, http.StatusMethodNotAllowed, http.StatusProxyAuthRequired, http.StatusGone,
		http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return Unavailable
	}
	// 400 is not permanent, because receivers give it for a wrong signature too.
	// 502 and 504 are not an outage, because a proxy also gives them when one
	// payload crashes or hangs the handler behind it.
	return Failed
}

// outcome is the meaning of a status to this flusher.
func (f *Flusher) outcome(status int, wait time.Duration) Outcome {
	usual := defaultOutcome(status, wait)
	if usual == Unavailable && f.routing != oneURL {
		usual = Snooze // It is one endpoint of many, so the topic must go on.
	}
	return cmp.Or(f.outcomes[status], usual)
}

// judge turns the response from u into a verdict.
func (f *Flusher) judge(resp *http.Response, u *url.URL, now time.Time) error {
	// Reading frees the connection for the next request. The status alone decides.
	// But the body of a 101 is the connection itself, and no timeout would end a read of it.
	var body []byte
	status := resp.StatusCode
	if status != http.StatusSwitchingProtocols {
		body, _ = io.ReadAll(io.LimitReader(resp.Body, maxResponseBytes))
	}
	wait, hasWait := retryAfter(resp.Header.Get("Retry-After"), now)
	outcome := f.outcome(status, wait)
	if outcome == Delivered {
		return nil
	}

	err := fmt.Errorf("status %d %s", status, http.StatusText(status))
	// The body of a redirect or of a 404 tends to repeat the URL.
	if text := redact(strings.TrimSpace(string(body)), u); text != "" && status/100 != 3 && status != http.StatusNotFound {
		err = fmt.Errorf("%w: %q", err, text[:min(len(text), maxQuotedBytes)])
	}
	switch outcome {
	case Permanent:
		return pgoutbox.Permanent(err)
	case Snooze:
		if !hasWait {
			wait = defaultSnooze
		}
		return pgoutbox.Snooze(err, max(wait, minSnooze))
	case Unavailable:
		err = pgoutbox.Unavailable(err)
	case Delivered, Failed:
	}
	if wait > 0 {
		return pgoutbox.RetryAfter(err, wait)
	}
	return err
}

// retryAfter reads seconds or a date, and returns false for anything else.
func retryAfter(value string, now time.Time) (time.Duration, bool) {
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter), true
	}
	if at, err := http.ParseTime(value); err == nil {
		return min(max(at.Sub(now), 0), maxRetryAfter), true
	}
	return 0, false
}
