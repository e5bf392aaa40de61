package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/pgoutbox/pgoutbox/internal/cli/relay/target"
)

// urlIsLiteral is the advice for a URL with a placeholder in it.
const urlIsLiteral = `a URL is used as it is written, so put {topic}, {key} or {header.NAME} in the route's "target", in a config file`

var places = map[Kind]target.Place{
	Kafka: target.KafkaTopic, NATS: target.DottedName, RabbitMQ: target.DottedName, Redis: target.Verbatim, Webhook: target.URLPath,
}

// setTemplate reads a route's "target".
func (d *Destination) setTemplate(text string) error {
	if d.Target != "" {
		return errors.New("the URL names one already; leave out one or the other")
	}
	if strings.TrimSpace(text) != text {
		return errors.New("it starts or ends with a space")
	}
	template, err := target.Parse(text, places[d.Kind])
	switch {
	case err != nil:
		return err
	case template.IsFixed() && d.Kind != Webhook:
		d.Target = template.Example("") // just as if the URL had named it
	default:
		d.Target, d.Template = text, template
	}
	return nil
}

// defaultToTopics gives each of a pattern's topics a target of the same name, as a route
// of that topic would have.
func (d *Destination) defaultToTopics() {
	if _, hasTargets := places[d.Kind]; hasTargets && d.Kind != Webhook && d.Target == "" {
		d.Template, _ = target.Parse("{topic}", target.Verbatim) // That always parses.
	}
}

var (
	kafkaTopic  = regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)
	natsSubject = regexp.MustCompile(`^[^\s.*>]+(\.[^\s.*>]+)*$`)
)

// checkTarget refuses a target that the destination would refuse for every message.
func (r Route) checkTarget() error {
	const maxAMQPName = 255
	d, topic := r.Destination, r.Topic
	if r.IsPattern {
		topic = strings.ReplaceAll(topic, "*", "x")
	}
	name := cmp.Or(d.Target, topic)
	if d.Template != nil {
		name = d.Template.Example(topic)
	}
	advice := func(example string) string {
		switch {
		case d.urlHasBraces:
			return urlIsLiteral
		case d.Template != nil && d.Target != "":
			return `check "target", and the topic if it is used there`
		case !r.IsPattern && d.Target == "" && strings.Contains(topic, "*"):
			return `for many topics use "topic_pattern" or --route-pattern, or else name one as in ` + example
		}
		return "name one as in " + example
	}
	switch {
	case d.Kind == Kafka && !kafkaTopic.MatchString(name):
		return errors.New(`a Kafka topic has 1 to 249 letters, digits, ".", "_" or "-"; ` + advice("kafka://HOST/TOPIC"))
	case d.Kind == NATS && !natsSubject.MatchString(name):
		return errors.New("a NATS subject has no space, wildcard or empty part; " + advice("nats://HOST/SUBJECT"))
	case d.Kind == NATS && d.Template != nil && strings.HasPrefix(name, "$"):
		return errors.New(`subjects that start with "$" are the server's own, and cannot be chosen for each message`)
	case d.Kind == RabbitMQ && max(len(name), len(d.Exchange)) > maxAMQPName:
		return fmt.Errorf("an exchange or a routing key has %d bytes at most", maxAMQPName)
	case d.Kind == Webhook && d.Template != nil:
		return checkPath(name)
	}
	return nil
}

func checkPath(path string) error {
	decoded, err := url.PathUnescape(path)
	switch {
	case strings.Contains(path, "://"):
		return errors.New(`a webhook's target is a path, which is added to that of "url"; it cannot choose the host`)
	case strings.ContainsAny(path, `?#\`) || strings.ContainsFunc(path, unicode.IsControl):
		return errors.New(`a webhook's target is a path, with no "?", "#" or backslash; a fixed query goes in "url"`)
	case err != nil:
		return errors.New(`in the target, two hex digits must follow "%"; write a plain one as %25`)
	case slices.ContainsFunc(strings.Split(decoded, "/"), func(segment string) bool { return segment == "." || segment == ".." }):
		return errors.New(`the target has a "." or ".." segment; it must stay below the path of "url"`)
	}
	return nil
}
