package webhook_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/webhook"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

const secretPath = "/hook/s3cret?token=s3cret"

type flushContext struct{ context.Context }

func (flushContext) Tx() pgx.Tx { return nil }

func serve(t testing.TB, handler http.HandlerFunc, opts ...webhook.Option) (*webhook.Flusher, *httptest.Server) {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	f, err := webhook.New(server.Client(), server.URL+secretPath, opts...)
	if err != nil {
		t.Fatal(err)
	}
	return f, server
}

func message(id int64) *pgoutbox.Message {
	return &pgoutbox.Message{ID: id, Topic: "orders", EventID: uuid.New(), Payload: []byte("{}")}
}

// post returns the error of each message.
func post(t *testing.T, f *webhook.Flusher, msgs ...*pgoutbox.Message) []error {
	t.Helper()
	err := f.Flush(flushContext{t.Context()}, msgs)
	failed, partial := verdict.Failed(err)
	if err != nil && (!partial || strings.Contains(err.Error(), "s3cret")) {
		t.Fatalf("the error names no message, or shows the URL: %v", err)
	}
	errs := make([]error, len(msgs))
	for i, msg := range msgs {
		errs[i] = failed[msg.ID]
	}
	return errs
}

func TestStatuses(t *testing.T) {
	for want, statuses := range map[verdict.Verdict][]int{
		{}:                  {301, 302, 304, 307, 308, 400, 403, 404, 408, 409, 500, 502, 504},
		{Permanent: true}:   {413, 422, 431},
		{Unavailable: true}: {401, 405, 407, 410, 429, 503},
	} {
		for _, status := range statuses {
			var requests atomic.Int32
			f, _ := serve(t, func(w http.ResponseWriter, _ *http.Request) {
				requests.Add(1)
				w.Header().Set("Location", "/elsewhere")
				w.WriteHeader(status)
			})
			err := post(t, f, message(1))[0]
			if err == nil || verdict.Of(err) != want || requests.Load() != 1 || !strings.Contains(err.Error(), fmt.Sprint(status)) {
				t.Errorf("status %d: %d requests, %+v from %v; want one request and %+v", status, requests.Load(), verdict.Of(err), err, want)
			}
		}
	}
}

func TestRetryAfter(t *testing.T) {
	date := func(d time.Duration) string { return time.Now().Add(d).UTC().Format(http.TimeFormat) }
	for _, tc := range []struct {
		status   int
		value    string
		min, max time.Duration
	}{
		{429, "7", 7 * time.Second, 7 * time.Second},
		{413, "7", 7 * time.Second, 7 * time.Second},
		{500, "99999999999999999999999", time.Hour, time.Hour},
		{503, date(30 * time.Minute), 25 * time.Minute, 30 * time.Minute},
		{503, date(-time.Minute), 0, 0},
		{503, "-5", 0, 0},
		{503, "soon", 0, 0},
		{502, "7", 7 * time.Second, 7 * time.Second},
	} {
		f, _ := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", tc.value)
			w.WriteHeader(tc.status)
		})
		if got := verdict.Of(post(t, f, message(1))[0]); got.After < tc.min || got.After > tc.max || got.Permanent {
			t.Errorf("status %d, Retry-After %q: %+v, want a wait of %v to %v", tc.status, tc.value, got, tc.min, tc.max)
		}
	}
}

