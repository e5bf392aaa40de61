package send

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

// addressed makes a message for each word, which has the form KEY>TARGET.
func addressed(words string) []*pgoutbox.Message {
	var msgs []*pgoutbox.Message
	for word := range strings.FieldsSeq(words) {
		key, target, _ := strings.Cut(word, ">")
		msgs = append(msgs, &pgoutbox.Message{ID: int64(len(msgs)), Key: key, Payload: []byte(target)})
	}
	return msgs
}

// byPayload takes the payload for the target. Some payloads make it fail instead.
func byPayload() Targets {
	choose := func(msg *pgoutbox.Message) (string, error) {
		target := string(msg.Payload)
		*msg = pgoutbox.Message{} // This must do no harm.
		switch target {
		case "error":
			return "", errRefused
		case "snooze":
			return "", pgoutbox.Snooze(errRefused, time.Hour)
		case "unavailable":
			return "", pgoutbox.Unavailable(errRefused)
		case "nil":
			return "", (*time.ParseError)(nil)
		case "panic":
			panic(errRefused)
		}
		return target, nil
	}
	return Routed("place", choose, func(target string) error {
		if target == "" {
			return errRefused
		}
		return nil
	})
}

// verdicts flushes, and returns a letter per message: delivered (.), Permanent,
// Unavailable, Snoozed, held back (h), or a plain error (e).
func verdicts(ctx context.Context, plan Plan, msgs []*pgoutbox.Message, exclusive bool) string {
	failed, _ := verdict.Failed(plan.flush(ctx, msgs, exclusive))
	var letters []byte
	for _, msg := range msgs {
		v := verdict.Of(failed[msg.ID])
		kinds := []bool{failed[msg.ID] == nil, v.Permanent, v.Unavailable, v.Snoozed, v.Untried, true}
		letters = append(letters, ".PUShe"[slices.Index(kinds, true)])
	}
	return string(letters)
}

func answering(context.Context) error { return nil }

// recording returns a plan whose broker takes everything, and the rounds that it has had.
func recording(targets Targets) (Plan, *[][]int64) {
	rounds := new([][]int64)
	return Plan{Targets: targets, Name: named, Ping: answering, Timeout: time.Minute, Pipelines: always, Round: func(_ context.Context, parcels []*Parcel) error {
		var ids []int64
		for _, p := range parcels {
			ids = append(ids, p.ID)
			p.Settle(nil)
		}
		*rounds = append(*rounds, ids)
		return nil
	}}, rounds
}

func TestPipeliningEndsWhereTheTargetChanges(t *testing.T) {
	for exclusive, want := range map[bool][][]int64{
		false: {{0, 1, 2, 4}, {3}, {5}},
		true:  {{0, 1}, {2, 3}, {4, 5}},
	} {
		plan, rounds := recording(byPayload())
		verdicts(t.Context(), plan, addressed("a>x a>x b>y a>y >x a>x"), exclusive)
		if !slices.EqualFunc(*rounds, want, slices.Equal) {
			t.Errorf("exclusive %v: rounds = %v, want %v", exclusive, *rounds, want)
		}
	}
}

func TestAMessageWithNoTargetFailsAlone(t *testing.T) {
	for target, want := range map[string]string{
		"error": "eh.", "panic": "eh.", "nil": "eh.", "": "Ph.", "snooze": "Sh.", "unavailable": "UU.",
	} {
		for _, exclusive := range []bool{false, true} {
			plan, rounds := recording(byPayload())
			got := verdicts(t.Context(), plan, addressed("a>"+target+" a>x b>x"), exclusive)
			if sent := slices.Concat(*rounds...); got != want || !slices.Equal(sent, []int64{2}) {
				t.Errorf("%q, exclusive %v: verdicts %s and sent %v, want %s and only 2", target, exclusive, got, sent, want)
			}
		}
	}
}

func TestTheSameKeyInTwoTopicsIsTwoKeys(t *testing.T) {
	msgs := addressed("a>error a>x a>x a>x")
	msgs[2].Topic, msgs[3].Topic = "other", "other"
	plan, _ := recording(byPayload())
	if got := verdicts(t.Context(), plan, msgs, false); got != "eh.." {
		t.Errorf("verdicts = %s, want eh..", got)
	}
}

// The broker stores the targets of a round in any order, and may not say which target it refuses.
func TestOrderHoldsAcrossTargetsAndOnlyThoseThatAreDownWait(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		msgs := addressed(rapid.StringMatching(`([abc]?>(x|y|z|down|error) ){1,40}`).Draw(t, "messages"))
		exclusive, vague := rapid.Bool().Draw(t, "exclusive"), rapid.Bool().Draw(t, "vague")
		var stored []int64
		plan := Plan{Targets: byPayload(), Name: named, Ping: answering, Timeout: time.Minute, Round: func(_ context.Context, parcels []*Parcel) error {
			for _, group := range slices.Backward(ByTarget(parcels)) {
				for _, p := range group {
					switch {
					case p.Target != "down":
						stored = append(stored, p.ID)
						p.Settle(nil)
					case vague:
						return Shared(TargetDown(errRefused))
					default:
						p.Settle(TargetDown(errRefused))
					}
				}
			}
			return nil
		}}
		if rapid.Bool().Draw(t, "pipelined") {
			plan.Pipelines = always
		}
		got := verdicts(context.Background(), plan, msgs, exclusive)

		if exclusive && !slices.IsSorted(stored) {
			t.Fatalf("an exclusive topic was stored as %v", stored)
		}
		blocked, position := map[string]bool{}, map[string]int{}
		for i, msg := range msgs {
			want, at := map[string]byte{"down": 'S', "error": 'e', "x": '.', "y": '.', "z": '.'}[string(msg.Payload)], slices.Index(stored, msg.ID)
			if blocked[msg.Key] {
				want = 'h'
			}
			if got[i] != want || (at >= 0) != (want == '.') || at >= 0 && at < position[msg.Key] {
				t.Fatalf("message %d should get %c: verdicts %s, stored %v", i, want, got, stored)
			}
			if msg.Key != "" || exclusive {
				blocked[msg.Key], position[msg.Key] = want != '.', at
			}
		}
	})
}

func TestAFixedTargetThatIsDownIsAnOutage(t *testing.T) {
	rounds := 0
	plan := Plan{Targets: Fixed("x"), Name: named, Timeout: time.Minute, Round: func(context.Context, []*Parcel) error {
		rounds++
		return TargetDown(errRefused)
	}}
	for try := 1; try <= 2; try++ {
		if got := verdicts(t.Context(), plan, messages("aab"), false); got != "UUU" || rounds != try {
			t.Errorf("verdicts %s after %d rounds, want UUU after %d", got, rounds, try)
		}
	}
}

func TestSideBySideSettlesEachGroupWithItsOwnError(t *testing.T) {
	groups := ByTarget([]*Parcel{{Target: "fails"}, {Target: "panics"}, {Target: "works"}, {Target: "fails"}})
	_ = SideBySide(t.Context(), groups, func(group []*Parcel) error {
		switch group[0].Target {
		case "fails":
			return errRefused
		case "panics":
			panic("hook")
		}
		return nil
	})
	var got []error
	for _, p := range slices.Concat(groups...) {
		got = append(got, p.answer(errors.New("open")))
	}
	if want := "[refused refused the client panicked: hook open]"; fmt.Sprint(got) != want {
		t.Errorf("answers = %v, want %s", got, want)
	}
}
