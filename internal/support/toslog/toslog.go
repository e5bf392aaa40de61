// Package toslog passes the lines that the engine logs with zerolog on to a log/slog logger.
package toslog

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
)

// Writer is the output of a zerolog logger. It drops every line until it has a target.
// It is safe for concurrent use.
type Writer struct{ target atomic.Pointer[slog.Logger] }

// Logger returns a zerolog logger whose lines go to target.
func Logger(target *slog.Logger) zerolog.Logger {
	w := new(Writer)
	w.SetTarget(target)
	return zerolog.New(w)
}

// SetTarget says where the lines go. Only the first target counts.
func (w *Writer) SetTarget(target *slog.Logger) { w.target.CompareAndSwap(nil, target) }

var levels = map[zerolog.Level]slog.Level{
	zerolog.DebugLevel: slog.LevelDebug, zerolog.InfoLevel: slog.LevelInfo,
	zerolog.WarnLevel: slog.LevelWarn, zerolog.ErrorLevel: slog.LevelError,
}

// Write is for a line that has no level.
func (w *Writer) Write(line []byte) (int, error) { return w.WriteLevel(zerolog.InfoLevel, line) }

// WriteLevel turns one line, which is a JSON object, into a record with an attribute for each field.
func (w *Writer) WriteLevel(level zerolog.Level, line []byte) (int, error) {
	ctx, target := context.Background(), w.target.Load()
	if target == nil || !target.Enabled(ctx, levels[level]) {
		return len(line), nil
	}
	var fields map[string]any // A field can be of any JSON type.
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.UseNumber() // A float64 would round a large id.
	if err := decoder.Decode(&fields); err != nil {
		return 0, err
	}
	message, _ := fields[zerolog.MessageFieldName].(string)
	delete(fields, zerolog.MessageFieldName)
	delete(fields, zerolog.LevelFieldName)

	// The record has no source line, since that would always be this one.
	record := slog.NewRecord(time.Now(), levels[level], message, 0)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		record.AddAttrs(attribute(name, fields[name]))
	}
	return len(line), target.Handler().Handle(ctx, record)
}

// durationField is the one field that holds a duration, which zerolog writes as a bare number.
const durationField = "backoff"

func attribute(name string, value any) slog.Attr {
	if number, ok := value.(json.Number); ok {
		if units, err := number.Float64(); err == nil && name == durationField {
			return slog.Duration(name, time.Duration(units*float64(zerolog.DurationFieldUnit)))
		}
		if whole, err := number.Int64(); err == nil {
			return slog.Int64(name, whole)
		}
	}
	return slog.Any(name, value)
}
