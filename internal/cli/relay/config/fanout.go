package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/pgoutbox/pgoutbox/internal/pattern"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// Copy is one topic of a fan-out.
type Copy struct {
	Topic string
	// conditions must all be met by a message that is copied.
	conditions []condition
}

// condition is met by a message that has the header, with a value that matches any of these.
type condition struct {
	header string
	values []pattern.Pattern
}

// Takes reports whether a message with these headers is copied to the topic.
func (c Copy) Takes(headers map[string]string) bool {
	for _, cond := range c.conditions {
		value, present := headers[cond.header]
		if !present || !slices.ContainsFunc(cond.values, func(p pattern.Pattern) bool { return p.Match(value) }) {
			return false
		}
	}
	return true
}

// readCopy adds one item of "fan_out" to those before it. It is a topic, or a mapping with a filter too.
func readCopy(v value, before []Copy) []Copy {
	var c Copy
	readTopic := text(func(s string) error {
		if slices.ContainsFunc(before, func(other Copy) bool { return other.Topic == s }) {
			return fmt.Errorf("topic %q is listed twice", s)
		}
		c.Topic = s
		return checkTopic(s)
	})
	if v.node.Kind == yaml.MappingNode {
		v.read(fields{"topic": readTopic, "headers": c.readConditions}, "topic")
	} else {
		readTopic(v)
	}
	return append(before, c)
}

func (c *Copy) readConditions(v value) {
	keys, values := v.entries()
	if values != nil && len(keys) == 0 {
		v.fail(errors.New("has no value"))
	}
	for _, key := range keys {
		cond := condition{header: key.node.Value}
		list(text(func(s string) error {
			p, err := pattern.Parse(s)
			if err != nil {
				return fmt.Errorf(`want a value of 1 to %d bytes, in which "*" matches anything`, limits.Topic)
			}
			cond.values = append(cond.values, p)
			return nil
		}))(values[cond.header])
		c.conditions = append(c.conditions, cond)
	}
}

func describeCopies(copies []Copy) string {
	described := make([]string, len(copies))
	for i, c := range copies {
		var conditions []string
		for _, cond := range c.conditions {
			values := make([]string, len(cond.values))
			for i, p := range cond.values {
				values[i] = p.String()
			}
			conditions = append(conditions, cond.header+" is "+strings.Join(values, " or "))
		}
		if described[i] = c.Topic; conditions != nil {
			described[i] += " (if " + strings.Join(conditions, ", and ") + ")"
		}
	}
	return strings.Join(described, ", ")
}

// fansOutTo reports whether copies that route from makes can reach route to, and by which topic.
// It ignores filters, since one that matched once matches the copy too.
func (c *Config) fansOutTo(database string, from, to int, seen map[int]bool) (topic string, reaches bool) {
	seen[from] = true
	for _, cp := range c.Routes[from].Destination.Copies {
		next := c.routeOf(database, cp.Topic)
		if next == to {
			return cp.Topic, true
		}
		if next >= 0 && !seen[next] {
			if topic, reaches := c.fansOutTo(database, next, to, seen); reaches {
				return topic, true
			}
		}
	}
	return "", false
}
