package config_test

import (
	"net/url"
	"reflect"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/cli/relay/config"
)

func TestRouteSplitsAtTheURL(t *testing.T) {
	for arg, want := range map[string][2]string{
		"orders=http://h:9000/hook":              {"orders", "http://h:9000/hook"},
		"a=b=HTTPS://u:p@h/x?ids=1,2&sig=YQ==":   {"a=b", "https://h/x?ids=1,2&sig=YQ=="},
		"a,b c=https://h/?next=https://i/&o=a@b": {"a,b c", "https://h/?next=https://i/&o=a@b"},
		"a=https://h/?to=stdout":                 {"a", "https://h/?to=stdout"},
		"a=stdout=stdout":                        {"a=stdout", ""},
		"région:eu==stdout://":                   {"région:eu=", ""},
	} {
		r := load(t, sources("", arg)).Routes[0]
		if got := [2]string{r.Topic, r.Destination.Webhook.URL}; got != want {
			t.Errorf("%s: got %q, want %q", arg, got, want)
		}
	}
}

func TestBrokerURLs(t *testing.T) {
	type d = config.Destination
	for address, want := range map[string]d{
		"kafka://a,b:1,[::1]:2/t":          {Kind: config.Kafka, Addresses: []string{"a:9092", "b:1", "[::1]:2"}, Target: "t"},
		"kafka://u:p%2F,@@a?sasl=PLAIN":    {Kind: config.Kafka, Addresses: []string{"a:9092"}, Username: "u", Password: "p/,@", SASL: "plain"},
		"nats://token@a,b?subject=s.t":     {Kind: config.NATS, Addresses: []string{"a:4222", "b:4222"}, Token: "token", Target: "s.t"},
		"amqp://a":                         {Kind: config.RabbitMQ, Addresses: []string{"a:5672"}, VirtualHost: "/"},
		"amqp://a/%2F?routing_key=k":       {Kind: config.RabbitMQ, Addresses: []string{"a:5672"}, VirtualHost: "/", Target: "k"},
		"amqp://a/v?exchange=e":            {Kind: config.RabbitMQ, Addresses: []string{"a:5672"}, VirtualHost: "v", Exchange: "e"},
		"redis://:p@a/3?stream=s&maxlen=9": {Kind: config.Redis, Addresses: []string{"a:6379"}, Password: "p", RedisDB: 3, Target: "s", MaxLen: 9},
	} {
		got := reflect.ValueOf(load(t, sources("", "t="+address)).Routes[0].Destination)
		for field, value := range reflect.ValueOf(want).Fields() {
			if field.IsExported() && !reflect.DeepEqual(got.FieldByIndex(field.Index).Interface(), value.Interface()) {
				t.Errorf("%s: %s is %v, want %v", address, field.Name, got.FieldByIndex(field.Index), value)
			}
		}
	}
}

func TestRouteFaults(t *testing.T) {
	for arg, want := range map[string]string{
		"orders":                              "--route: want TOPIC=URL",
		"orders=u:hunter2@h":                  "want TOPIC=URL",
		"https://u:hunter2@h/?next=https://i": "want TOPIC=URL",
		"=stdout":                             "want a topic of 1 to 255 bytes",
		strings.Repeat("x", 256) + "=stdout":  "want a topic of 1 to 255 bytes",
		"orders = stdout":                     "ends with a space",
		"a=http://h/x,b=redis://:hunter2@i":   "two routes in one",
		"a=http://h/x b=stdout":               "two routes in one",
		"a=stdout,b=stdout":                   "two routes in one",
		"a=sqs://u:hunter2@h":                 "amqp://, amqps://",
		"a=http://":                           "no host",
		"a=kafka://h,":                        "no host",
		"a=http://h:70000":                    "check its host and port",
		"a=amqp://u:hunter2/x@h":              "percent-encode",
		"a=amqp://u:12/hunter2@h":             "percent-encode",
		"a=amqp://u:%zzhunter2@h":             "percent-encode",
		"a=https://u:12#hunter2@h":            "%23",
		"a=redis://h,i":                       "takes one host",
		"a=redis://h/orders":                  "?stream=NAME",
		"a=redis://h?password=hunter2":        `unknown URL option "password"`,
		"a=redis://h?stream=x&stream=y":       "given twice",
		"a=kafka://h/x?topic=y":               "already names it",
		"a=kafka://u:hunter2@h?sasl=gssapi":   "want plain, scram-sha-256",
		"a b=kafka://h":                       "kafka://HOST/TOPIC",
		"a=nats://u:hunter2@h/orders.*":       "wildcard",
	} {
		wantRefusal(t, sources("", arg), want)
	}
	wantRefusal(t, sources("", "a=stdout", "b"), "--route number 2: want TOPIC=URL")
}

// FuzzRoute puts a marked password, with anything around it, into a route.
func FuzzRoute(f *testing.F) {
	f.Add("orders", uint8(0), "p", "h:1,i/t?sasl=plain")
	f.Add("a=b", uint8(2), "1/@", "h/v?exchange=e")
	f.Add("a", uint8(4), "#?", "[::1]:80/x?y=http://z")
	f.Fuzz(func(t *testing.T, topic string, kind uint8, secret, rest string) {
		if strings.Contains(topic+rest, password) || strings.Contains(topic, "/") {
			t.Skip("the mark or a URL is outside the password")
		}
		scheme := []string{"kafka", "nats", "amqp", "redis", "https"}[kind%5]
		secret += password
		for _, userinfo := range []string{url.UserPassword("u", secret).String(), "u:" + secret} {
			cfg, err := config.Load(sources("", topic+"="+scheme+"://"+userinfo+"@"+rest))
			if err != nil {
				if strings.Contains(err.Error(), password) {
					t.Fatalf("the error shows the password: %v", err)
				}
				continue
			}
			if strings.Contains(cfg.String(), password) {
				t.Fatalf("the description shows the password: %v", cfg)
			}
			if got := cfg.Routes[0].Topic; got != topic {
				t.Fatalf("topic %q was read as %q", topic, got)
			}
		}
	})
}