func TestAStatusCanBeGivenAnotherMeaning(t *testing.T) {
	for _, tc := range []struct {
		status     int
		outcome    webhook.Outcome
		retryAfter string
		want       verdict.Verdict
	}{
		{409, webhook.Delivered, "7", verdict.Verdict{}},
		{202, webhook.Failed, "", verdict.Verdict{}},
		{422, webhook.Failed, "", verdict.Verdict{}},
		{503, webhook.Failed, "7", verdict.Verdict{After: 7 * time.Second}},
		{410, webhook.Permanent, "7", verdict.Verdict{Permanent: true}},
		{502, webhook.Unavailable, "7", verdict.Verdict{Unavailable: true, After: 7 * time.Second}},
		{429, webhook.Snooze, "7", verdict.Verdict{Snoozed: true, After: 7 * time.Second}},
		{429, webhook.Snooze, "0", verdict.Verdict{Snoozed: true, After: time.Second}},
		{429, webhook.Snooze, "999999", verdict.Verdict{Snoozed: true, After: time.Hour}},
		{429, webhook.Snooze, "", verdict.Verdict{Snoozed: true, After: 10 * time.Second}},
		{429, webhook.Snooze, "soon", verdict.Verdict{Snoozed: true, After: 10 * time.Second}},
	} {
		f, _ := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", tc.retryAfter)
			w.WriteHeader(tc.status)
		}, webhook.WithStatus(tc.status, tc.outcome), webhook.WithStatus(599, webhook.Delivered))
		err := post(t, f, message(1))[0]
		if got := verdict.Of(err); got != tc.want || (err == nil) != (tc.outcome == webhook.Delivered) {
			t.Errorf("status %d as %s, Retry-After %q: %+v from %v, want %+v", tc.status, tc.outcome, tc.retryAfter, got, err, tc.want)
		}
	}
}

func TestEndlessResponse(t *testing.T) {
	for _, status := range []int{http.StatusOK, http.StatusInternalServerError} {
		f, _ := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			for {
				if _, err := io.WriteString(w, strings.Repeat("\x1b[2J\n", 1000)); err != nil {
					return
				}
			}
		}, webhook.WithTimeout(time.Hour))
		err := post(t, f, message(1))[0]
		if (err == nil) != (status == http.StatusOK) || err != nil && (len(err.Error()) > 1500 || strings.ContainsAny(err.Error(), "\x1b\n")) {
			t.Errorf("status %d: %q", status, err)
		}
	}
}

func TestOutageEndsTheFlush(t *testing.T) {
	for name, tc := range map[string]struct {
		handler http.HandlerFunc
		// requests is how many are tried, and charged how many cost an attempt.
		requests, charged int32
	}{
		"throttled": {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) }, 1, 0},
		"crashing":  {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, 3, 3},
	} {
		t.Run(name, func(t *testing.T) {
			var requests atomic.Int32
			f, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
				requests.Add(1)
				tc.handler(w, r)
			}, webhook.WithConcurrency(1))
			var charged int32
			for _, err := range post(t, f, message(1), message(2), message(3), message(4), message(5)) {
				if v := verdict.Of(err); !v.Unavailable && !v.Untried {
					charged++
				}
			}
			if requests.Load() != tc.requests || charged != tc.charged {
				t.Errorf("%d requests and %d charged, want %d and %d", requests.Load(), charged, tc.requests, tc.charged)
			}
		})
	}
}

func TestTimeout(t *testing.T) {
	f, _ := serve(t, func(http.ResponseWriter, *http.Request) { <-t.Context().Done() }, webhook.WithTimeout(50*time.Millisecond))
	if err := post(t, f, message(1))[0]; !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("error = %v, want a timeout", err)
	}
}

func TestUntrustedCertificateIsAnOutage(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	f, err := webhook.New(nil, server.URL+secretPath)
	if err != nil {
		t.Fatal(err)
	}
	if err := post(t, f, message(1))[0]; !verdict.Of(err).Unavailable {
		t.Errorf("error = %v, want an Unavailable one", err)
	}
}

