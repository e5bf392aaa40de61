package relay_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/cli/relay"
)

func TestLogHoldsNoPasswordOrControlCode(t *testing.T) {
	for _, format := range []string{"text", "json"} {
		var out strings.Builder
		log, err := relay.NewLogger(&out, format, "info")
		if err != nil {
			t.Fatal(err)
		}
		log.Debug().Msg("hidden")
		log.Warn().Err(errors.New(`dial "amqp://app:hunter2@mq": refused`)).
			Str("to", "http://hook:80").Str("topic", "a@b\x1b[2J\u009b\n").Msg("password=hunter2 \x1b[2J")
		line := out.String()
		if strings.Contains(line, "hunter2") || strings.ContainsAny(line, "\x1b\u009b") || strings.Count(line, "\n") != 1 {
			t.Errorf("%s: %q", format, line)
		}
		if !strings.Contains(line, "amqp://app:xxxxx@mq") || !strings.Contains(line, "http://hook:80") {
			t.Errorf("%s lost more than the password: %q", format, line)
		}
	}
}
