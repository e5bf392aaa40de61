package pgtest

import "testing"

// SkipBefore skips a test of a feature that came with that major version of PostgreSQL, if the server is older.
func SkipBefore(t testing.TB, major int) {
	t.Helper()
	var have int
	err := Pool(t).QueryRow(t.Context(), "SELECT current_setting('server_version_num')::integer / 10000").Scan(&have)
	if err != nil {
		t.Fatal(err)
	}
	if have < major {
		t.Skipf("needs PostgreSQL %d, and this is %d", major, have)
	}
}
