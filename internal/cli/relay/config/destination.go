package config

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/pgoutbox/pgoutbox/internal/cli/relay/target"
)

// Kind is a type of destination.
type Kind string

// The kinds, named as errors and logs show them.
const (
	Kafka    Kind = "Kafka"
	NATS     Kind = "NATS"
	RabbitMQ Kind = "RabbitMQ"
	Redis    Kind = "Redis"
	Webhook  Kind = "webhook"
	Stdout   Kind = "stdout"
	FanOut   Kind = "fan_out"
)

// Destination says where a route's messages go. Each kind uses some of the fields.
type Destination struct {
	Kind Kind
	// Addresses holds host:port pairs.
	Addresses []string
	// TLS is nil for a plain connection.
	TLS                *tls.Config
	Username, Password string
	// Target is the Kafka topic, NATS subject, routing key or Redis stream, if the user gave one.
	// Empty means the route's topic.
	Target string
	// Template, if not nil, gives each message its own target or webhook path. Target is then its text.
	Template *target.Template

	SASL                   string // Kafka
	Token, CredentialsFile string // NATS
	VirtualHost, Exchange  string // RabbitMQ
	RedisDB, MaxLen        int    // Redis
	Webhook                WebhookOptions
	Copies                 []Copy // FanOut

	origin string
	// urlHasBraces says that the URL has what looks like a placeholder.
	urlHasBraces bool
}

// String names the destination with no secret in it.
func (d Destination) String() string {
	switch {
	case d.Kind == FanOut:
		return "topics " + describeCopies(d.Copies)
	case d.Kind == Webhook && d.Template != nil:
		return d.origin + " (a path per message)" // A path may be a secret.
	case d.Target != "":
		return d.origin + " (" + d.Target + ")"
	}
	return cmp.Or(d.origin, string(d.Kind))
}

type scheme struct {
	kind Kind
	port string
	tls  bool
}

var schemes = map[string]scheme{
	"kafka": {Kafka, "9092", false}, "kafka+tls": {Kafka, "9093", true},
	"nats": {NATS, "4222", false}, "nats+tls": {NATS, "4222", true},
	"amqp": {RabbitMQ, "5672", false}, "amqps": {RabbitMQ, "5671", true},
	"redis": {Redis, "6379", false}, "rediss": {Redis, "6379", true},
	"http": {Webhook, "80", false}, "https": {Webhook, "443", true},
}

func secureScheme(kind Kind) string {
	for name, s := range schemes {
		if s.kind == kind && s.tls {
			return name
		}
	}
	return ""
}

const encodePassword = `percent-encode special characters in a password, such as %2F for "/" and %23 for "#"`

var (
	errTwoRoutes    = errors.New("this looks like two routes in one; repeat --route, or give PGOUTBOX_ROUTE one route per line")
	errMalformedURL = errors.New("the URL is malformed; check its host and port, and " + encodePassword)

	stdoutURL   = regexp.MustCompile(`(?i)^stdout(:|://)?$`)
	urlParts    = regexp.MustCompile(`(?s)^([A-Za-z][A-Za-z0-9+.-]*)://([^/?#]*@)?([^/?#]*)(.*)$`)
	secondRoute = regexp.MustCompile(`[,;\s][^,;\s/?&]+=([a-z+]+://|stdout$)`)
	inBraces    = regexp.MustCompile(`\{[^{}]*\}`)
	hostName    = regexp.MustCompile(`^[\pL\pN_.:%-]+$`)
)

func parseDestination(text string) (Destination, error) {
	d, err := parseLiteralDestination(strings.TrimSpace(text))
	if d.urlHasBraces = inBraces.MatchString(text); err != nil && d.urlHasBraces {
		err = fmt.Errorf("%w; %s", err, urlIsLiteral)
	}
	return d, err
}

