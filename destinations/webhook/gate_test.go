package webhook_test

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/webhook"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

// slowTransport answers each request after the duration in its "Takes" header.
// It uses no socket, so it runs on synctest's clock.
type slowTransport struct{}

func (slowTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	takes, err := time.ParseDuration(r.Header.Get("Takes"))
	if err != nil {
		return nil, err
	}
	httptrace.ContextClientTrace(r.Context()).WroteHeaders()
	select {
	case <-time.After(takes):
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
}

// fates flushes a message per duration in takes, one at a time, with a request timeout of 30 s.
// It returns a letter for each: delivered (.), charged, untried or Unavailable.
func fates(ctx context.Context, t *testing.T, takes string) string {
	t.Helper()
	f, err := webhook.New(&http.Client{Transport: slowTransport{}}, "http://127.0.0.1/", webhook.WithConcurrency(1))
	if err != nil {
		t.Fatal(err)
	}
	var msgs []*pgoutbox.Message
	for i, d := range strings.Fields(takes) {
		msgs = append(msgs, message(int64(i)))
		msgs[i].Headers = map[string]string{"Takes": d}
	}
	failed, _ := verdict.Failed(f.Flush(flushContext{ctx}, msgs))
	var got []byte
	for _, msg := range msgs {
		switch v := verdict.Of(failed[msg.ID]); {
		case failed[msg.ID] == nil:
			got = append(got, '.')
		case v.Unavailable:
			got = append(got, 'U')
		case v.Untried:
			got = append(got, 'u')
		default:
			got = append(got, 'c')
		}
	}
	return string(got)
}

func TestAFlushStartsOnlyTheRequestsThatItHasTimeFor(t *testing.T) {
	for name, tc := range map[string]struct {
		flushTimeout time.Duration
		takes, want  string
	}{
		"ample time":                       {5 * time.Minute, "29s 29s 29s", "..."},
		"less than a timeout is left":      {time.Minute, "20s 9s 2s 1s 1s", "...uu"},
		"a late request has all its time":  {time.Minute, "29s 29s 1s", "..u"},
		"equal timeouts":                   {30 * time.Second, strings.Repeat("1s ", 10), "........uu"},
		"a short flush of quick requests":  {time.Second, strings.Repeat("1ms ", 100), strings.Repeat(".", 100)},
		"a short flush of slow requests":   {time.Second, "900ms 900ms", ".u"},
		"a hang that fills the flush":      {time.Second, "1h 1ms", "cu"},
		"a hang that fills most of it":     {time.Second, "1ms 1h 1ms", ".cu"},
		"a run of hangs is not an outage":  {time.Hour, "1h 1h 1h 1s 1h", "cccuu"},
		"hangs between answers are no run": {time.Hour, "1h 1h 1s 1h 1h 1s", "cc.cc."},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), tc.flushTimeout)
				defer cancel()
				if got := fates(ctx, t, tc.takes); got != tc.want {
					t.Errorf("got %s, want %s", got, tc.want)
				}
			})
		})
	}
}

func TestPathsThatHangDoNotEndTheFlush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, err := webhook.NewRouted(&http.Client{Transport: slowTransport{}}, "http://127.0.0.1/", pathFromHeader, webhook.WithConcurrency(1))
		if err != nil {
			t.Fatal(err)
		}
		var msgs []*pgoutbox.Message
		for i, takes := range []string{"1h", "2h", "3h", "4h", "1s"} {
			msgs = append(msgs, addressed(int64(i), takes))
			msgs[i].Headers["Takes"] = takes
		}
		if errs := post(t, f, msgs...); errs[3] == nil || errs[4] != nil {
			t.Errorf("errors %v, want the last one delivered", errs)
		}
	})
}

func TestACancelledRequestCostsNoAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		time.AfterFunc(time.Second, cancel)
		if got := fates(ctx, t, "1h"); got != "U" {
			t.Errorf("got %s, want U", got)
		}
	})
}
