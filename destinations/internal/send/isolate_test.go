package send

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// behaviour is how a target of a fakeBroker answers. The zero value acknowledges at once.
type behaviour struct {
	after time.Duration
	err   error
}

var (
	refusing = behaviour{err: TargetDown(errRefused)}
	silent   = behaviour{after: 1000 * time.Hour}
)

// fakeBroker runs on the clock of synctest.
type fakeBroker struct {
	t    *testing.T
	plan Plan

	mu sync.Mutex
	// targets has the ping's behaviour too, under "ping".
	targets map[string]behaviour
	// tries has the time of each message that a target was sent.
	tries map[string][]time.Time
}

func withBroker(t *testing.T, targets map[string]behaviour, test func(*testing.T, *fakeBroker)) {
	synctest.Test(t, func(t *testing.T) {
		b := &fakeBroker{t: t, targets: targets, tries: map[string][]time.Time{}}
		b.plan = Plan{
			Targets: byPayload(), Name: named, Timeout: DefaultTimeout,
			Ping: func(ctx context.Context) error { return b.answer(ctx, "ping", 1) },
			Round: func(ctx context.Context, parcels []*Parcel) error {
				return SideBySide(ctx, ByTarget(parcels), func(group []*Parcel) error {
					if err := b.answer(ctx, group[0].Target, len(group)); err != nil {
						return err
					}
					for _, p := range group {
						p.Settle(nil)
					}
					return nil
				})
			},
		}
		test(t, b)
		time.Sleep(2 * DefaultTimeout) // Whatever is in the background must end, or synctest fails.
	})
}

func (b *fakeBroker) answer(ctx context.Context, target string, messages int) error {
	b.mu.Lock()
	how := b.targets[target]
	for range messages {
		b.tries[target] = append(b.tries[target], time.Now())
	}
	b.mu.Unlock()
	// In a bubble, many selects at once on timers that are due already can crash Go's race detector.
	if how.after == 0 {
		return how.err
	}
	select {
	case <-time.After(how.after):
		return how.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *fakeBroker) set(target string, how behaviour) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.targets[target] = how
}

func (b *fakeBroker) triesOf(target string) []time.Time {
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.tries[target]
}

// want flushes with a context that ends afterwards, as the outbox's does. It returns how long that took.
func (b *fakeBroker) want(words, want string) time.Duration {
	b.t.Helper()
	ctx, cancel := context.WithCancel(b.t.Context())
	defer cancel()
	began := time.Now()
	if got := verdicts(ctx, b.plan, addressed(words), false); got != want {
		b.t.Fatalf("%.60s: verdicts = %s, want %s", words, got, want)
	}
	return time.Since(began)
}

func TestATargetThatRefusesIsTriedAtGrowingIntervals(t *testing.T) {
	withBroker(t, map[string]behaviour{"down": refusing}, func(t *testing.T, b *fakeBroker) {
		const tick = 100 * time.Millisecond
		for range 2 * time.Minute / tick {
			b.want("a>down a>well b>well", "Sh.")
			time.Sleep(tick)
		}
		tries := b.triesOf("down")
		if len(tries) < 7 {
			t.Fatalf("%d tries in two minutes", len(tries))
		}
		for i := range tries[1:] {
			least := min(shortestRest<<i, longestRest)
			if gap := tries[i+1].Sub(tries[i]); gap < least || gap > min(least*5/4, longestRest)+tick {
				t.Errorf("rest %d was %v, want about %v", i, gap, least)
			}
		}

		b.set("down", behaviour{})
		time.Sleep(longestRest)
		b.want("a>down a>well b>well", "...")
		if n := len(b.plan.Targets.outages.byTarget); n > 0 {
			t.Errorf("%d outages are remembered after the repair", n)
		}
	})
}

func TestASilentTargetDelaysOneFlush(t *testing.T) {
	withBroker(t, map[string]behaviour{"down": silent}, func(t *testing.T, b *fakeBroker) {
		const batch = "a>down b>down c>well c>well"
		if took := b.want(batch, "SS.."); took > 3*silenceStep {
			t.Errorf("the first flush took %v", took)
		}
		for range 300 {
			if took := b.want(batch, "SS.."); took > 0 {
				t.Fatalf("a later flush took %v", took)
			}
			time.Sleep(time.Second)
		}
		if probes := len(b.triesOf("down")) - 2; probes < 8 || probes > 10 {
			t.Errorf("%d probes in five minutes, want one for each timeout", probes)
		}

		b.set("down", behaviour{})
		time.Sleep(DefaultTimeout)
		before := len(b.triesOf("down"))
		b.want(batch, "SS..")
		synctest.Wait()
		b.want(batch, "....")
		if sent := len(b.triesOf("down")) - before; sent != 2 {
			t.Errorf("%d messages were sent after the repair, want 2: the probe counts as delivered", sent)
		}
	})
}

