package monitor

import (
	"context"
	"errors"
	"maps"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// createGauges makes those that are about a relay, and not about one of its clients.
func (m *Monitor) createGauges() (err error) {
	meter := m.meters.Meter("pgoutbox")
	m.reloadFailing, err = meter.Int64Gauge("pgoutbox.relay.reload.failing",
		metric.WithDescription("1 if the relay refused its last reload, and runs an older config than its file."))
	// A client's observer has a gauge of this name and description, and takes over once there is one.
	_, upErr := meter.Float64ObservableGauge("pgoutbox.stats.up",
		metric.WithDescription("1 if the topic gauges could be read from the database."),
		metric.WithFloat64Callback(func(_ context.Context, out metric.Float64Observer) error {
			for _, name := range m.stillExpected() {
				out.Observe(0, metric.WithAttributes(attribute.String("source", name)))
			}
			return nil
		}))
	return errors.Join(err, upErr)
}

// NoteReload sets the gauge that says whether a relay's last reload was refused.
func (m *Monitor) NoteReload(refused bool) {
	var value int64
	if refused {
		value = 1
	}
	m.reloadFailing.Record(context.Background(), value)
}

// Expect shows a database as down until its client is added. One that is never reached
// would otherwise have no series, and so no alert.
func (m *Monitor) Expect(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.expected[name] = true
}

func (m *Monitor) stillExpected() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Sorted(maps.Keys(m.expected))
}
