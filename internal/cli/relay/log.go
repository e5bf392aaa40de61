package relay

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox/internal/cli/redact"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
)

// NewLogger returns a logger whose lines hold no password and no control code.
func NewLogger(w io.Writer, format, level string) (zerolog.Logger, error) {
	switch strings.ToLower(format) {
	case "text":
		w = zerolog.ConsoleWriter{Out: terminal.Writer(w), NoColor: true, TimeFormat: time.RFC3339}
	case "json":
		w = terminal.JSONWriter(w)
	default:
		return zerolog.Nop(), errors.New("--log-format: want text or json")
	}
	least, err := zerolog.ParseLevel(level)
	if err != nil || least < zerolog.DebugLevel || least > zerolog.ErrorLevel {
		return zerolog.Nop(), errors.New("--log-level: want debug, info, warn or error")
	}
	zerolog.DurationFieldFormat = zerolog.DurationFormatString
	return zerolog.New(zerolog.SyncWriter(redactingWriter{w})).Level(least).With().Timestamp().Logger(), nil
}

// redactingWriter masks passwords in each string of a JSON line, whoever logged it.
type redactingWriter struct{ next io.Writer }

var jsonString = regexp.MustCompile(`"(?:\\.|[^"\\])*"`)

func (w redactingWriter) Write(line []byte) (int, error) {
	_, err := w.next.Write(jsonString.ReplaceAllFunc(line, func(literal []byte) []byte {
		var text string
		if json.Unmarshal(literal, &text) != nil {
			return literal
		}
		masked, _ := json.Marshal(redact.Text(text))
		return masked
	}))
	return len(line), err
}

// redisLogger keeps the Redis client from writing to standard error in a format
// of its own. What it says also comes back as a flush's error.
type redisLogger struct{ log zerolog.Logger }

func (r redisLogger) Printf(_ context.Context, format string, args ...any) {
	r.log.Debug().Msgf(format, args...)
}
