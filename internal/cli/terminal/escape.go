// Package terminal is how the command talks to a person: tables, progress lines,
// questions, JSON output, and commands that are ready to paste into a shell.
//
// Topics, keys, payloads and errors come from users, and a terminal would obey a
// control code in them. So whatever this package prints is escaped first, as
// [humantext] does it. The one exception is [Raw], which refuses to write to a
// terminal.
//
// The package sends control codes of its own, to redraw a line or the screen, only
// when it writes to a terminal. A pipe or a log gets plain lines.
package terminal

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

// Writer returns a writer that passes each write through [humantext.Block] on its way to w.
func Writer(w io.Writer) io.Writer { return blockWriter{w} }

type blockWriter struct{ w io.Writer }

func (b blockWriter) Write(p []byte) (int, error) {
	if _, err := io.WriteString(b.w, humantext.Block(string(p))); err != nil {
		return 0, err
	}
	return len(p), nil
}

// JSONWriter returns a writer for encoded JSON. Encoders leave DEL, C1 controls
// and direction overrides raw; it writes them as \u escapes, which decode the same.
func JSONWriter(w io.Writer) io.Writer { return jsonWriter{w} }

type jsonWriter struct{ w io.Writer }

func (j jsonWriter) Write(p []byte) (int, error) {
	out := make([]byte, 0, len(p))
	for _, r := range string(p) {
		if r == '\n' || unicode.IsGraphic(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	if _, err := j.w.Write(out); err != nil {
		return 0, err
	}
	return len(p), nil
}

// JSON writes value to w as one line of JSON.
func JSON[T any](w io.Writer, value T) error {
	enc := json.NewEncoder(JSONWriter(w))
	enc.SetEscapeHTML(false)
	return enc.Encode(value)
}

// Raw writes data as it is, unless w is a terminal.
func Raw(w io.Writer, data []byte) error {
	if isTerminal(w) {
		return errors.New("raw bytes could act as control codes in a terminal: redirect them to a file or a pipe")
	}
	_, err := w.Write(data)
	return err
}

// Is reports whether w is a terminal that can redraw its lines.
func Is(w io.Writer) bool { return isTerminal(w) && os.Getenv("TERM") != "dumb" }

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}