func TestASlowTargetGetsNoRepeatsAndDoesNotWaitForADeadOne(t *testing.T) {
	withBroker(t, map[string]behaviour{"slow": {after: 3 * time.Second}, "down": silent}, func(t *testing.T, b *fakeBroker) {
		b.want("a>slow b>down", "SS")
		time.Sleep(3 * time.Second)
		b.want("a>slow b>down a>well", ".S.")
		if n := len(b.triesOf("slow")); n != 1 {
			t.Errorf("the message was sent %d times", n)
		}
	})
}

func TestALateAnswerIsForOneMessageAndTarget(t *testing.T) {
	withBroker(t, map[string]behaviour{"slow": {after: 3 * time.Second}, "down": refusing}, func(_ *testing.T, b *fakeBroker) {
		b.want("a>slow", "S")
		time.Sleep(3 * time.Second)
		b.set("slow", refusing)
		b.want("a>down b>slow", "SS")
	})
}

func TestLateAnswersCountOnlyFromTheStartOfTheirKey(t *testing.T) {
	// With a start of 1, another process has taken the first message, and sent it again.
	for start, wantResent := range []int{0, 2} {
		withBroker(t, map[string]behaviour{"slow": {after: 3 * time.Second}}, func(t *testing.T, b *fakeBroker) {
			const batch = "a>slow a>slow a>slow"
			b.plan.Pipelines = always
			b.want(batch, "Shh")
			time.Sleep(3 * time.Second)
			b.set("slow", behaviour{})
			got := verdicts(t.Context(), b.plan, addressed(batch)[start:], false)
			if resent := len(b.triesOf("slow")) - 3; got != "..."[start:] || resent != wantResent {
				t.Errorf("from message %d: verdicts %s and %d sent again, want all delivered and %d", start, got, resent, wantResent)
			}
		})
	}
}

func TestARoundThatIsMakingProgressIsWaitedFor(t *testing.T) {
	targets, words := map[string]behaviour{}, ""
	for i := range 20 {
		targets[fmt.Sprint(i)], words = behaviour{after: time.Duration(i) * silenceStep * 3 / 2}, words+fmt.Sprint(" >", i)
	}
	withBroker(t, targets, func(_ *testing.T, b *fakeBroker) { b.want(words, strings.Repeat(".", 20)) })
}

func TestABrokerThatDoesNotAnswerIsAnOutage(t *testing.T) {
	for _, ping := range []behaviour{silent, {err: errRefused}} {
		withBroker(t, map[string]behaviour{"x": silent, "y": silent, "ping": ping}, func(_ *testing.T, b *fakeBroker) {
			b.want("a>x a>y b>y", "UUU")
			b.set("x", behaviour{})
			b.want("a>x", ".")
		})
	}
}

func TestSilenceIsNoticedWithinAShortFlush(t *testing.T) {
	for _, exclusive := range []bool{false, true} {
		withBroker(t, map[string]behaviour{"down": silent}, func(t *testing.T, b *fakeBroker) {
			ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
			defer cancel()
			if got := verdicts(ctx, b.plan, addressed("a>down b>well b>well"), exclusive); got != "S.." {
				t.Errorf("exclusive %v: verdicts = %s, want S..", exclusive, got)
			}
		})
	}
}

func TestAnExclusiveTopicWaitsForASlowTarget(t *testing.T) {
	withBroker(t, map[string]behaviour{"slow": {after: 10 * time.Second}}, func(t *testing.T, b *fakeBroker) {
		if got := verdicts(t.Context(), b.plan, addressed("a>slow b>well"), true); got != ".." {
			t.Errorf("verdicts = %s, want ..", got)
		}
	})
}

func TestARoundEndsWithItsFlush(t *testing.T) {
	withBroker(t, map[string]behaviour{"x": silent, "y": silent}, func(t *testing.T, b *fakeBroker) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		if got := verdicts(ctx, b.plan, addressed("a>x b>y"), false); got != "UU" {
			t.Errorf("verdicts = %s, want UU", got)
		}
	})
}

// manyTargets makes a batch of n messages with a target each, which all behave as given.
func (b *fakeBroker) manyTargets(prefix string, n int, how behaviour) string {
	var words strings.Builder
	for i := range n {
		b.set(fmt.Sprint(prefix, i), how)
		fmt.Fprint(&words, " >", prefix, i)
	}
	return words.String()
}

