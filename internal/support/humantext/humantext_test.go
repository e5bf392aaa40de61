package humantext_test

import (
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

func TestLineEscapesWhatATerminalWouldObey(t *testing.T) {
	for in, want := range map[string]string{
		`{"name": "Zoë 注文 \ 🙂"}`: `{"name": "Zoë 注文 \ 🙂"}`,
		"\x1b[2J":                `\x1b[2J`,
		"a\r\n\tb\a\x00\x7f":     `a\r\n\tb\a\x00\x7f`,
		"\u009b31m":              `\u009b31m`,
		"\x9b\xff":               `\x9b\xff`,
		"\u202egnp.exe\u2028":    `\u202egnp.exe\u2028`,
	} {
		if got := humantext.Line(in); got != want {
			t.Errorf("Line(%q) = %q, want %q", in, got, want)
		}
	}
}

func TestBlockKeepsOnlyNewlinesAndTabs(t *testing.T) {
	if got, want := humantext.Block("a\n\tb\r\x1b"), "a\n\tb"+`\r\x1b`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"500ms": 500 * time.Millisecond, "90m": 90 * time.Minute, "7d": 168 * time.Hour, "1d12h": 36 * time.Hour,
	} {
		if got, err := humantext.ParseDuration(text); got != want || err != nil {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "0", "0d", "-1h", "1.5d", "999999999d", "7"} {
		if got, err := humantext.ParseDuration(text); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

func TestASettingIsShownAsItWasTyped(t *testing.T) {
	for _, typed := range []string{"7d", "1d12h", "2d5m", "1h", "1m30s", "45s", "1m1.5s", "250ms"} {
		if d, err := humantext.ParseDuration(typed); err != nil || humantext.FormatDuration(d) != typed {
			t.Errorf("%s: got %s, %v", typed, humantext.FormatDuration(d), err)
		}
	}
}
