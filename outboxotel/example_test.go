package outboxotel_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
	"github.com/pgoutbox/pgoutbox/outboxotel"
)

// The observer counts what this process does, and Watch adds what is waiting in the database.
func Example() {
	ctx := context.Background()
	pool := examplePool(ctx)
	defer pool.Close()

	// If your service has set OpenTelemetry's global providers, New needs no option.
	reader := sdkmetric.NewManualReader()
	observer, err := outboxotel.New(outboxotel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
	check(err)
	outbox, err := pgoutbox.New(ctx, pool, pgoutbox.WithObserver(observer))
	check(err)
	defer func() { check(outbox.Close(ctx)) }()
	stopWatching, err := observer.Watch(outbox)
	check(err)
	defer func() { check(stopWatching()) }()

	check(pgx.BeginFunc(ctx, outbox, func(tx pgx.Tx) error {
		return outbox.AddMessages(ctx, tx, "orders", []pgoutbox.MessageOpts{{Payload: []byte("placed")}, {Payload: []byte("paid")}})
	}))

	// An exporter would do this for you.
	var collected metricdata.ResourceMetrics
	check(reader.Collect(ctx, &collected))
	for _, metric := range collected.ScopeMetrics[0].Metrics {
		switch metric.Name {
		case "pgoutbox.messages.added":
			fmt.Println("added:", metric.Data.(metricdata.Sum[int64]).DataPoints[0].Value)
		case "pgoutbox.topic.depth":
			var waiting float64
			for _, inOneState := range metric.Data.(metricdata.Gauge[float64]).DataPoints {
				waiting += inOneState.Value
			}
			fmt.Println("in the database:", waiting)
		}
	}
	// Output:
	// added: 2
	// in the database: 2
}

// examplePool connects to a throwaway PostgreSQL. Use your own pool.
func examplePool(ctx context.Context) *pgxpool.Pool {
	server, err := pgtest.Shared()
	check(err)
	pool, err := pgxpool.New(ctx, server.URL())
	check(err)
	return pool
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
