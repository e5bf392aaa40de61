package toslog

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
)

func textLogger(out *strings.Builder) *slog.Logger {
	return slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}}))
}

func TestALineKeepsItsLevelAndItsFields(t *testing.T) {
	var out strings.Builder
	log := Logger(textLogger(&out).With("service", "shop"))
	log.Debug().Msg("below the handler's level")
	log.Info().Bool("exclusive", true).Msg("plain")
	log.Warn().Str("topic", "a\n\"b\"").Int64("id", 1<<62+1).Msg("with fields")
	log.Error().Err(errors.New("boom")).Dur("backoff", 1500*time.Millisecond).Msg("failed")

	want := `level=INFO msg=plain service=shop exclusive=true
level=WARN msg="with fields" service=shop id=4611686018427387905 topic="a\n\"b\""
level=ERROR msg=failed service=shop backoff=1.5s error=boom
`
	if got := out.String(); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestLinesGoToTheFirstTargetOnceThereIsOne(t *testing.T) {
	var first, second strings.Builder
	w := new(Writer)
	log := zerolog.New(w)
	log.Info().Msg("early")
	w.SetTarget(textLogger(&first))
	w.SetTarget(textLogger(&second))
	log.Info().Msg("late")
	if first.String() != "level=INFO msg=late\n" || second.Len() > 0 {
		t.Errorf("the first target got %q, and the second %q", &first, &second)
	}
}
