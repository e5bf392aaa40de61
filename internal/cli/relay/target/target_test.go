package target_test

import (
	"net/url"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/relay/target"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

func fill(t rapid.TB, text string, place target.Place, value string) (string, error) {
	t.Helper()
	template, err := target.Parse(text, place)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return template.Fill(&pgoutbox.Message{Topic: "tenant.a", Key: "k.1", Headers: map[string]string{"type": value}})
}

func TestValuesAreEscapedForTheirPlace(t *testing.T) {
	for _, c := range []struct {
		template    string
		place       target.Place
		value, want string
	}{
		{"events.{header.type}", target.KafkaTopic, "order.placed", "events.order.placed"},
		{"{topic}-{ key }-{header. type}", target.KafkaTopic, "b", "tenant.a-k.1-b"},
		{"events.{header.type}", target.DottedName, "order.placed", "events.order.placed"},
		{"{topic}.{header.type}.v1", target.DottedName, "a.b", "tenant.a.a%2Eb.v1"},
		{"events.{header.type}", target.DottedName, ".*..> #\r\n%é.", "events.%2E%2A.%2E%3E%20%23%0D%0A%25é%2E"},
		{"{header.type}", target.DottedName, "$JS.API.STREAM.DELETE.x", "%24JS.API.STREAM.DELETE.x"},
		{"{{{key}}}:{header.type}", target.Verbatim, "a b*", "{k.1}:a b*"},
		{"/hooks/{header.type}/", target.URLPath, "//h/a?b=c#d", "/hooks/%2F%2Fh%2Fa%3Fb=c%23d/"},
	} {
		if got, err := fill(t, c.template, c.place, c.value); got != c.want || err != nil {
			t.Errorf("%s with %q: got %q, %v; want %q", c.template, c.value, got, err, c.want)
		}
	}
}

func TestMessageThatCannotFillTheTargetIsPermanent(t *testing.T) {
	for _, c := range []struct{ template, value, want string }{
		{"{header.type}", "", `needs the header "type"`},
		{"{header.Type}", "a", `needs the header "Type"`},
		{"{header.type}", "a b", `cannot take the header "type": "a b" has more than`},
	} {
		_, err := fill(t, c.template, target.KafkaTopic, c.value)
		if !verdict.Of(err).Permanent || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s with %q: got %v, want a permanent %s", c.template, c.value, err, c.want)
		}
	}
}

func TestMalformedTemplatesAreRefused(t *testing.T) {
	for _, text := range []string{"", "{}", "{type}", "{header}", "{header.}", "{headers.type}", "{topic", "topic}", "{a{key}}"} {
		if _, err := target.Parse(text, target.Verbatim); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestNoValueChangesTheShapeOfItsTarget(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.StringOfN(rapid.RuneFrom([]rune("a.*>#$%2E/?\\ \t\n\u00a0é")), 1, 12, -1).Draw(t, "value")
		decodesToValue := func(escaped string) bool {
			decoded, err := url.PathUnescape(escaped)
			return err == nil && decoded == value
		}

		middle, _ := fill(t, "a.{header.type}.z", target.DottedName, value)
		if words := strings.Split(middle, "."); len(words) != 3 || !decodesToValue(words[1]) {
			t.Fatalf("in the middle of a subject: %q", middle)
		}
		last, _ := fill(t, "a.{header.type}", target.DottedName, value)
		if slices.Contains(strings.Split(last, "."), "") || strings.ContainsAny(last, "*>#$ \t\n") || !decodesToValue(last[2:]) {
			t.Fatalf("at the end of a subject: %q", last)
		}
		path, _ := fill(t, "/a/{header.type}/z", target.URLPath, value)
		if segments := strings.Split(path, "/"); len(segments) != 4 || strings.ContainsAny(path, `?#\`) || !decodesToValue(segments[2]) {
			t.Fatalf("in a path: %q", path)
		}
	})
}