func TestMemoryIsBounded(t *testing.T) {
	withBroker(t, map[string]behaviour{}, func(t *testing.T, b *fakeBroker) {
		outages := b.plan.Targets.outages
		for batch := range mostLateAnswers/MaxRound + 2 {
			b.want(b.manyTargets(fmt.Sprint("down", batch, "-"), MaxRound, refusing), strings.Repeat("S", MaxRound))
			b.want(b.manyTargets(fmt.Sprint("slow", batch, "-"), MaxRound, behaviour{after: time.Second}), strings.Repeat("S", MaxRound))
			time.Sleep(time.Second)
			synctest.Wait()
		}
		if late := len(outages.late.bySending); len(outages.byTarget) > mostOutages || late > mostLateAnswers {
			t.Errorf("%d outages and %d late answers are remembered", len(outages.byTarget), late)
		}
	})
}

func TestProbesAreBounded(t *testing.T) {
	withBroker(t, map[string]behaviour{}, func(t *testing.T, b *fakeBroker) {
		const count = 2 * mostProbes
		batch := b.manyTargets("down", count, silent)
		b.want(batch, strings.Repeat("S", count))
		time.Sleep(DefaultTimeout)
		b.want(batch, strings.Repeat("S", count))
		probes := -count
		for i := range count {
			probes += len(b.triesOf(fmt.Sprint("down", i)))
		}
		if probes != mostProbes {
			t.Errorf("%d probes, want %d", probes, mostProbes)
		}
	})
}

// The outbox sends a delivered message again if it could not commit that flush.
func TestALateAnswerDoesNotCountOnceAnEarlierMessageIsSentAgain(t *testing.T) {
	for name, batches := range map[string][][2]int{"in one flush": {{0, 2}}, "in two": {{0, 1}, {1, 2}}} {
		t.Run(name, func(t *testing.T) {
			withBroker(t, map[string]behaviour{"slow": {after: 3 * time.Second}}, func(t *testing.T, b *fakeBroker) {
				const batch = "a>well a>slow"
				b.want(batch, ".S")
				time.Sleep(3 * time.Second)
				b.set("slow", behaviour{})
				for _, part := range batches {
					if got := verdicts(t.Context(), b.plan, addressed(batch)[part[0]:part[1]], false); strings.Trim(got, ".") != "" {
						t.Fatalf("verdicts = %s, want all delivered", got)
					}
				}
				if first, second := len(b.triesOf("well")), len(b.triesOf("slow")); first != 2 || second != 2 {
					t.Errorf("the messages were sent %d and %d times, want twice each, so that the key ends on the second", first, second)
				}
			})
		})
	}
}

func TestNorDoesAnAnswerThatIsStillAwaitedThen(t *testing.T) {
	withBroker(t, map[string]behaviour{"slow": {after: 3 * time.Second}}, func(t *testing.T, b *fakeBroker) {
		const batch = "a>well a>slow"
		b.want(batch, ".S")
		b.want(batch, ".S")
		time.Sleep(3 * time.Second)
		b.set("slow", behaviour{})
		if got := verdicts(t.Context(), b.plan, addressed(batch)[1:], false); got != "." || len(b.triesOf("slow")) != 2 {
			t.Errorf("verdicts %s after %d tries, want the second message sent again and delivered", got, len(b.triesOf("slow")))
		}
	})
}

// A middleware may reuse its buffers, or undo its changes, once the flush has returned.
func TestTheBackgroundSendsAMessageAsItWasFlushed(t *testing.T) {
	withBroker(t, nil, func(t *testing.T, b *fakeBroker) {
		sent := make(chan string, 2)
		b.plan.Round = func(_ context.Context, parcels []*Parcel) error {
			time.Sleep(3 * time.Second)
			sent <- fmt.Sprintf("%s %s %s", parcels[0].Key, parcels[0].Payload, parcels[0].Headers["h"])
			return TargetDown(errRefused)
		}
		for _, kind := range []string{"the round that went silent", "the probe"} {
			msgs := addressed("a>slow")
			msgs[0].Headers = map[string]string{"h": "sealed"}
			if got := verdicts(t.Context(), b.plan, msgs, false); got != "S" {
				t.Fatalf("verdicts = %s, want S", got)
			}
			msgs[0].Key, msgs[0].Headers["h"] = "b", "plain"
			copy(msgs[0].Payload, "junk")
			if got, want := <-sent, "a slow sealed"; got != want {
				t.Errorf("%s sent %q, want %q", kind, got, want)
			}
			time.Sleep(longestRest)
		}
	})
}
