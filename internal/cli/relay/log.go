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

// NewLogger returns a logger whose lines hold no password and no control code. The level is
// the whole process's, so that a reload can change it for loggers that are in use.
func NewLogger(w io.Writer, format, level string) (zerolog.Logger, error) {
	switch strings.ToLower(format) {
	case "text":
		w = zerolog.ConsoleWriter{Out: terminal.Writer(w), NoColor: true, TimeFormat: time.RFC3339}
	case "json":
		w = terminal.JSONWriter(w)
	default:
		return zerolog.Nop(), errors.New("--log-format: want text or json")
	}
	if err := setLogLevel(level); err != nil {
		return zerolog.Nop(), err
	}
	zerolog.DurationFieldFormat = zerolog.DurationFormatString
	return zerolog.New(zerolog.SyncWriter(redactingWriter{w})).With().Timestamp().Logger(), nil
}

func setLogLevel(level string) error {
	least, err := zerolog.ParseLevel(level)
	if err != nil || least < zerolog.DebugLevel || least > zerolog.ErrorLevel {
		return errors.New("--log-level: want debug, info, warn or error")
	}
	zerolog.SetGlobalLevel(least)
	return nil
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

// repeats keeps an error that comes again and again from filling the log.
type repeats struct{ last string }

// isNew reports whether err is an error, and another than at the last call.
func (r *repeats) isNew(err error) bool {
	last := r.last
	if r.last = ""; err != nil {
		r.last = err.Error()
	}
	return err != nil && r.last != last
}
