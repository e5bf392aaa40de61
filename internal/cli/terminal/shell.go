package terminal

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

// ShellWord returns s as one word of a command that can be pasted into a shell.
func ShellWord(s string) string {
	special := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-:/@+,", r)
	}
	if s != "" && !strings.ContainsFunc(s, special) {
		return s
	}
	if humantext.Line(s) == s {
		return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
	}
	var escaped strings.Builder
	for _, b := range []byte(s) {
		if b < unicode.MaxASCII && !special(rune(b)) {
			escaped.WriteByte(b)
		} else {
			fmt.Fprintf(&escaped, `\x%02x`, b)
		}
	}
	return "$'" + escaped.String() + "'"
}
