package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pgoutbox/pgoutbox/internal/pattern"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// Route sends one topic, or all that match a pattern, to one destination.
type Route struct {
	// Topic is a pattern's text if IsPattern is true.
	Topic       string
	IsPattern   bool
	Destination Destination
	Delivery    Delivery

	databases []string // nil means all
	place     string
	inputs    []input
	reread    func() (Route, error) // nil if the route names no file
}

// RunsOn reports whether the route applies to the named database.
func (r Route) RunsOn(database string) bool {
	return r.databases == nil || slices.Contains(r.databases, database)
}

// Field is the route's key in the file, and the name of its topic or pattern in the log.
func (r Route) Field() string {
	if r.IsPattern {
		return "topic_pattern"
	}
	return "topic"
}

// Pattern is only for a route that has one, which was checked as it was read.
func (r Route) Pattern() pattern.Pattern {
	p, _ := pattern.Parse(r.Topic)
	return p
}

func (r *Route) setTopic(text string, isPattern bool) error {
	if r.Topic != "" {
		return errors.New(`want either "topic" or "topic_pattern"`)
	}
	r.Topic, r.IsPattern = text, isPattern
	return checkTopic(text)
}

// Topics and URLs may both hold "=", so the split is at the first one that a URL follows.
var routeArgument = regexp.MustCompile(`(?is)^(.*?)=(\s*(?:[a-z][a-z0-9+.-]*://.*|stdout:?\s*))$`)

func parseRoute(arg string, isPattern bool) (Route, error) {
	parts := routeArgument.FindStringSubmatch(arg)
	// A "topic" with ":/" in it is the front of a URL, and may hold its password.
	if parts == nil || strings.Contains(parts[1], ":/") {
		if isPattern {
			return Route{}, errors.New("want PATTERN=URL, such as 'tenant.*=https://example.com/hook'")
		}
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
	return Route{Topic: topic, IsPattern: isPattern, Destination: destination}, err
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

// completeRoute fills in what the user left out, and checks the route by itself.
func (l *loader) completeRoute(route *Route) {
	d := &route.Destination
	if d.Kind == Webhook {
		l.completeWebhook(route)
	}
	route.Delivery.complete(d.Kind)
	if route.IsPattern {
		d.defaultToTopics()
	}
	if err := cmp.Or(route.Delivery.check(), route.checkExclusive(), route.checkTarget(), d.checkLogin()); err != nil {
		l.fail(route.place, err)
	}
}

func (r Route) checkExclusive() error {
	if r.IsPattern && r.Delivery.Exclusive {
		return errors.New(`a pattern cannot be exclusive; give such a topic a route of its own, and this one "exclusive: false"`)
	}
	return nil
}

// checkAgainstOthers checks route i against the databases and the other routes.
func (c *Config) checkAgainstOthers(i int) error {
	route := c.Routes[i]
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
			if earlier.Topic == route.Topic && earlier.IsPattern == route.IsPattern && earlier.RunsOn(db.Name) {
				return fmt.Errorf("%s %q already has a route (%s); to send it to several destinations, use fan_out in a config file",
					route.Field(), route.Topic, earlier.place)
			}
		}
		if topic, loops := c.fansOutTo(db.Name, i, i, map[int]bool{}); loops {
			return fmt.Errorf("fan_out leads back to topic %q, which would copy its messages for ever", topic)
		}
	}
	return nil
}

// routeOf returns the position of the route that delivers a topic of the database, or -1.
// A route of the topic's own comes first, and then the longest pattern.
func (c *Config) routeOf(database, topic string) int {
	best := -1
	for i, r := range c.Routes {
		switch {
		case !r.RunsOn(database):
		case !r.IsPattern && r.Topic == topic:
			return i
		case r.IsPattern && r.Pattern().Match(topic) && (best < 0 || r.Pattern().Beats(c.Routes[best].Pattern())):
			best = i
		}
	}
	return best
}

// Exceptions returns the other patterns that take some of a pattern route's topics on the database.
func (c *Config) Exceptions(database string, route Route) []pattern.Pattern {
	var except []pattern.Pattern
	for _, other := range c.Routes {
		if route.IsPattern && other.IsPattern && other.RunsOn(database) &&
			other.Pattern().Beats(route.Pattern()) && other.Pattern().Overlaps(route.Pattern()) {
			except = append(except, other.Pattern())
		}
	}
	// Sorted, so that the order of the routes makes no difference.
	slices.SortFunc(except, func(a, b pattern.Pattern) int { return strings.Compare(a.String(), b.String()) })
	return except
}
