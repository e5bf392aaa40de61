package send

import (
	"fmt"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

// Targets says where on a broker each message goes: its Kafka topic, subject,
// routing key or stream. A flusher makes one, and uses it for all its flushes.
type Targets struct {
	// fixed is the target of every message, if choose is nil.
	fixed string
	// choose is a pointer so that the flushers, which were released as comparable types, stay so.
	choose *func(*pgoutbox.Message) (string, error)
	// outages is nil for a fixed target. If that is down there is nothing else
	// to get on with, so the outbox backs off the whole topic.
	outages *outages
}

// Fixed sends every message to one target.
func Fixed(target string) Targets { return Targets{fixed: target} }

// Routed asks the user's function for each message's target. check refuses the names
// that the broker can never take. noun, such as "kafka topic", is for error texts.
func Routed(noun string, choose func(*pgoutbox.Message) (string, error), check func(target string) error) Targets {
	return Targets{outages: newOutages(), choose: new(func(msg *pgoutbox.Message) (string, error) {
		target, err := ask(choose, *msg)
		if err == nil {
			err = pgoutbox.Permanent(check(target))
		}
		if err != nil {
			return "", fmt.Errorf("choose the %s: %w", noun, err)
		}
		return target, nil
	})}
}

// IsRouted reports whether the target is chosen for each message.
func (t Targets) IsRouted() bool { return t.choose != nil }

// ask calls the user's function. That gets a copy of the message, so whatever it
// does, a failure names the right id and key.
func ask(choose func(*pgoutbox.Message) (string, error), msg pgoutbox.Message) (target string, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("the function panicked: %v", r)
		}
	}()
	target, err = choose(&msg)
	return target, verdict.Usable(err)
}

// address is where one message goes, or why it can go nowhere.
type address struct {
	target string
	err    error
}

// sameAs reports whether both messages have a target, and it is the same one.
func (a address) sameAs(other address) bool {
	return a.err == nil && other.err == nil && a.target == other.target
}

func (t Targets) addressOf(msg *pgoutbox.Message) address {
	if !t.IsRouted() {
		return address{target: t.fixed}
	}
	target, err := (*t.choose)(msg)
	return address{target, err}
}
