package census

import "testing"

func TestNameAboveBoundsAPrefix(t *testing.T) {
	for prefix, want := range map[string]string{"": "", "tenant.": "tenant/", "aé": "b", "é": "", "a\x7f": "b", "a~": "a\x7f"} {
		if got := nameAbove(prefix); got != want {
			t.Errorf("nameAbove(%q) = %q, want %q", prefix, got, want)
		}
	}
}
