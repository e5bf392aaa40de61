package terminal

import "strings"

// Nearest returns the name that was most likely meant by a mistyped one, or "" if none is close.
// Case and the spaces around a name count for nothing.
func Nearest(typed string, names []string) (nearest string) {
	plain := func(s string) []rune { return []rune(strings.ToLower(strings.TrimSpace(s))) }
	want := plain(typed)
	// Two slips would turn a short name into almost any other.
	allowed := min(len(want)/3, 2)
	for _, name := range names {
		have := plain(name)
		if max(len(have)-len(want), len(want)-len(have)) > allowed {
			continue
		}
		if n, near := slips(want, have, allowed); near {
			nearest, allowed = name, n-1
		}
	}
	return nearest
}

// slips counts the characters to add, drop, replace or swap with the next, to turn a into b.
// It gives up, and returns false, beyond most.
func slips(a, b []rune, most int) (n int, near bool) {
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if len(a) == 0 || len(b) == 0 {
		return len(a) + len(b), len(a)+len(b) <= most
	}
	if most <= 0 {
		return 0, false
	}
	rests := [][2][]rune{{a[1:], b}, {a, b[1:]}, {a[1:], b[1:]}}
	if len(a) > 1 && len(b) > 1 && a[0] == b[1] && a[1] == b[0] {
		rests = append(rests, [2][]rune{a[2:], b[2:]})
	}
	for _, rest := range rests {
		if more, ok := slips(rest[0], rest[1], most-1); ok {
			n, near, most = more+1, true, more
		}
	}
	return n, near
}
