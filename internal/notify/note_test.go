package notify

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func TestNoteCacheKeepsTopicsApart(t *testing.T) {
	var cache noteCache
	for range 2 {
		for i := range 4 * len(cache) { // More topics than entries, so that some share one.
			if got, want := cache.encode(fmt.Sprintf(`"%d`, i)), fmt.Sprintf(`{"topic":"\"%d"}`, i); got != want {
				t.Fatalf("got %s, want %s", got, want)
			}
		}
	}
}

func TestNotesAreJSONWhicheverWayTheyAreWritten(t *testing.T) {
	for _, want := range []Note{{Topic: "a.b"}, {Topic: "é<\u2028>"}, {Topic: `a"}`}, {Topic: `a\`}, {Topic: "a\n"}, {Topic: "a", Payload: []byte("p")}} {
		var byJSON Note
		err := json.Unmarshal([]byte(want.encode()), &byJSON)
		if got, ok := decode(want.encode()); err != nil || !ok || !reflect.DeepEqual(got, want) || !reflect.DeepEqual(byJSON, want) {
			t.Errorf("%s: decode gave %+v, %t; package json gave %+v, %v", want.encode(), got, ok, byJSON, err)
		}
	}
}

func TestPlainNotesAreReadWithoutAllocating(t *testing.T) {
	for _, text := range []string{`{"topic":"a.b"}`, `{"topic" : "a.b"}`} {
		var got Note
		if allocs := testing.AllocsPerRun(10, func() { got, _ = decode(text) }); got.Topic != "a.b" || allocs > 0 {
			t.Errorf("%s: got %+v, with %v allocations", text, got, allocs)
		}
	}
}

func TestNotesWithoutAValidTopicAreIgnored(t *testing.T) {
	for _, text := range []string{"", "a", "{}", `{"topic":"}`, `{"topic":""}`, `{"topic":"\u0000"}`, "{\"topic\":\"\xff\"}", `{"topic":"` + strings.Repeat("a", 256) + `"}`} {
		if got, ok := decode(text); ok {
			t.Errorf("%q was read as %+v", text, got)
		}
	}
}
