package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// Route sends one topic to one destination.
type Route struct {
	Topic       string
	Destination Destination
	Delivery    Delivery

	databases []string // nil means all
	place     string
}

// RunsOn reports whether the route applies to the named database.
func (r Route) RunsOn(database string) bool {
	return r.databases == nil || slices.Contains(r.databases, database)
}

// Topics and URLs may both hold "=", so the split is at the first one that a URL follows.
var routeArgument = regexp.MustCompile(`(?is)^(.*?)=(\s*(?:[a-z][a-z0-9+.-]*://.*|stdout:?\s*))$`)

func parseRoute(arg string) (Route, error) {
	parts := routeArgument.FindStringSubmatch(arg)
	// A "topic" with ":/" in it is the front of a URL, and may hold its password.
	if parts == nil || strings.Contains(parts[1], ":/") {
		return Route{}, errors.New("want TOPIC=URL, such as orders=https://example.com/hook or orders=stdout")
	}
	topic := parts[1]
	if err := checkTopic(topic); err != nil {
		return Route{}, err
	}
	if strings.Contains(topic, "=stdout,") || strings.Contains(topic, "=stdout ") {
		return Route{}, errTwoRoutes
	}
	destination, err := parseDestination(parts[2])
	return Route{Topic: topic, Destination: destination}, err
}

// checkTopic has an error of its own because the library's quotes the topic,
// and in a malformed route that may be part of a password.
func checkTopic(topic string) error {
	if limits.TopicProblem(topic) != "" {
		return fmt.Errorf("want a topic of 1 to %d bytes of UTF-8, with no NUL", limits.Topic)
	}
	// The library allows it, but here it is a slip that would leave the real topic undelivered.
	if strings.TrimSpace(topic) != topic {
		return errors.New("the topic starts or ends with a space")
	}
	return nil
}

// checkRoute checks route i against the databases and the other routes.
func (c *Config) checkRoute(i int) error {
	route := c.Routes[i]
	if err := route.Delivery.check(); err != nil {
		return err
	}
	if err := route.Destination.check(route.Topic); err != nil {
		return err
	}
	for _, name := range route.databases {
		if !slices.ContainsFunc(c.Databases, func(db Database) bool { return db.Name == name }) {
			return fmt.Errorf("no database is named %q", name)
		}
	}
	for _, db := range c.Databases {
		if !route.RunsOn(db.Name) {
			continue
		}
		for _, earlier := range c.Routes[:i] {
			if earlier.Topic == route.Topic && earlier.RunsOn(db.Name) {
				return fmt.Errorf("topic %q already has a route (%s); to send it to several destinations, use fan_out in a config file",
					route.Topic, earlier.place)
			}
		}
		if c.fansOutTo(db, route, route.Topic, map[string]bool{}) {
			return fmt.Errorf("fan_out leads back to topic %q, which would copy its messages for ever", route.Topic)
		}
	}
	return nil
}

func (c *Config) fansOutTo(db Database, from Route, topic string, seen map[string]bool) bool {
	seen[from.Topic] = true
	return slices.Contains(from.Destination.Topics, topic) || slices.ContainsFunc(c.Routes, func(next Route) bool {
		return !seen[next.Topic] && next.RunsOn(db.Name) && slices.Contains(from.Destination.Topics, next.Topic) &&
			c.fansOutTo(db, next, topic, seen)
	})
}
