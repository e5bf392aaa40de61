package terminal_test

import (
	"context"
	"encoding/json"
	"io"
	"os/exec"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

func TestWriterKeepsOnlyNewlinesAndTabs(t *testing.T) {
	var out strings.Builder
	const in = "a\n\tb\r\x1b"
	if n, err := io.WriteString(terminal.Writer(&out), in); n != len(in) || err != nil {
		t.Fatalf("wrote %d, %v", n, err)
	}
	if want := "a\n\tb" + `\r\x1b`; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func FuzzOutputIsHarmless(f *testing.F) {
	f.Add("\x1b]0;title\a\u009b\x7f\u202e\U000e0001\n")
	f.Add(strings.Repeat("注\xff", 200))
	f.Fuzz(func(t *testing.T, in string) {
		var encoded strings.Builder
		if err := terminal.JSON(&encoded, in); err != nil {
			t.Fatal(err)
		}
		for _, out := range []string{humantext.Line(in), terminal.Excerpt(in, 10), strings.TrimSuffix(encoded.String(), "\n")} {
			if !utf8.ValidString(out) || strings.ContainsFunc(out, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Cf) }) {
				t.Errorf("%q came out as %q", in, out)
			}
		}
		var decoded string
		if err := json.Unmarshal([]byte(encoded.String()), &decoded); err != nil || (utf8.ValidString(in) && decoded != in) {
			t.Errorf("%q decodes to %q, %v", in, decoded, err)
		}
	})
}

func TestTableAlignsByScreenWidth(t *testing.T) {
	var table terminal.Table
	table.Row("TOPIC", "READY")
	table.Row("注文", "1")
	table.Row("a\nb", terminal.Excerpt("abcdefgh", 4))
	if want := "TOPIC  READY\n注文   1\na\\nb   abc…\n"; table.String() != want {
		t.Errorf("got\n%swant\n%s", table.String(), want)
	}
}

func TestDuration(t *testing.T) {
	for in, want := range map[time.Duration]string{
		-time.Second: "0s", 250 * time.Millisecond: "250ms", 45 * time.Second: "45s",
		187 * time.Second: "3m07s", 61 * time.Minute: "1h01m", 52 * time.Hour: "2d04h",
	} {
		if got := terminal.Duration(in); got != want {
			t.Errorf("Duration(%v) = %q, want %q", in, got, want)
		}
	}
}

func TestConfirmNeedsAYes(t *testing.T) {
	for answer, want := range map[string]bool{"y\n": true, " YES\r\n": true, "y": true, "\n": false, "no\n": false, "yep\n": false, "": false} {
		if err := terminal.Confirm(t.Context(), strings.NewReader(answer), io.Discard, "Sure?"); (err == nil) != want {
			t.Errorf("answer %q: %v", answer, err)
		}
	}
}

func TestConfirmEndsWithItsContext(t *testing.T) {
	silent, keyboard := io.Pipe()
	t.Cleanup(func() { _ = keyboard.Close() })
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := terminal.Confirm(ctx, silent, io.Discard, "Sure?"); err == nil {
		t.Error("confirmed with no answer")
	}
}

func TestProgressDoesNotFloodALog(t *testing.T) {
	var out strings.Builder
	progress := terminal.NewProgress(&out, "Purging", 400)
	for done := int64(100); done <= 400; done += 100 {
		progress.Report(done)
	}
	progress.Done()
	if want := "Purging: 100 of 400 (25%)\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func TestShellWordSurvivesAShell(t *testing.T) {
	for _, word := range []string{"orders.v1", "", "two words", `it's "$HOME" * \`, "注文\n\x1b'a\u202e"} {
		quoted := terminal.ShellWord(word)
		out, err := exec.CommandContext(t.Context(), "bash", "-c", "printf '[%s]' "+quoted).Output()
		if err != nil || string(out) != "["+word+"]" || humantext.Line(quoted) != quoted {
			t.Errorf("%q was quoted as %q and read as %q, %v", word, quoted, out, err)
		}
	}
}

func TestMoment(t *testing.T) {
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, time.UTC)
	for text, want := range map[string]time.Time{
		"90m":                       now.Add(-90 * time.Minute),
		"1d12h":                     now.Add(-36 * time.Hour),
		"2026-03-01T09:30:00+01:00": time.Date(2026, 3, 1, 8, 30, 0, 0, time.UTC),
		"2026-03-01":                time.Date(2026, 3, 1, 0, 0, 0, 0, time.Local),
	} {
		var m terminal.Moment
		if err := m.Set(text); err != nil || !m.Time(now).Equal(want) {
			t.Errorf("%q: got %v, %v; want %v", text, m.Time(now), err, want)
		}
	}
	for _, text := range []string{"", "0", "-1h", "1.5d", "999999999d", "yesterday", "7"} {
		if err := new(terminal.Moment).Set(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
