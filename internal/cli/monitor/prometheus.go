package monitor

import (
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
)

// newPrometheus returns a meter provider, and the handler that serves what it measures.
func newPrometheus() (*sdkmetric.MeterProvider, http.Handler, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry),
		otelprometheus.WithoutScopeInfo(), otelprometheus.WithoutTargetInfo())
	if err != nil {
		return nil, nil, fmt.Errorf("create the Prometheus exporter: %w", err)
	}
	meters := sdkmetric.NewMeterProvider(
		sdkmetric.WithReader(exporter),
		// A limit would merge topics into one series, and hide them from alerts.
		sdkmetric.WithCardinalityLimit(0),
		// The pgoutbox.* metrics say the same under shorter labels.
		sdkmetric.WithView(sdkmetric.NewView(sdkmetric.Instrument{Name: "messaging.*"}, sdkmetric.Stream{Aggregation: sdkmetric.AggregationDrop{}})),
	)
	return meters, promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), nil
}