func TestRequestHeaders(t *testing.T) {
	received := make(chan http.Header, 1)
	f, _ := serve(t, func(_ http.ResponseWriter, r *http.Request) { received <- r.Header },
		webhook.WithCloudEvents("/shop", ""), webhook.WithContentType("text/plain"), webhook.WithHeader("X-Api-Key", "mine"))
	msg := message(1)
	msg.Key = `é "1"`
	msg.InsertedAt = pgtype.Timestamptz{Time: time.Date(2026, 1, 2, 4, 4, 5, 0, time.FixedZone("", 3600)), Valid: true}
	msg.Headers = map[string]string{"x-api-key": "theirs", "ce-id": "theirs", "Content-Type": "theirs", "Authorization": "theirs"}
	if err := post(t, f, msg)[0]; err != nil {
		t.Fatal(err)
	}
	h := <-received
	for name, want := range map[string]string{
		"ce-specversion": "1.0", "ce-id": msg.EventID.String(), "ce-source": "/shop", "ce-type": "orders",
		"ce-time": "2026-01-02T03:04:05Z", "ce-partitionkey": "%C3%A9%20%221%22",
		"content-type": "text/plain", "x-api-key": "mine", "pgoutbox-header-x-api-key": "theirs",
		"authorization": "", "webhook-signature": "", "idempotency-key": "",
	} {
		if got := strings.Join(h.Values(name), ","); got != want {
			t.Errorf("%s = %q, want %q", name, got, want)
		}
	}
}

// FuzzHeader checks that a message's header adds one header to the request, and changes nothing else.
func FuzzHeader(f *testing.F) {
	for _, name := range []string{"a", "Host", "Connection", "Trailer", "User-Agent", "Accept-Encoding", "Webhook_Id", "Idempotency-Key", "Pragma", "a\r\nb"} {
		f.Add(name, "v")
		f.Add(name, "close\r\nWebhook-Id: 1")
	}
	received := make(chan *http.Request, 1)
	flusher, server := serve(f, func(_ http.ResponseWriter, r *http.Request) { received <- r })
	f.Fuzz(func(t *testing.T, name, value string) {
		if len(name)+len(value) > 64<<10 {
			t.Skip("more than the outbox accepts")
		}
		plain := message(1)
		marked := *plain
		marked.Headers = map[string]string{name: value}
		var requests []*http.Request
		for _, msg := range []*pgoutbox.Message{plain, &marked} {
			if err := post(t, flusher, msg)[0]; err != nil {
				t.Fatal(err)
			}
			requests = append(requests, <-received)
		}
		want, got := requests[0], requests[1]
		if got.Host != server.Listener.Addr().String() || got.ContentLength != 2 || got.Close || len(got.Header) != len(want.Header)+1 {
			t.Fatalf("the request became %+v", got)
		}
		for name, values := range want.Header {
			if len(got.Header[name]) != 1 || got.Header.Get(name) != values[0] && name != "Webhook-Timestamp" {
				t.Fatalf("%s became %q", name, got.Header[name])
			}
		}
	})
}

func TestBadArguments(t *testing.T) {
	for _, endpoint := range []string{"", "ftp://127.0.0.1/s3cret", "http:///s3cret", "http://user:s3cret/@127.0.0.1"} {
		if _, err := webhook.New(nil, endpoint); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("endpoint %q: error %v", endpoint, err)
		}
	}
	for name, opts := range map[string][]webhook.Option{
		"WithSecret":      {webhook.WithSecret("s3cret!"), webhook.WithSecret("whsec_s3cretAA"), webhook.WithSecret("")},
		"WithTimeout":     {webhook.WithTimeout(0)},
		"WithConcurrency": {webhook.WithConcurrency(0)},
		"WithContentType": {webhook.WithContentType(""), webhook.WithContentType("text/plain\n")},
		"WithHeader":      {webhook.WithHeader("Token", "s3cret\n"), webhook.WithHeader("Webhook-Id", "s3cret"), webhook.WithHeader("a b", "c")},
		"WithStatus":      {webhook.WithStatus(199, webhook.Failed), webhook.WithStatus(600, webhook.Failed), webhook.WithStatus(429, ""), webhook.WithStatus(429, "s3cret")},
		"WithDetachAfter": {webhook.WithDetachAfter(0), webhook.WithDetachAfter(-time.Second)},
		"WithCloudEvents": {webhook.WithCloudEvents("", "type")},
	} {
		for _, opt := range opts {
			_, err := webhook.New(nil, "http://127.0.0.1/", opt)
			if !errors.Is(err, pgoutbox.ErrInvalidOption) || !strings.Contains(err.Error(), name) || strings.Contains(err.Error(), "s3cret") {
				t.Errorf("%s: error %v", name, err)
			}
		}
	}
}
