package redact_test

import (
	"errors"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/cli/redact"
)

func TestError(t *testing.T) {
	for text, want := range map[string]string{
		`dial "postgres://app:hunter2@db:5432/shop": refused`: `dial "postgres://app:xxxxx@db:5432/shop": refused`,
		"amqp://app:hun/t@r#2@mq/":                            "amqp://app:xxxxx@mq/",
		"redis://:hunter2@cache and nats://hunter2@bus":       "redis://:xxxxx@cache and nats://xxxxx@bus",
		"host=db password=hunter2 user=app":                   "host=db password=xxxxx user=app",
		`host=db password='hun ter\'2' user=app`:              "host=db password=xxxxx user=app",
		"https://hooks/in?access_token=hunter2&page=2":        "https://hooks/in?access_token=xxxxx&page=2",
		"http://127.0.0.1:9000/hook: status 500":              "http://127.0.0.1:9000/hook: status 500",
		"topic \x1b[2J\xff\r:\n\tcafé":                        `topic \x1b[2J\xff\r:` + "\n\tcafé",
	} {
		if got := redact.Error(errors.New(text)); got != want {
			t.Errorf("Error(%q) = %q, want %q", text, got, want)
		}
	}
}
