package webhook

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

// These tests run on synctest's clock, so a sleep takes no time, and durations are exact.

var (
	ann, bob = endpointID{1}, endpointID{2}

	errThrottled = errors.New("status 429")
)

// after returns a request that ends with result once d has passed.
func after(d time.Duration, result error) func() error {
	return func() error {
		time.Sleep(d)
		return result
	}
}

// burst sends n messages at once, and returns how long each of those that were snoozed must wait.
func burst(t *testing.T, tr *traffic, id endpointID, n int, post func() error) []time.Duration {
	errs := make([]error, n)
	var sends sync.WaitGroup
	for i := range n {
		sends.Go(func() { errs[i] = tr.send(t.Context(), id, post) })
	}
	sends.Wait()
	var waits []time.Duration
	for _, err := range errs {
		if v := verdict.Of(err); v.Snoozed {
			waits = append(waits, v.After)
		} else if err != nil {
			t.Errorf("error = %v, want a snooze or none", err)
		}
	}
	slices.Sort(waits)
	return waits
}

func TestAQuickEndpointTakesAWholeBatchAFewAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, began := newTraffic(4, time.Second), time.Now()
		snoozed := burst(t, tr, ann, 100, after(10*time.Millisecond, nil))
		if took := time.Since(began); len(snoozed) > 0 || took != 250*time.Millisecond || len(tr.endpoints) > 0 {
			t.Errorf("%d snoozed, in %v, and %d endpoints remembered; want 25 rounds of 10ms", len(snoozed), took, len(tr.endpoints))
		}
	})
}

func TestAnEndpointThatHangsTurnsItsMessagesAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, began := newTraffic(2, 200*time.Millisecond), time.Now()
		var hanging sync.WaitGroup
		defer hanging.Wait()
		hanging.Go(func() { burst(t, tr, ann, 2, after(time.Hour, nil)) })
		synctest.Wait()

		// The first give up before they would be detached, and come back in turn.
		const ms = time.Millisecond
		waits := burst(t, tr, ann, 4, after(0, nil))
		if took := time.Since(began); took != 100*ms || !slices.Equal(waits, []time.Duration{100 * ms, 100 * ms, 150 * ms, 200 * ms}) {
			t.Errorf("after %v they were told to wait %v", took, waits)
		}
		// Later ones do not wait at all. How long they stay away grows with the hang.
		for _, step := range []struct{ sleep, longest time.Duration }{{0, time.Second}, {5 * time.Second, 5100 * ms}, {10 * time.Minute, 30 * time.Second}} {
			time.Sleep(step.sleep)
			began = time.Now()
			waits = burst(t, tr, ann, 100, after(0, nil))
			if len(waits) != 100 || time.Since(began) > 0 || waits[99] > step.longest || waits[99] < step.longest/2 {
				t.Errorf("after %v they were told to wait %v, want up to %v", time.Since(began), waits, step.longest)
			}
		}
		if waits := burst(t, tr, bob, 2, after(0, nil)); len(waits) > 0 {
			t.Errorf("another endpoint was told to wait %v", waits)
		}
	})
}

func TestAThrottledEndpointIsLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := newTraffic(4, time.Second)
		var requests atomic.Int32
		// The request that succeeds was under way already, so it does not end the rest.
		waits := burst(t, tr, ann, 100, func() error {
			if requests.Add(1) == 1 {
				return after(2*time.Millisecond, nil)()
			}
			return after(time.Millisecond, pgoutbox.Snooze(errThrottled, time.Minute))()
		})
		if requests.Load() != 4 || len(waits) != 99 || waits[0] != time.Minute {
			t.Errorf("%d requests, and the waits %v", requests.Load(), waits)
		}

		time.Sleep(59*time.Second - time.Millisecond)
		if waits := burst(t, tr, ann, 1, after(0, nil)); !slices.Equal(waits, []time.Duration{time.Second}) {
			t.Errorf("a second before the end: %v", waits)
		}
		time.Sleep(time.Second)
		if waits := burst(t, tr, ann, 100, after(0, nil)); len(waits) > 0 || len(tr.endpoints) > 0 {
			t.Errorf("at the end: %v, and %d endpoints remembered", waits, len(tr.endpoints))
		}
	})
}

func TestRestsGrowWhileAnEndpointStaysDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := newTraffic(4, time.Second)
		fail := func() time.Duration {
			return burst(t, tr, ann, 1, after(0, pgoutbox.Snooze(errThrottled, time.Second)))[0]
		}
		for name, recovery := range map[string]func(){
			"an answer":        func() { burst(t, tr, ann, 1, after(0, nil)) },
			"a time of no use": func() { time.Sleep(2 * time.Minute) },
		} {
			var waits []time.Duration
			for range 40 {
				waits = append(waits, fail())
				time.Sleep(waits[len(waits)-1])
			}
			if !slices.IsSorted(waits) || waits[0] != time.Second || waits[39] != 5*time.Minute {
				t.Errorf("the rests were %v", waits)
			}
			recovery()
			if wait := fail(); wait != time.Second {
				t.Errorf("after %s the rest is %v", name, wait)
			}
			time.Sleep(time.Second)
		}
	})
}

func TestARunOfUnansweredRequestsRestsOnlyThatEndpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := newTraffic(1, 0)
		var got []byte
		for _, result := range []error{errNoResponse, errNoResponse, nil, errNoResponse, errNoResponse, errNoResponse, nil} {
			switch err := tr.send(t.Context(), ann, after(30*time.Second, result)); {
			case err == nil:
				got = append(got, '.')
			case verdict.Of(err).Snoozed:
				got = append(got, 's')
			default:
				got = append(got, 'c')
			}
		}
		if err := tr.send(t.Context(), bob, after(0, nil)); string(got) != "cc.cccs" || err != nil {
			t.Errorf("delivered (.), charged and snoozed: %s; another endpoint: %v", got, err)
		}
	})
}

func TestMemoryOfEndpointsIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := newTraffic(1, 0)
		var hanging sync.WaitGroup
		defer hanging.Wait()
		hanging.Go(func() { burst(t, tr, ann, 1, after(time.Hour, nil)) })
		synctest.Wait()
		for i := range 3 * maxEndpoints {
			_ = tr.send(t.Context(), sha256.Sum256(fmt.Append(nil, i)), after(0, pgoutbox.Snooze(errThrottled, time.Hour)))
			if n := len(tr.endpoints); n > maxEndpoints || n < min(i, maxEndpoints/2) {
				t.Fatalf("%d of %d endpoints are remembered", n, i+2)
			}
		}
		_ = tr.send(t.Context(), bob, after(0, pgoutbox.Snooze(errors.New(strings.Repeat("x", 1<<16)), time.Hour)))
		if kept := len(tr.endpoints[bob].trouble.cause); kept != maxCauseLength {
			t.Errorf("%d bytes of an error are kept", kept)
		}
		if waits := burst(t, tr, ann, 1, after(0, nil)); len(waits) != 1 {
			t.Error("an endpoint was forgotten with a request under way")
		}
	})
}
