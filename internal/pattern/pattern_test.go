package pattern

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestParseRefusesWhatNoTopicCouldBe(t *testing.T) {
	for _, text := range []string{"", "a\x00*", "\xff*", strings.Repeat("*", 256)} {
		if _, err := Parse(text); !errors.Is(err, errs.ErrInvalidTopic) {
			t.Errorf("Parse(%q) returned %v", text, err)
		}
	}
	if p, err := Parse("a.*.b*"); err != nil || p.String() != "a.*.b*" || p.Prefix() != "a." {
		t.Errorf("got %q with prefix %q, and %v", p, p.Prefix(), err)
	}
}

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		pattern, topic string
		want           bool
	}{
		{"tenant.*", "tenant.a.b", true},
		{"tenant.*", "tenant.", true},
		{"tenant.*", "tenantx", false},
		{"tenant.*", "Tenant.a", false},
		{"*.eu", "a.eu.us", false},
		{"ab*ba", "aba", false},
		{"orders", "orders", true},
		{"orders", "orders2", false},
		{"a?[b]", "axb", false},
		{strings.Repeat("*a", 100) + "*b", strings.Repeat("a", 255), false}, // Backtracking would never end.
	} {
		var got bool
		if allocs := testing.AllocsPerRun(10, func() { got = Pattern{c.pattern}.Match(c.topic) }); got != c.want || allocs > 0 {
			t.Errorf("%q on %q: got %t, with %v allocations", c.pattern, c.topic, got, allocs)
		}
	}
}

// texts returns every text of one to most of the letters.
func texts(letters string, most int) (all []string) {
	for _, letter := range letters {
		all = append(all, string(letter))
		if most > 1 {
			for _, rest := range texts(letters, most-1) {
				all = append(all, string(letter)+rest)
			}
		}
	}
	return all
}

func TestMatchAgreesWithLike(t *testing.T) {
	pool := pgtest.Pool(t)
	for letters, most := range map[string]int{`é*%_\`: 3, `ab*`: 5} {
		all := texts(letters, most)
		for _, text := range all {
			p := Pattern{text}
			var like []bool
			err := pool.QueryRow(t.Context(), `SELECT array_agg(topic COLLATE "C" LIKE $1 ORDER BY n) FROM unnest($2::text[]) WITH ORDINALITY AS t (topic, n)`,
				p.Like(), all).Scan(&like)
			if err != nil {
				t.Fatal(err)
			}
			for i, topic := range all {
				if p.Match(topic) != like[i] {
					t.Fatalf("%q on %q: LIKE %q says %t, and Match does not", p, topic, p.Like(), like[i])
				}
			}
		}
	}
}

func TestBeatsIsAnOrder(t *testing.T) {
	best := []Pattern{{"a.eu.*"}, {"a.eu"}, {"*.eu"}, {"a.e*"}, {"*.e*"}, {"éé*"}, {"*"}}
	for i, p := range best {
		for j, other := range best {
			if got := p.Beats(other); got != (i < j) {
				t.Errorf("%q beats %q: got %t", p, other, got)
			}
		}
	}
}

// allTexts lists every text of 1 to longest of the letters.
func allTexts(letters string, longest int) []string {
	texts := []string{""}
	for i := 0; len(texts[i]) < longest; i++ {
		for _, letter := range letters {
			texts = append(texts, texts[i]+string(letter))
		}
	}
	return texts[1:]
}

func TestOverlapsIfSomeTopicMatchesBoth(t *testing.T) {
	// Patterns this short overlap in a topic of 6 letters at most, if they do at all.
	patterns, topics := allTexts("ab*", 4), allTexts("ab", 6)
	for _, first := range patterns {
		for _, second := range patterns {
			p, q := Pattern{first}, Pattern{second}
			want := slices.ContainsFunc(topics, func(topic string) bool { return p.Match(topic) && q.Match(topic) })
			if got := p.Overlaps(q); got != want {
				t.Fatalf("%s overlaps %s: got %t, want %t", p, q, got, want)
			}
		}
	}
}
