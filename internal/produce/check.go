package produce

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/pgoutbox/pgoutbox/internal/headers"
	"github.com/pgoutbox/pgoutbox/internal/lane"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// reservedHeader starts the names of the headers that destinations add.
const reservedHeader = "pgoutbox-"

// hookAndCheck runs the hooks and the checks, and returns the messages to add. An error
// names a message by its place in the caller's slice, whatever hooks have dropped.
func (p *Producer) hookAndCheck(ctx context.Context, topic string, msgs []Message, copies []bool) ([]Message, error) {
	kept := msgs[:0]
	for i := range msgs {
		msg, maxPayload := &msgs[i], p.MaxPayload
		if copies != nil && copies[i] {
			maxPayload = limits.LargestPayload
		} else if keep, err := p.runHooks(ctx, topic, msg); err != nil {
			return nil, errs.Topic(topic, fmt.Sprintf("message %d: add hook", i), err)
		} else if !keep {
			continue
		}
		if problem := msg.problem(maxPayload); problem != "" {
			return nil, fmt.Errorf("pgoutbox: topic %q: %w %d: %s", topic, errs.ErrInvalidMessage, i, problem)
		}
		kept = append(kept, *msg)
	}
	return kept, nil
}

func (p *Producer) runHooks(ctx context.Context, topic string, msg *Message) (keep bool, err error) {
	if len(p.Hooks) == 0 {
		return true, nil
	}
	// Hooks get a map that they can write to: never nil, and never the caller's.
	hooked := *msg
	hooked.Headers = make(map[string]string, len(msg.Headers))
	maps.Copy(hooked.Headers, msg.Headers)
	for _, hook := range p.Hooks {
		if keep, err := hook(ctx, topic, &hooked); err != nil || !keep {
			return false, err
		}
	}
	*msg = hooked
	return true, nil
}

// problem says what is wrong with the message, or returns "". The SQL function
// add_message makes the same checks.
func (m *Message) problem(maxPayload int) string {
	switch {
	case len(m.Payload) == 0:
		return "the payload is empty"
	case len(m.Payload) > maxPayload:
		return fmt.Sprintf("the payload is %d bytes, over the limit of %d", len(m.Payload), maxPayload)
	case m.Priority < 0 || m.Priority >= lane.Priorities:
		return fmt.Sprintf("the priority is %d, outside 0 to %d", m.Priority, lane.Priorities-1)
	case m.Delay < 0:
		return fmt.Sprintf("the delay is negative (%v)", m.Delay)
	case m.Delay != 0 && !m.DeliverAt.IsZero():
		return "set Delay or DeliverAt, not both"
	case !m.DeliverAt.IsZero() && (m.DeliverAt.UTC().Year() < 1 || m.DeliverAt.UTC().Year() > 9999):
		return "DeliverAt must fall in the years 1 to 9999"
	case m.Key != "" && (m.delayed() || m.Priority != 0):
		return "a Key keeps its order, so it cannot be combined with Delay, DeliverAt or Priority"
	case m.ReplaceKey != "" && !m.delayed():
		return "a ReplaceKey needs Delay or DeliverAt"
	}
	return cmp.Or(limits.TextProblem("key", m.Key, limits.Key), limits.TextProblem("dedup key", m.DedupKey, limits.Key),
		limits.TextProblem("replace key", m.ReplaceKey, limits.Key), headersProblem(m.Headers))
}

func (m *Message) delayed() bool { return m.Delay != 0 || !m.DeliverAt.IsZero() }

func headersProblem(h map[string]string) string {
	if size := headers.Size(h); size > limits.Headers {
		return fmt.Sprintf("the headers are %d bytes, over the limit of %d", size, limits.Headers)
	}
	for name := range h {
		if name == "" {
			return "a header has an empty name"
		}
		if len(name) >= len(reservedHeader) && strings.EqualFold(name[:len(reservedHeader)], reservedHeader) {
			return fmt.Sprintf("header %.80q is reserved: it starts with %q", name, reservedHeader)
		}
	}
	return ""
}
