package dashboard

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/pgoutbox/pgoutbox"
)

func backlogAt(at time.Time, n int64) sample {
	return newSample(at, []pgoutbox.TopicStats{{Topic: "t", Ready: pgoutbox.Count{N: n}}})
}

func TestChartScalesAndLeavesGaps(t *testing.T) {
	start := time.Now()
	history := []sample{backlogAt(start, 0), backlogAt(start.Add(10*time.Second), 20), backlogAt(start.Add(100*time.Second), 35)}
	got := charts(history, oneTopic("t"))[0]
	if got.Now != "35" || got.Top != "40" || got.Span != "1m 40s" || got.Line != "M 0,100.0 100,50.0h0M 1000,12.5h0" {
		t.Errorf("got %+v", got)
	}
}

func TestHistoryIsBounded(t *testing.T) {
	start := time.Now()
	var history []sample
	for second := range 3600 {
		history = extend(history, backlogAt(start.Add(time.Duration(second)*time.Second), 1))
	}
	if span := spanOf(history); len(history) > 320 || span > historySpan || span < historySpan-recordEvery {
		t.Errorf("%d samples over %v", len(history), span)
	}
	if pieces := strings.Count(sparkline(history, allTopics).Line, "M"); pieces != 1 {
		t.Errorf("thinning broke the line into %d pieces", pieces)
	}
}

func TestHistoryKeepsEachTopicsLevel(t *testing.T) {
	capped := pgoutbox.Count{N: 500, Capped: true}
	s := newSample(time.Now(), []pgoutbox.TopicStats{
		{Topic: "a", Ready: capped, OldestReadyAge: 6 * time.Millisecond}, {Topic: "b"}, {Topic: "c", HeldBack: pgoutbox.Count{N: 2}},
	})
	for topic, want := range map[string]level{"a": {capped, 6 * time.Millisecond}, "b": {}, "c": {backlog: pgoutbox.Count{N: 2}}, "d": {}} {
		if got := s.levelOf(topic); got != want {
			t.Errorf("%s: got %+v, want %+v", topic, got, want)
		}
	}
}

func TestAgesGoByTheDatabasesClock(t *testing.T) {
	now := time.Now().Add(-5 * time.Hour)
	f := new(Handler).frame(httptest.NewRequest(http.MethodGet, "/", nil), "", "", pgoutbox.TopicStats{At: now})
	if got := f.At(now.Add(-8 * time.Minute)); got.Age != "8m" || got.Relative != "8m ago" {
		t.Errorf("got %+v", got)
	}
}

func TestFormats(t *testing.T) {
	for want, got := range map[string]string{
		"999":                    number(999),
		"1,234,567":              number(1234567),
		"100,001+":               count(sum(pgoutbox.Count{N: 100000, Capped: true}, pgoutbox.Count{N: 1})),
		"0s":                     duration(-time.Hour),
		"250ms":                  duration(250 * time.Millisecond),
		"2d 1h":                  duration(49*time.Hour + time.Minute),
		`a b\x1b`:                excerpt("a\n  b\x1b"),
		"2 bytes of binary data": preview([]byte{0, 0xff}),
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestPayloadViewIsBoundedAndFaithful(t *testing.T) {
	if got := viewPayload([]byte(`{"b":1e3,"b":9007199254740993}`)); got.Text != "{\n  \"b\": 1e3,\n  \"b\": 9007199254740993\n}" {
		t.Errorf("JSON was altered: %s", got.Text)
	}
	if got := viewPayload([]byte(strings.Repeat("€", 1<<20))); got.Kind != "Text" || !got.Cut || !utf8.ValidString(got.Text) || len(got.Text) > maxTextShown {
		t.Errorf("long text: %s, cut %t, %d bytes", got.Kind, got.Cut, len(got.Text))
	}
	deep := strings.Repeat("[", 9000) + strings.Repeat("]", 9000)
	if got := viewPayload([]byte(deep)); got.Text != deep {
		t.Errorf("deep JSON grew to %d bytes", len(got.Text))
	}
}
