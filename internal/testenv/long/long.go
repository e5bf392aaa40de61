// Package long marks the tests that are too slow for "make test", which runs with -short.
// "make test-long" runs them in full, and CI runs both.
//
// Call it in the Test function itself. scripts/test looks for these calls to choose the
// long tests, and has to run a whole package again if it finds one anywhere else.
package long

import (
	"slices"
	"strings"
	"testing"
)

// Test skips the test under -short. why says what takes so long.
func Test(t testing.TB, why string) {
	t.Helper()
	if testing.Short() {
		t.Skip("left to make test-long: " + why)
	}
}

// Size returns full, or under -short the smaller size.
func Size[T any](full, short T) T {
	if testing.Short() {
		return short
	}
	return full
}

// Cases is for a subtest of a table with many slow cases. Under -short it skips the
// subtest, unless that has one of the given names.
func Cases(t testing.TB, quick ...string) {
	t.Helper()
	_, name, _ := strings.Cut(t.Name(), "/")
	if !slices.ContainsFunc(quick, func(q string) bool { return strings.ReplaceAll(q, " ", "_") == name }) {
		Test(t, "other cases stand for this one")
	}
}
