// Package outboxotel reports an outbox's work to OpenTelemetry, as traces and metrics
// that follow its conventions for messaging. Make an [Observer], and give it to the
// client:
//
//	observer, err := outboxotel.New()
//	if err != nil {
//		return err
//	}
//	outbox, err := pgoutbox.New(ctx, pool, pgoutbox.WithObserver(observer))
//	if err != nil {
//		return err
//	}
//
// # Traces
//
// Each add gets a span, and so does each call of a flusher. The trace context is stored
// in the message's headers, so the span of a delivery links to the request that caused
// it, even in another process. Payloads and keys are never recorded.
//
// # Metrics
//
// The observer counts what this process adds, delivers and gives up on, and measures how
// long that takes. What is still waiting is known only to the database: [Observer.Watch]
// adds gauges for that, such as each topic's backlog.
//
// Each topic has its own series. If you have a topic per tenant, use [WithTopicGroups].
package outboxotel

import (
	"context"
	"fmt"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/pgoutbox/pgoutbox"
)

const scope = "github.com/pgoutbox/pgoutbox/outboxotel"

// Option configures [New].
type Option func(*config)

type config struct {
	tracers    trace.TracerProvider
	meters     metric.MeterProvider
	propagator propagation.TextMapPropagator
	attributes []attribute.KeyValue
	groups     []string
}

// WithTracerProvider replaces the global tracer provider.
func WithTracerProvider(p trace.TracerProvider) Option { return func(c *config) { c.tracers = p } }

// WithMeterProvider replaces the global meter provider.
func WithMeterProvider(p metric.MeterProvider) Option { return func(c *config) { c.meters = p } }

// WithPropagator sets what is written to a message's headers, and read from them. The
// default is W3C trace context alone, and not the global propagator. That one may add
// baggage, which would be stored with each message and sent on to its destination. Use
// this option if you want that, or another format.
func WithPropagator(p propagation.TextMapPropagator) Option {
	return func(c *config) { c.propagator = p }
}

// WithAttributes adds attributes to every span and metric, for example to tell
// two outboxes of one process apart.
func WithAttributes(attributes ...attribute.KeyValue) Option {
	return func(c *config) { c.attributes = append(c.attributes, attributes...) }
}

// Observer is a [pgoutbox.Observer] that records spans and metrics. It is safe
// for concurrent use.
type Observer struct {
	tracer      trace.Tracer
	meter       metric.Meter
	propagator  propagation.TextMapPropagator
	attributes  []attribute.KeyValue
	groups      groups
	instruments instruments
}

var _ pgoutbox.Observer = (*Observer)(nil)

// New returns an Observer that uses the global providers, unless told otherwise.
func New(opts ...Option) (*Observer, error) {
	cfg := config{tracers: otel.GetTracerProvider(), meters: otel.GetMeterProvider(), propagator: propagation.TraceContext{}}
	for _, opt := range opts {
		opt(&cfg)
	}
	switch {
	case cfg.tracers == nil:
		return nil, fmt.Errorf("%w: WithTracerProvider: the provider is nil", pgoutbox.ErrInvalidOption)
	case cfg.meters == nil:
		return nil, fmt.Errorf("%w: WithMeterProvider: the provider is nil", pgoutbox.ErrInvalidOption)
	case cfg.propagator == nil:
		return nil, fmt.Errorf("%w: WithPropagator: the propagator is nil", pgoutbox.ErrInvalidOption)
	}
	o := &Observer{
		tracer:     cfg.tracers.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)),
		meter:      cfg.meters.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL)),
		propagator: cfg.propagator,
		attributes: cfg.attributes,
	}
	var err error
	if o.groups, err = newGroups(cfg.groups); err != nil {
		return nil, err
	}
	if o.instruments, err = newInstruments(o.meter); err != nil {
		return nil, fmt.Errorf("outboxotel: create instruments: %w", err)
	}
	return o, nil
}

// AddStarted starts a producer span, and returns its context as headers.
func (o *Observer) AddStarted(ctx context.Context, topic string, count int) (map[string]string, func(added int, err error)) {
	start := time.Now()
	operation := o.operation(topic, semconv.MessagingOperationTypeSend)
	ctx, span := o.tracer.Start(ctx, "send "+topic, trace.WithSpanKind(trace.SpanKindProducer),
		trace.WithAttributes(operation...), trace.WithAttributes(batchSize(count)...))
	headers := propagation.MapCarrier{}
	o.propagator.Inject(ctx, headers)

	return headers, func(added int, err error) {
		result := metric.WithAttributes(append(o.grouped(topic, operation), errorType(err)...)...)
		o.instruments.sent.Add(ctx, int64(count), result)
		o.instruments.sendDuration.Record(ctx, time.Since(start).Seconds(), result)
		if err == nil {
			o.instruments.added.Add(ctx, int64(added), o.ofTopic(topic))
		}
		endSpan(span, err)
	}
}