func parseLiteralDestination(text string) (Destination, error) {
	if stdoutURL.MatchString(text) {
		return Destination{Kind: Stdout}, nil
	}
	if secondRoute.MatchString(text) {
		return Destination{}, errTwoRoutes
	}
	parts := urlParts.FindStringSubmatch(text)
	if parts == nil || schemes[strings.ToLower(parts[1])].kind == "" {
		return Destination{}, fmt.Errorf(`want "stdout", or a URL that starts with one of: %s://`,
			strings.Join(slices.Sorted(maps.Keys(schemes)), "://, "))
	}
	if strings.ContainsFunc(text, unicode.IsSpace) {
		return Destination{}, errors.New("the URL holds a space; write it as %20")
	}
	name, userinfo, hosts, rest := strings.ToLower(parts[1]), parts[2], strings.Split(parts[3], ","), parts[4]
	s := schemes[name]
	if len(hosts) > 1 && s.kind != Kafka && s.kind != NATS {
		return Destination{}, fmt.Errorf("a %s URL takes one host", s.kind)
	}

	d := Destination{Kind: s.kind, origin: name + "://" + parts[3]}
	var u *url.URL
	for _, host := range hosts {
		var err error
		if u, err = parseURL(name + "://" + userinfo + host + rest); err != nil {
			return Destination{}, err
		}
		d.Addresses = append(d.Addresses, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), s.port)))
	}
	if s.tls {
		d.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	d.Username = u.User.Username()
	d.Password, _ = u.User.Password()
	if s.kind == Webhook {
		u.User = nil
		d.Webhook.URL = u.String()
		return d, nil
	}
	// After a password with a raw "/" or "?" in it, the "host" is the password's front.
	if strings.Contains(rest, "@") {
		return Destination{}, errors.New(`an "@" is out of place; write it as %40, and ` + encodePassword)
	}
	err := d.readLocation(u)
	return d, err
}

// parseURL is [url.Parse] with stricter checks, and errors that do not quote the URL.
func parseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil, strings.HasSuffix(u.Host, ":"):
		return nil, errMalformedURL
	case u.Hostname() == "":
		return nil, errors.New("the URL has no host")
	case !hostName.MatchString(u.Hostname()), strings.Contains(u.Hostname(), ":") && u.Host[0] != '[':
		return nil, errMalformedURL
	case strings.Contains(text, "#"):
		return nil, errors.New(`the URL holds a "#", and what follows would not be sent; write it as %23`)
	}
	if u.Port() != "" {
		if _, err := parseCount(u.Port(), math.MaxUint16); err != nil {
			return nil, errMalformedURL
		}
	}
	return u, nil
}

// readLocation reads the path and the query of a broker's URL.
func (d *Destination) readLocation(u *url.URL) error {
	into := func(target *string) func(string) error { return func(s string) error { *target = s; return nil } }
	path := strings.TrimPrefix(u.Path, "/")
	var options map[string]func(string) error
	switch d.Kind {
	case Kafka:
		d.Target = path
		options = map[string]func(string) error{"topic": d.setTarget, "sasl": d.setSASL}
	case NATS:
		d.Target = path
		options = map[string]func(string) error{"subject": d.setTarget}
		if _, hasPassword := u.User.Password(); !hasPassword {
			d.Token, d.Username = d.Username, ""
		}
	case RabbitMQ:
		d.VirtualHost = cmp.Or(path, "/")
		options = map[string]func(string) error{"exchange": into(&d.Exchange), "routing_key": d.setTarget}
	default:
		db, err := strconv.ParseUint(cmp.Or(path, "0"), 10, 16)
		if err != nil {
			return errors.New("the path of a Redis URL is a database number; name the stream with ?stream=NAME")
		}
		d.RedisDB = int(db)
		options = map[string]func(string) error{
			"stream": d.setTarget,
			"maxlen": func(s string) (err error) { d.MaxLen, err = parseCount(s, math.MaxInt32); return err },
		}
	}

	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return errors.New(`the URL's options are malformed; want ?name=value&name=value`)
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		set, ok := options[name]
		if !ok {
			return unknownKey("URL option", name, slices.Sorted(maps.Keys(options)))
		}
		if len(query[name]) > 1 {
			return fmt.Errorf("URL option %q is given twice", name)
		}
		if err := set(query.Get(name)); err != nil {
			return fmt.Errorf("URL option %q: %w", name, err)
		}
	}
	return nil
}

func (d *Destination) setTarget(name string) error {
	switch {
	case name == "":
		return errors.New("has no value")
	case d.Target != "":
		return errors.New("the URL's path already names it")
	}
	d.Target = name
	return nil
}

func (d *Destination) setSASL(mechanism string) error {
	d.SASL = strings.ToLower(mechanism)
	if !slices.Contains([]string{"plain", "scram-sha-256", "scram-sha-512"}, d.SASL) {
		return errors.New("want plain, scram-sha-256 or scram-sha-512")
	}
	return nil
}

// checkLogin refuses half a login.
func (d Destination) checkLogin() error {
	switch {
	case d.Kind == Kafka && (d.SASL != "" || d.Username != "" || d.Password != "") && (d.Username == "" || d.Password == ""):
		return errors.New("SASL needs both a username and a password")
	case d.Kind == NATS && d.Password != "" && d.Username == "":
		return errors.New(`a password needs a username; in the URL, a lone name is a token`)
	}
	return nil
}
