package relay

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/rabbitmq"
	"github.com/pgoutbox/pgoutbox/destinations/webhook"
	"github.com/pgoutbox/pgoutbox/internal/cli/relay/config"
)

const (
	clientName  = "pgoutbox"
	dialTimeout = 10 * time.Second
)

// link is what is needed to open a client for a destination.
type link struct {
	config.Destination
	log zerolog.Logger
	// connecting must be called whenever the client makes a connection, or loses one.
	connecting func()
}

// openDestination returns a route's flusher, and the function that closes its
// client if it has one, even after an error. The broker need not be up: each
// client connects, and reconnects, by itself.
//
// A fan-out has no flusher here, since that belongs to each database's client.
func openDestination(d link, stdout io.Writer) (pgoutbox.Flusher, func(), error) {
	switch d.Kind {
	case config.Kafka:
		return openKafka(d)
	case config.NATS:
		return openNATS(d)
	case config.RabbitMQ:
		return openRabbitMQ(d)
	case config.Redis:
		return openRedis(d)
	case config.Webhook:
		return openWebhook(d)
	case config.Stdout:
		return printer(stdout), nil, nil
	default:
		return nil, nil, nil
	}
}

func openRabbitMQ(d link) (pgoutbox.Flusher, func(), error) {
	address := url.URL{Scheme: "amqp", Host: d.Addresses[0]}
	if d.TLS != nil {
		address.Scheme = "amqps"
	}
	dial := func(context.Context) (*amqp.Connection, error) {
		d.connecting()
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
	var flusher *rabbitmq.Flusher
	var err error
	if d.Template != nil {
		flusher, err = rabbitmq.NewRouted(dial, d.Exchange, d.Template.Fill)
	} else {
		flusher, err = rabbitmq.New(dial, d.Exchange, d.Target)
	}
	if err != nil {
		return nil, nil, err
	}
	return flusher, func() { _ = flusher.Close() }, nil
}

func openWebhook(d link) (pgoutbox.Flusher, func(), error) {
	transport := &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			d.connecting()
			return new(net.Dialer).DialContext(ctx, network, address)
		},
		Proxy:                  http.ProxyFromEnvironment,
		TLSClientConfig:        d.TLS,
		TLSHandshakeTimeout:    dialTimeout,
		ForceAttemptHTTP2:      true,
		MaxIdleConnsPerHost:    config.MaxConcurrency,
		IdleConnTimeout:        time.Minute,
		MaxResponseHeaderBytes: 64 << 10,
	}
	client := &http.Client{Transport: transport}
	if d.Template != nil {
		flusher, err := webhook.NewRouted(client, d.Webhook.URL, d.Template.Fill, d.Webhook.Options...)
		return flusher, transport.CloseIdleConnections, err
	}
	flusher, err := webhook.New(client, d.Webhook.URL, d.Webhook.Options...)
	return flusher, transport.CloseIdleConnections, err
}