// FlushStarted starts a consumer span that links to the spans that added msgs.
func (o *Observer) FlushStarted(ctx context.Context, topic string, msgs []*pgoutbox.Message) (context.Context, func(err error)) {
	start := time.Now()
	operation := o.operation(topic, semconv.MessagingOperationTypeProcess)
	ctx, span := o.startFlushSpan(ctx, topic, msgs, operation)
	ofTopic := o.ofTopic(topic)
	// A rate over a series that is born at 1 misses that first failure.
	o.instruments.failed.Add(ctx, 0, ofTopic)
	o.instruments.dead.Add(ctx, 0, ofTopic)
	o.instruments.delivered.Add(ctx, 0, ofTopic)
	o.instruments.consumed.Add(ctx, int64(len(msgs)), metric.WithAttributes(o.grouped(topic, operation)...))

	return ctx, func(err error) {
		seconds := time.Since(start).Seconds()
		o.instruments.processDuration.Record(ctx, seconds, metric.WithAttributes(append(o.grouped(topic, operation), errorType(err)...)...))
		o.instruments.flushDuration.Record(ctx, seconds, o.ofTopic(topic, attribute.String("outcome", outcome(err))))
		endSpan(span, err)
	}
}

// Observe counts the messages that were delivered, failed, became dead letters or
// expired, and the changes of leases.
func (o *Observer) Observe(ctx context.Context, event pgoutbox.Event) {
	count, ofTopic := int64(event.Count), o.ofTopic(event.Topic)
	leaseChanged := func(change string) {
		o.instruments.leaseChanges.Add(ctx, 1, o.ofTopic(event.Topic, attribute.String("change", change)))
	}
	switch event.Kind {
	case pgoutbox.EventDelivered:
		o.instruments.delivered.Add(ctx, count, ofTopic)
		o.recordLag(ctx, event.Messages, ofTopic)
	case pgoutbox.EventFailed:
		o.instruments.failed.Add(ctx, count, ofTopic)
	case pgoutbox.EventDead:
		o.instruments.dead.Add(ctx, count, ofTopic)
	case pgoutbox.EventExpired:
		o.instruments.expired.Add(ctx, count, ofTopic)
	case pgoutbox.EventLeaseAcquired:
		leaseChanged("acquired")
	case pgoutbox.EventLeaseReleased:
		leaseChanged("released")
	case pgoutbox.EventLeaseLost:
		leaseChanged("lost")
	}
}

func (o *Observer) recordLag(ctx context.Context, msgs []*pgoutbox.Message, opts ...metric.RecordOption) {
	now := time.Now()
	for _, msg := range msgs {
		// The database's clock may be ahead of ours.
		o.instruments.lag.Record(ctx, max(0, now.Sub(msg.InsertedAt.Time).Seconds()), opts...)
	}
}

// operation returns the attributes that the messaging conventions ask for. The first names the topic.
func (o *Observer) operation(topic string, kind attribute.KeyValue) []attribute.KeyValue {
	return append([]attribute.KeyValue{
		semconv.MessagingDestinationName(topic),
		semconv.MessagingSystemNameKey.String("pgoutbox"),
		semconv.MessagingOperationName(kind.Value.AsString()),
		kind,
	}, o.attributes...)
}

// grouped returns an operation's attributes for a metric. For a group, the conventions
// have a template take the place of the topic's name.
func (o *Observer) grouped(topic string, operation []attribute.KeyValue) []attribute.KeyValue {
	if group, found := o.groups.of(topic); found {
		return append([]attribute.KeyValue{semconv.MessagingDestinationTemplate(group)}, operation[1:]...)
	}
	return operation
}

// ofTopic returns the attributes of a pgoutbox.* metric.
func (o *Observer) ofTopic(topic string, more ...attribute.KeyValue) metric.MeasurementOption {
	label, _ := o.groups.of(topic)
	return o.labelled(label, more...)
}

// labelled is ofTopic for a label that has already been grouped.
func (o *Observer) labelled(label string, more ...attribute.KeyValue) metric.MeasurementOption {
	return o.with(append(more, attribute.String("topic", label))...)
}

func (o *Observer) with(more ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(append(more, o.attributes...)...))
}
