// Package terminal prints for people. Topics, keys, payloads and errors come
// from users, so nothing here lets their bytes act as control codes.
package terminal

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"
)

// Line returns s as one harmless line. Control codes, invisible formatting
// characters and invalid UTF-8 become escapes such as \n, \x1b and \u202e.
func Line(s string) string { return escape(s, "") }

// Block is [Line] for text of several lines: it keeps newlines and tabs.
func Block(s string) string { return escape(s, "\n\t") }

func escape(s, keep string) string {
	var out strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		invalid := r == utf8.RuneError && size == 1
		if !invalid && (unicode.IsGraphic(r) || strings.ContainsRune(keep, r)) {
			out.WriteString(s[:size])
		} else {
			quoted := strconv.QuoteToASCII(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return out.String()
}

// Writer returns a writer that passes each write through [Block] on its way to w.
func Writer(w io.Writer) io.Writer { return blockWriter{w} }

type blockWriter struct{ w io.Writer }

func (b blockWriter) Write(p []byte) (int, error) {
	if _, err := io.WriteString(b.w, Block(string(p))); err != nil {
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
