package relay

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/nats"
	"github.com/pgoutbox/pgoutbox/destinations/rabbitmq"
	"github.com/pgoutbox/pgoutbox/destinations/redis"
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
		return openRedis(d)
	case config.Webhook:
		return openWebhook(d)
	case config.Stdout:
		return printer(opts.Stdout), nil, nil
	default:
		return nil, nil, nil
	}
}

func openNATS(d config.Destination, log zerolog.Logger) (pgoutbox.Flusher, func(), error) {
	// A flush sees only that the connection is down. These say why.
	report := func(_ *natsgo.Conn, err error) {
		if err != nil {
			log.Warn().Err(err).Msg("NATS connection trouble")
		}
	}
	opts := []natsgo.Option{
		natsgo.Name(clientName),
		natsgo.Timeout(dialTimeout),
		natsgo.RetryOnFailedConnect(true),
		natsgo.MaxReconnects(-1),
		natsgo.IgnoreAuthErrorAbort(),
		natsgo.UserInfo(d.Username, d.Password),
		natsgo.Token(d.Token),
		natsgo.DisconnectErrHandler(report),
		natsgo.ReconnectErrHandler(report),
		natsgo.ErrorHandler(func(conn *natsgo.Conn, _ *natsgo.Subscription, err error) { report(conn, err) }),
	}
	if d.TLS != nil {
		opts = append(opts, natsgo.Secure(d.TLS))
	}
	if d.CredentialsFile != "" {
		opts = append(opts, natsgo.UserCredentials(d.CredentialsFile))
	}
	conn, err := natsgo.Connect(strings.Join(d.Addresses, ","), opts...)
	if err != nil {
		return nil, nil, err
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, conn.Close, err
	}
	flusher, err := nats.New(js, d.Target)
	return flusher, conn.Close, err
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

func openRedis(d config.Destination) (pgoutbox.Flusher, func(), error) {
	client := goredis.NewClient(&goredis.Options{
		Addr: d.Addresses[0], DB: d.RedisDB, Username: d.Username, Password: d.Password, TLSConfig: d.TLS,
		// The outbox retries, and the flusher sets the deadline. The client's own
		// retries would resend what Redis may already have appended.
		MaxRetries: -1, DialerRetries: 1, ReadTimeout: -1, WriteTimeout: -1, ContextTimeoutEnabled: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
	flusher, err := redis.New(client, d.Target, redis.WithMaxLen(int64(d.MaxLen)))
	return flusher, func() { _ = client.Close() }, err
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
