package relay

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/kafka"
	"github.com/pgoutbox/pgoutbox/internal/cli/relay/config"
)

func openKafka(d link) (pgoutbox.Flusher, func(), error) {
	gate := &kafkaGate{log: d.log, connecting: d.connecting}
	opts := []kgo.Opt{
		kgo.SeedBrokers(d.Addresses...),
		kgo.ClientID(clientName),
		kgo.AllowAutoTopicCreation(), // as Kafka's own producer does; the broker has the last word
		kgo.WithHooks(gate),
	}
	if d.TLS != nil {
		opts = append(opts, kgo.DialTLSConfig(d.TLS))
	}
	if d.Username != "" {
		opts = append(opts, kgo.SASL(saslMechanism(d.Destination)))
	}
	var err error
	if gate.client, err = kgo.NewClient(opts...); err != nil {
		return nil, nil, err
	}
	if d.Template != nil {
		gate.next, err = kafka.NewRouted(gate.client, d.Template.Fill)
	} else {
		gate.next, err = kafka.New(gate.client, d.Target)
	}
	return gate, gate.client.Close, err
}

func saslMechanism(d config.Destination) sasl.Mechanism {
	switch d.SASL {
	case "scram-sha-256":
		return scram.Auth{User: d.Username, Pass: d.Password}.AsSha256Mechanism()
	case "scram-sha-512":
		return scram.Auth{User: d.Username, Pass: d.Password}.AsSha512Mechanism()
	default:
		return plain.Auth{User: d.Username, Pass: d.Password}.AsMechanism()
	}
}

// kafkaGate fails a flush at once while no broker can be reached. The client
// would retry until the flush's timeout, hiding the cause and holding up a shutdown.
type kafkaGate struct {
	client     *kgo.Client
	next       pgoutbox.Flusher
	log        zerolog.Logger
	connecting func()
	reachable  atomic.Bool
}

func (g *kafkaGate) Flush(ctx pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
	if !g.reachable.Load() {
		if err := g.client.Ping(ctx); err != nil {
			return pgoutbox.Unavailable(fmt.Errorf("reach Kafka: %w", err))
		}
		g.reachable.Store(true)
	}
	return g.next.Flush(ctx, msgs)
}

// OnBrokerConnect implements [kgo.HookBrokerConnect].
func (g *kafkaGate) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, conn net.Conn, err error) {
	g.connecting()
	if err == nil || errors.Is(err, context.Canceled) {
		return
	}
	g.reachable.Store(false)
	what := "cannot connect to Kafka"
	if conn != nil {
		what = "Kafka ended the handshake; check the SASL credentials and TLS"
	}
	g.log.Warn().Err(err).Str("broker", broker.Host).Msg(what)
}
