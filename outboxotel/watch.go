package outboxotel

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/pgoutbox/pgoutbox"
)

// statsTimeout leaves room in Prometheus's default scrape timeout of 10 s.
const statsTimeout = 5 * time.Second

// Watch adds gauges of the client's health, and of each topic as the database has it:
// what is wrong with it, how many messages it has, how long the oldest has waited, and
// more.
//
// Each collection of the metrics calls [pgoutbox.Client.Stats] once. Every process sees
// the same topics, so it is enough to call Watch in one or two per outbox. Call stop
// before closing the client.
func (o *Observer) Watch(client *pgoutbox.Client) (stop func() error, err error) {
	if client == nil {
		return nil, errors.New("outboxotel: Watch needs a client")
	}
	w := &watcher{observer: o, client: client}
	var all []metric.Observable
	gauge := func(name, unit, description string) metric.Float64ObservableGauge {
		g, gaugeErr := o.meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		all, err = append(all, g), errors.Join(err, gaugeErr)
		return g
	}
	w.up = gauge("pgoutbox.stats.up", "", "1 if the topic gauges could be read from the database.")
	w.loopFailing = gauge("pgoutbox.loop.failing", "", "1 while a background loop of this client keeps failing.")
	w.findings = gauge("pgoutbox.topic.findings", "{topic}", "Topics that have a finding of this state and severity. Absent if none has.")
	w.findingAge = gauge("pgoutbox.topic.finding_age", "s", "How long the oldest such finding has lasted, if that is known.")
	w.stuckKeys = gauge("pgoutbox.topic.stuck_keys", "{key}", "Keys that wait behind a failing message. Absent at 0.")
	w.snoozed = gauge("pgoutbox.topic.snoozed", "{message}", "Messages that wait because of a snooze. Absent at 0.")
	w.detached = gauge("pgoutbox.topic.detached", "{call}", "Slow calls that run apart from their batch. Absent at 0.")
	w.depth = gauge("pgoutbox.topic.depth", "{message}", "Messages in the topic, by state.")
	w.capped = gauge("pgoutbox.topic.depth.capped", "", "1 if counting stopped early, so that some depth of the topic is a lower bound.")
	w.oldestAge = gauge("pgoutbox.topic.oldest_ready_age", "s", "Age of the oldest ready message.")
	w.stuckAge = gauge("pgoutbox.topic.oldest_stuck_age", "s", "How long the longest-stuck key has been stuck. A snoozed key is not stuck.")
	w.consumers = gauge("pgoutbox.topic.consumers", "{consumer}", "Live consumers of the topic.")
	w.failing = gauge("pgoutbox.topic.consumers.failing", "{consumer}", "Consumers whose flushes of the topic all fail.")
	w.paused = gauge("pgoutbox.topic.paused", "", "1 while the topic is paused.")
	w.held = gauge("pgoutbox.topic.lease_held", "", "1 while an exclusive topic has a holder. Absent for shared topics.")
	w.expired = gauge("pgoutbox.topic.expired", "{message}", "Messages of the topic that ever expired, in any process.")
	if err != nil {
		return nil, fmt.Errorf("outboxotel: create gauges: %w", err)
	}
	registration, err := o.meter.RegisterCallback(w.collect, all...)
	if err != nil {
		return nil, fmt.Errorf("outboxotel: register gauges: %w", err)
	}
	return registration.Unregister, nil
}

type watcher struct {
	observer *Observer
	client   *pgoutbox.Client

	up, loopFailing, depth, capped, oldestAge, stuckAge, consumers, failing, paused, held, expired metric.Float64ObservableGauge

	findings, findingAge, stuckKeys, snoozed, detached metric.Float64ObservableGauge
}

func (w *watcher) collect(ctx context.Context, out metric.Observer) error {
	health := w.client.Health()
	for loop, err := range map[string]error{
		"consume": health.Consume, "heartbeat": health.Heartbeat, "maintenance": health.Maintenance, "listener": health.Listener,
	} {
		out.ObserveFloat64(w.loopFailing, flag(err != nil), w.observer.with(attribute.String("loop", loop)))
	}

	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	topics, err := w.client.Stats(ctx)
	out.ObserveFloat64(w.up, flag(err == nil), w.observer.with())
	if err != nil {
		// Returned, the error could cost the application its other metrics too.
		otel.Handle(fmt.Errorf("outboxotel: read statistics: %w", err))
	}
	for label, sum := range summarize(topics, w.observer.groups) {
		w.collectTopics(out, label, sum)
	}
	return nil
}

func (w *watcher) collectTopics(out metric.Observer, label string, sum *summary) {
	for i, state := range depthStates {
		out.ObserveFloat64(w.depth, float64(sum.depths[i]), w.observer.labelled(label, attribute.String("state", state)))
	}
	for kind, found := range sum.findings {
		ofKind := w.observer.labelled(label, attribute.String("state", string(kind.state)), attribute.String("severity", kind.severity.String()))
		out.ObserveFloat64(w.findings, float64(found.topics), ofKind)
		if found.dated {
			out.ObserveFloat64(w.findingAge, found.longest.Seconds(), ofKind)
		}
	}

	ofTopic := w.observer.labelled(label)
	out.ObserveFloat64(w.capped, flag(sum.capped), ofTopic)
	out.ObserveFloat64(w.oldestAge, sum.oldestReady.Seconds(), ofTopic)
	out.ObserveFloat64(w.stuckAge, sum.oldestStuck.Seconds(), ofTopic)
	out.ObserveFloat64(w.consumers, float64(sum.consumers), ofTopic)
	out.ObserveFloat64(w.failing, float64(sum.failingConsumers), ofTopic)
	out.ObserveFloat64(w.paused, flag(sum.paused), ofTopic)
	out.ObserveFloat64(w.expired, float64(sum.expired), ofTopic)
	if sum.exclusive {
		out.ObserveFloat64(w.held, flag(!sum.unheld), ofTopic)
	}
	// Most topics have none of these, and so are spared the series.
	unlessZero := func(gauge metric.Float64ObservableGauge, n int64) {
		if n > 0 {
			out.ObserveFloat64(gauge, float64(n), ofTopic)
		}
	}
	unlessZero(w.stuckKeys, sum.stuckKeys)
	unlessZero(w.snoozed, sum.snoozed)
	unlessZero(w.detached, sum.detached)
}

func flag(on bool) float64 {
	if on {
		return 1
	}
	return 0
}
