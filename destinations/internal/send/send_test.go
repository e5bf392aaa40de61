package send

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

var errRefused = errors.New("refused")

func always(*Parcel) bool { return true }

func named(target string) string { return "target " + target }

// messages makes one message per letter, with the letter as its key. A dot has no key.
func messages(keys string) []*pgoutbox.Message {
	msgs := make([]*pgoutbox.Message, len(keys))
	for i, key := range keys {
		msgs[i] = &pgoutbox.Message{ID: int64(i), Key: strings.Trim(string(key), ".")}
	}
	return msgs
}

func TestRounds(t *testing.T) {
	for name, tc := range map[string]struct {
		plan      Plan
		exclusive bool
		want      [][]int64
	}{
		"waves":                 {want: [][]int64{{0, 1, 2, 4}, {3}, {5}}},
		"waves, exclusive":      {exclusive: true, want: [][]int64{{0, 1, 2}, {3, 4}, {5}}},
		"pipelined":             {plan: Plan{Pipelines: always}, want: [][]int64{{0, 1, 2, 3, 4, 5}}},
		"reordering":            {plan: Plan{Reorders: true}, want: [][]int64{{0, 1, 2, 4}, {3}, {5}}},
		"reordering, exclusive": {plan: Plan{Reorders: true}, exclusive: true, want: [][]int64{{0}, {1}, {2}, {3}, {4}, {5}}},
		"pipelined, exclusive":  {plan: Plan{Pipelines: always}, exclusive: true, want: [][]int64{{0, 1, 2, 3, 4, 5}}},
		"one barrier": {
			plan: Plan{Pipelines: func(p *Parcel) bool { return p.ID != 3 }},
			want: [][]int64{{0, 1, 2, 3, 4}, {5}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got [][]int64
			tc.plan.Timeout = time.Minute
			tc.plan.Round = func(_ context.Context, parcels []*Parcel) error {
				var ids []int64
				for _, p := range parcels {
					ids = append(ids, p.ID)
					p.Settle(nil)
				}
				got = append(got, ids)
				return nil
			}
			if err := tc.plan.flush(t.Context(), messages("ab.a.a"), tc.exclusive); err != nil {
				t.Fatal(err)
			}
			if !slices.EqualFunc(got, tc.want, slices.Equal) {
				t.Errorf("rounds = %v, want %v", got, tc.want)
			}
		})
	}
}

// The broker either names the message it refuses, or refuses the rest of the round with it.
func TestOnlyPoisonIsBlamedAndOrderHolds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		msgs := messages(rapid.StringMatching(`[abc.]{1,60}`).Draw(t, "keys"))
		poison := rapid.SliceOfN(rapid.Int64Range(0, 60), 0, 4).Draw(t, "poison")
		exclusive, vague := rapid.Bool().Draw(t, "exclusive"), rapid.Bool().Draw(t, "vague")

		var stored []int64
		plan := Plan{Name: named, Timeout: time.Minute, Round: func(_ context.Context, parcels []*Parcel) error {
			stopped := map[*chain]bool{}
			for _, p := range parcels {
				switch bad := slices.Contains(poison, p.ID); {
				case stopped[p.chain]:
					p.Settle(Shared(errRefused))
				case bad && vague:
					return Shared(pgoutbox.Permanent(errRefused))
				case bad:
					p.Settle(pgoutbox.Permanent(errRefused))
					stopped[p.chain] = true
				default:
					stored = append(stored, p.ID)
					p.Settle(nil)
				}
			}
			return nil
		}}
		if rapid.Bool().Draw(t, "pipelined") {
			plan.Pipelines = always
		}
		failed, _ := verdict.Failed(plan.flush(context.Background(), msgs, exclusive))

		if exclusive && len(failed) == 0 && !slices.IsSorted(stored) {
			t.Fatalf("an exclusive topic was stored as %v", stored)
		}
		blocked, position := map[string]bool{}, map[string]int{}
		for _, msg := range msgs {
			bad, at, err := slices.Contains(poison, msg.ID), slices.Index(stored, msg.ID), failed[msg.ID]
			held := blocked[msg.Key]
			if (at >= 0) != (!bad && !held) || (err == nil) != (at >= 0) || verdict.Of(err).Permanent != (bad && !held) {
				t.Fatalf("message %d (poison %v, held back %v): stored at %d, error %v", msg.ID, bad, held, at, err)
			}
			if msg.Key == "" && !exclusive {
				continue
			}
			if at >= 0 && at < position[msg.Key] {
				t.Fatalf("message %d overtook its predecessor: %v", msg.ID, stored)
			}
			blocked[msg.Key], position[msg.Key] = held || bad, at
		}
	})
}

func TestOutageEndsTheFlush(t *testing.T) {
	rounds := 0
	plan := Plan{Name: named, Timeout: time.Minute, Round: func(context.Context, []*Parcel) error {
		rounds++
		return pgoutbox.Unavailable(errRefused)
	}}
	msgs := messages("aa" + strings.Repeat(".", 3*MaxRound))
	failed, _ := verdict.Failed(plan.flush(t.Context(), msgs, false))
	if rounds != 1 {
		t.Errorf("%d rounds, want 1", rounds)
	}
	for _, msg := range msgs {
		if !isOutage(failed[msg.ID]) {
			t.Fatalf("message %d: %v, want an Unavailable error", msg.ID, failed[msg.ID])
		}
	}
}

func TestBlockedRoundIsLeftBehind(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	plan := Plan{Name: named, Timeout: time.Hour, Round: func(_ context.Context, parcels []*Parcel) error {
		parcels[0].Settle(nil)
		cancel()
		<-t.Context().Done()
		return nil
	}}
	failed, _ := verdict.Failed(plan.flush(ctx, messages("aba"), false))
	if failed[0] != nil || !isOutage(failed[1]) || !isOutage(failed[2]) {
		t.Errorf("failures = %v, want only the acknowledged message delivered", failed)
	}
}

func TestSilenceAndPanicsAreFailures(t *testing.T) {
	for want, round := range map[string]func(context.Context, []*Parcel) error{
		"did not answer":     func(context.Context, []*Parcel) error { return nil },
		"panicked: hook":     func(context.Context, []*Parcel) error { panic("hook") },
		"no acknowledgement": func(ctx context.Context, _ []*Parcel) error { <-ctx.Done(); return ctx.Err() },
	} {
		plan := Plan{Name: named, Timeout: time.Minute, Round: round}
		if want == "no acknowledgement" {
			plan.Timeout = time.Millisecond
		}
		if err := plan.flush(t.Context(), messages("a"), false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want %q", err, want)
		}
	}
}
