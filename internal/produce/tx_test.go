package produce

import "testing"

func TestOnlyAStatementThatStartsByRollingBackHidesAnAddsError(t *testing.T) {
	for sql, want := range map[string]bool{
		"ROLLBACK TO a": true,
		"/* a/b * c **/\n-- d\n/**/ rollback to a": true,
		"/* a */ COMMIT; /* b */ ROLLBACK":         false,
		"/* a /* b */ ROLLBACK */ COMMIT":          false,
		"-- ROLLBACK\nCOMMIT":                      false,
		"rollbacks":                                false,
	} {
		if got := rollsBack.MatchString(sql); got != want {
			t.Errorf("%q: got %t, want %t", sql, got, want)
		}
	}
}
