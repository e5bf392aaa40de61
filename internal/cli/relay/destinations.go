package relay

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/rabbitmq"
	"github.com/pgoutbox/pgoutbox/destinations/webhook"
	"github.com/pgoutbox/pgoutbox/internal/cli/relay/config"
)

const (
	clientName  = "pgoutbox"
	dialTimeout = 10 * time.Second
)

// openDestination returns a route's flusher, and the function that closes its
// client if it has one, even after an error. The broker need not be up: each
// client connects, and reconnects, by itself.
func openDestination(r config.Route, opts Options) (pgoutbox.Flusher, func(), error) {
	d := r.Destination
	log := opts.Logger.With().Str("topic", r.Topic).Stringer("to", d).Logger()
	d.Target = cmp.Or(d.Target, r.Topic)
	switch d.Kind {
	case config.Kafka:
		return openKafka(d, log)
	case config.NATS:
		return openNATS(d, log)
	case config.RabbitMQ:
		return openRabbitMQ(d)
	case config.Redis:
		return openRedis(d, log)
	case config.Webhook:
		return openWebhook(d)
	case config.Stdout:
		return printer(opts.Stdout), nil, nil
	default:
		return nil, nil, nil
	}
}

func openRabbitMQ(d config.Destination) (pgoutbox.Flusher, func(), error) {
	address := url.URL{Scheme: "amqp", Host: d.Addresses[0]}
	if d.TLS != nil {
		address.Scheme = "amqps"
	}
	dial := func(context.Context) (*amqp.Connection, error) {
		cfg := amqp.Config{
			Vhost:           d.VirtualHost,
			TLSClientConfig: d.TLS.Clone(),
			Dial:            amqp.DefaultDial(dialTimeout),
			Properties:      amqp.NewConnectionProperties(),
		}
		cfg.Properties.SetClientConnectionName(clientName)
		if d.Username+d.Password != "" {
			cfg.SASL = []amqp.Authentication{&amqp.PlainAuth{Username: d.Username, Password: d.Password}}
		}
		return amqp.DialConfig(address.String(), cfg)
	}
	flusher, err := rabbitmq.New(dial, d.Exchange, d.Target)
	if err != nil {
		return nil, nil, err
	}
	return flusher, func() { _ = flusher.Close() }, nil
}

func openWebhook(d config.Destination) (pgoutbox.Flusher, func(), error) {
	transport := &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		TLSClientConfig:        d.TLS,
		TLSHandshakeTimeout:    dialTimeout,
		ForceAttemptHTTP2:      true,
		MaxIdleConnsPerHost:    config.MaxConcurrency,
		IdleConnTimeout:        time.Minute,
		MaxResponseHeaderBytes: 64 << 10,
	}
	flusher, err := webhook.New(&http.Client{Transport: transport}, d.Webhook.URL, d.Webhook.Options...)
	return flusher, transport.CloseIdleConnections, err
}
