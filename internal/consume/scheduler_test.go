package consume

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/census"
	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/internal/notify"
	"github.com/pgoutbox/pgoutbox/internal/pattern"
)

// byHand returns a pattern's subscription with no database. Its one worker is the test.
func byHand(t *testing.T) *subscription {
	t.Helper()
	schema, _ := dbwrap.NewSchema("outbox")
	db := dbwrap.New(nil, schema)
	everything, err := pattern.Parse("*")
	if err != nil {
		t.Fatal(err)
	}
	c := New(Config{DB: db, Census: census.New(db), WakeUps: notify.NewRouter(db, db.Log, nil), Log: db.Log})
	s := c.patternSubscription(everything, nil, SubscribeOptions{Workers: 1, Pass: PassOptions{BatchSize: 1000}})
	s.waiting, s.workers, s.lines.mostTroubled = t.Context(), 1, 1
	c.scheduler.open(s)
	t.Cleanup(func() { c.scheduler.close(s) })
	return s
}

// play takes the next turn, and ends it with a result for each of its topics. It returns their names.
func (s *subscription) play(result func(topic string) passResult) (topics []string) {
	var next *turn
	s.schedule(func(now time.Time) {
		s.lines.restUntil = time.Time{}
		next = s.nextTurn(now)
	})
	if next == nil {
		return nil
	}
	var report turnReport
	for _, m := range next.members {
		topics, report.results = append(topics, m.name), append(report.results, result(m.name))
	}
	s.finish(next, &report, time.Millisecond)
	return topics
}

func foundNothing(string) passResult {
	return passResult{Result: nothingToDeliver, found: claim.NothingReady}
}

func TestIdleTopicsAreForgottenAndOthersAreNot(t *testing.T) {
	s := byHand(t)
	for _, name := range []string{"due soon", "due far off", "backing off"} {
		s.wake(name)
	}
	s.play(func(name string) passResult {
		r := foundNothing(name)
		switch name {
		case "due soon":
			r.nextDue = time.Now().Add(time.Minute)
		case "due far off":
			r.nextDue = time.Now().Add(time.Hour)
		default:
			r.Ending, r.LeastWait = delivery.DestinationFailed, time.Hour
		}
		return r
	})
	for n := range 5 * sweepEveryTopics {
		s.wake(fmt.Sprint(n))
	}
	for s.play(foundNothing) != nil {
	}
	if n := len(s.feeds); n > 2*sweepEveryTopics {
		t.Errorf("%d topics are remembered", n)
	}
	for name, want := range map[string]bool{"due soon": true, "due far off": false, "backing off": true} {
		if got := s.feeds[name] != nil; got != want {
			t.Errorf("%s: remembered is %t, want %t", name, got, want)
		}
	}
}

func TestAWakeUpDuringAPassIsKept(t *testing.T) {
	s := byHand(t)
	s.wake("a")
	s.play(func(name string) passResult {
		s.wake(name)
		return foundNothing(name)
	})
	if got := s.play(foundNothing); !slices.Equal(got, []string{"a"}) {
		t.Errorf("the next turn has %q", got)
	}
	if got := s.play(foundNothing); got != nil {
		t.Errorf("one more turn has %q", got)
	}
}

func TestBackloggedTopicsTakeTurns(t *testing.T) {
	s, passes := byHand(t), map[string]int{}
	for n := range 3 * claim.MostTopics {
		s.wake(fmt.Sprint(n))
	}
	for range 9 {
		s.play(func(name string) passResult {
			passes[name]++
			return passResult{Result: nothingToDeliver, found: claim.SomeOfMore}
		})
	}
	for n := range 3 * claim.MostTopics {
		if got := passes[fmt.Sprint(n)]; got != 3 {
			t.Fatalf("topic %d had %d passes, want 3", n, got)
		}
	}
}

func TestAPlaceGoesToTheNextTopicIfTheOneThatWasOfferedItCannotComeForIt(t *testing.T) {
	for name, retries := range map[string]bool{"slow keys": false, "retries": true} {
		t.Run(name, func(t *testing.T) {
			s := byHand(t)
			s.schedule(func(now time.Time) {
				for _, name := range []string{"a", "b"} {
					s.places.note(&turn{troubled: retries}, s.feedOf(name), passResult{noPlace: true, anyDue: true, retriesDue: retries})
				}
				s.offerPlace(now)
				s.feeds["a"].pace.until = now.Add(time.Hour)
			})
			if got := s.play(foundNothing); !slices.Equal(got, []string{"b"}) {
				t.Errorf("the next turn has %q", got)
			}
		})
	}
}

func TestEveryOtherPlaceIsKeptForARetryThatFoundNone(t *testing.T) {
	s := byHand(t)
	// slowKeyMayGo starts and ends a pass for the slow key, while the retries' line rests.
	slowKeyMayGo := func() bool {
		var next *turn
		s.schedule(func(now time.Time) {
			s.lines.restUntil = now.Add(time.Hour)
			s.ask("slow", dueWork, now, now)
			next = s.nextTurn(now)
		})
		s.finish(next, &turnReport{results: []passResult{foundNothing("slow")}}, time.Millisecond)
		return !next.leavesPlace
	}
	for round := range 3 {
		if !slowKeyMayGo() {
			t.Fatalf("round %d: a place is kept, though no retry has been refused one", round)
		}
		s.schedule(func(now time.Time) {
			s.places.note(&turn{troubled: true}, s.feedOf("retrying"), passResult{noPlace: true, anyDue: true, retriesDue: true})
			s.offerPlace(now)
		})
		for range 2 {
			if slowKeyMayGo() {
				t.Fatalf("round %d: the slow key may take the place before the retry has had its pass", round)
			}
		}
		if got := s.play(foundNothing); !slices.Equal(got, []string{"retrying"}) {
			t.Fatalf("round %d: the next turn has %q", round, got)
		}
		for s.play(foundNothing) != nil {
		}
	}
}

func TestPollsGoRoundTheTopicsWithOverdueRetries(t *testing.T) {
	var p patternState
	topics, seen := make([]*topic, 2*mostLookedBehind+1), map[*topic]bool{}
	for i := range topics {
		topics[i] = &topic{}
		topics[i].Name = fmt.Sprint(i)
	}
	for range 3 {
		picked := p.nextToLookBehind(topics)
		if len(picked) != mostLookedBehind {
			t.Fatalf("a poll picked %d topics", len(picked))
		}
		for _, topic := range picked {
			seen[topic] = true
		}
	}
	if len(seen) != len(topics) {
		t.Errorf("three polls looked at %d of %d topics", len(seen), len(topics))
	}
}
