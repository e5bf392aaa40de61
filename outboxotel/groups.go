package outboxotel

import (
	"fmt"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/pattern"
)

// WithTopicGroups makes the topics that match a pattern, such as "tenant.*", share one set of
// series, which has the pattern as its topic. By default each topic has dozens of its own, and
// with a topic per tenant that is more than a metrics system wants. The cost is that the metrics
// say how many of a group's topics are in trouble, and only [pgoutbox.Client.Stats] says which.
//
// Patterns are those of [pgoutbox.Client.SubscribePattern], and a topic that matches two goes
// to the longer. Counts of messages are added up, and an age is the greatest. Spans are not grouped.
func WithTopicGroups(patterns ...string) Option {
	return func(c *config) { c.groups = append(c.groups, patterns...) }
}

// groups has the patterns whose topics share their series.
type groups []pattern.Pattern

func newGroups(patterns []string) (groups, error) {
	all := make(groups, len(patterns))
	for i, text := range patterns {
		var err error
		if all[i], err = pattern.Parse(text); err != nil {
			return nil, fmt.Errorf("%w: WithTopicGroups: %w", pgoutbox.ErrInvalidOption, err)
		}
	}
	return all, nil
}

// of returns the pattern of a topic's group. For a topic in none, it returns the topic and false.
func (g groups) of(topic string) (label string, found bool) {
	var best pattern.Pattern
	for _, p := range g {
		if p.Match(topic) && (!found || p.Beats(best)) {
			best, found = p, true
		}
	}
	if !found {
		return topic, false
	}
	return best.String(), true
}
