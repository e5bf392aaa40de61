package notify

import (
	"fmt"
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
