package outboxotel_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/migrated"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
	"github.com/pgoutbox/pgoutbox/outboxotel"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const topic = "orders"

type observed struct {
	*testing.T
	pool     *pgxpool.Pool
	client   *pgoutbox.Client
	observer *outboxotel.Observer
	tracer   trace.Tracer
	spans    *tracetest.SpanRecorder
	metrics  *sdkmetric.ManualReader
}

func observe(t *testing.T, opts ...pgoutbox.OutboxOpt) *observed {
	return observeWith(t, nil, opts...)
}

func observeWith(t *testing.T, observing []outboxotel.Option, opts ...pgoutbox.OutboxOpt) *observed {
	t.Parallel()
	o := &observed{T: t, pool: pgtest.Pool(t), spans: tracetest.NewSpanRecorder(), metrics: sdkmetric.NewManualReader()}
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(o.spans))
	o.tracer = tracers.Tracer("test")
	var err error
	o.observer, err = outboxotel.New(append(observing, outboxotel.WithTracerProvider(tracers),
		outboxotel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(o.metrics))))...)
	o.must(err)
	o.client, err = pgoutbox.New(context.Background(), o.pool, append(opts, pgoutbox.WithSchema(migrated.Schema(t)), pgoutbox.WithObserver(o.observer))...)
	o.must(err)
	t.Cleanup(func() { o.must(o.client.Close(context.Background())) })
	o.client.AddFlusher(topic, pgoutbox.NewNopFlusher())
	return o
}

func (o *observed) must(err error) {
	o.Helper()
	if err != nil {
		o.Fatal(err)
	}
}

// request adds payloads inside a span of its own, as a request handler would.
func (o *observed) request(payloads ...string) trace.SpanContext {
	ctx, span := o.tracer.Start(o.Context(), "request")
	defer span.End()
	msgs := make([]pgoutbox.MessageOpts, len(payloads))
	for i := range msgs {
		msgs[i].Payload = []byte(payloads[i])
	}
	o.must(pgx.BeginFunc(ctx, o.pool, func(tx pgx.Tx) error { return o.client.AddMessages(ctx, tx, topic, msgs) }))
	return span.SpanContext()
}

func (o *observed) ended(name string) sdktrace.ReadOnlySpan {
	o.Helper()
	spans := slices.DeleteFunc(o.spans.Ended(), func(s sdktrace.ReadOnlySpan) bool { return s.Name() != name })
	if len(spans) != 1 {
		o.Fatalf("%d spans are named %q, want one", len(spans), name)
	}
	return spans[0]
}

func (o *observed) wantAttributes(span sdktrace.ReadOnlySpan, want ...string) {
	o.Helper()
	set := attribute.NewSet(span.Attributes()...)
	got := strings.Split(set.Encoded(attribute.DefaultEncoder()), ",")
	for _, pair := range want {
		if !slices.Contains(got, pair) {
			o.Errorf("span %q lacks %s: %v", span.Name(), pair, got)
		}
	}
}

// collect returns each series as "name{attributes}". A histogram's value is its count.
func (o *observed) collect() map[string]float64 {
	var all metricdata.ResourceMetrics
	o.must(o.metrics.Collect(o.Context(), &all))
	series := map[string]float64{}
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			put := func(set attribute.Set, value float64) {
				series[m.Name+"{"+set.Encoded(attribute.DefaultEncoder())+"}"] = value
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					put(p.Attributes, float64(p.Value))
				}
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					put(p.Attributes, p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					put(p.Attributes, float64(p.Count))
				}
			}
		}
	}
	return series
}

func (o *observed) wantSeries(want map[string]float64) {
	o.Helper()
	got := o.collect()
	for name, value := range want {
		if found, ok := got[name]; !ok || found != value {
			o.Errorf("%s is %v (present: %t), want %v", name, found, ok, value)
		}
	}
}

func TestOneTraceRunsFromAddToFlush(t *testing.T) {
	o := observe(t)
	request := o.request("x")
	o.client.AddFlusher(topic, pgoutbox.FlusherFunc(func(ctx pgoutbox.FlushContext, _ []*pgoutbox.Message) error {
		_, span := o.tracer.Start(ctx, "publish")
		span.End()
		return nil
	}))
	delivered, err := o.client.ProcessMessages(t.Context(), topic)
	o.must(err)

	send, process, publish := o.ended("send orders"), o.ended("process orders"), o.ended("publish")
	parent := request
	for _, span := range []sdktrace.ReadOnlySpan{send, process, publish} {
		if span.SpanContext().TraceID() != request.TraceID() || span.Parent().SpanID() != parent.SpanID() {
			t.Errorf("%q is not the next span of the request's trace", span.Name())
		}
		parent = span.SpanContext()
	}
	if send.SpanKind() != trace.SpanKindProducer || process.SpanKind() != trace.SpanKindConsumer {
		t.Errorf("kinds are %v and %v", send.SpanKind(), process.SpanKind())
	}
	o.wantAttributes(send, "messaging.system.name=pgoutbox", "messaging.destination.name=orders", "messaging.operation.type=send")
	o.wantAttributes(process, "messaging.operation.type=process", "messaging.message.id="+delivered[0].EventID.String())
}

func TestABatchLinksToEachRequest(t *testing.T) {
	o := observe(t)
	want := []trace.TraceID{o.request("a", "b").TraceID(), o.request("c").TraceID()}
	_, err := o.client.ProcessMessages(t.Context(), topic)
	o.must(err)

	process := o.ended("process orders")
	var got []trace.TraceID
	for _, link := range process.Links() {
		got = append(got, link.SpanContext.TraceID())
	}
	if !slices.Equal(got, want) || process.Parent().IsValid() {
		t.Errorf("links to %v under %v, want %v under nothing", got, process.Parent().TraceID(), want)
	}
	o.wantAttributes(process, "messaging.batch.message_count=3")
}

func TestFailuresMarkTheirSpans(t *testing.T) {
	o := observe(t)
	o.request("x")
	o.client.AddFlusher(topic, pgoutbox.FlusherFunc(func(pgoutbox.FlushContext, []*pgoutbox.Message) error {
		return pgoutbox.Unavailable(errors.New("broker down"))
	}))
	if _, err := o.client.ProcessMessages(t.Context(), topic); err == nil {
		t.Fatal("the flush succeeded")
	}
	process := o.ended("process orders")
	if status := process.Status(); status.Code != codes.Error || !strings.Contains(status.Description, "broker down") {
		t.Errorf("status is %+v", status)
	}
	o.wantAttributes(process, "error.type=unavailable")
	o.wantSeries(map[string]float64{"pgoutbox.flush.duration{outcome=unavailable,topic=orders}": 1})
}

func TestMetricsCountWhatHappened(t *testing.T) {
	o := observe(t)
	stop, err := o.observer.Watch(o.client)
	o.must(err)
	o.client.AddFlusher(topic, pgoutbox.EachMessage(func(_ context.Context, msg *pgoutbox.Message) error {
		return map[string]error{
			"dead": pgoutbox.Permanent(errors.New("refused")), "retry": pgoutbox.RetryAfter(errors.New("busy"), time.Hour),
		}[string(msg.Payload)]
	}))
	o.request("ok", "ok", "ok", "dead", "retry")
	if delivered, flushErr := o.client.ProcessMessages(t.Context(), topic); len(delivered) != 3 {
		t.Fatalf("delivered %d: %v", len(delivered), flushErr)
	}
	o.request("waiting", "waiting")
	o.must(o.client.AcquireTopic(t.Context(), "ledger"))
	o.must(o.client.ReleaseTopic(t.Context(), "ledger"))

	const conventional = "{messaging.destination.name=orders,messaging.operation.name=send,messaging.operation.type=send,messaging.system.name=pgoutbox}"
	o.wantSeries(map[string]float64{
		"messaging.client.sent.messages" + conventional:                                            7,
		"messaging.client.operation.duration" + conventional:                                       2,
		"messaging.client.consumed.messages" + strings.ReplaceAll(conventional, "send", "process"): 5,

		"pgoutbox.messages.added{topic=orders}":                 7,
		"pgoutbox.messages.delivered{topic=orders}":             3,
		"pgoutbox.messages.failed{topic=orders}":                2,
		"pgoutbox.messages.dead{topic=orders}":                  1,
		"pgoutbox.delivery.lag{topic=orders}":                   3,
		"pgoutbox.flush.duration{outcome=partial,topic=orders}": 1,
		"pgoutbox.lease.changes{change=acquired,topic=ledger}":  1,
		"pgoutbox.lease.changes{change=released,topic=ledger}":  1,
		"pgoutbox.topic.depth{state=ready,topic=orders}":        2,
		"pgoutbox.topic.depth{state=retrying,topic=orders}":     1,
		"pgoutbox.topic.depth{state=dead,topic=orders}":         1,
		"pgoutbox.topic.lease_held{topic=ledger}":               0,
		"pgoutbox.stats.up{}":                                   1,
	})
	if age := o.collect()["pgoutbox.topic.oldest_ready_age{topic=orders}"]; age <= 0 {
		t.Errorf("the oldest ready message's age is %v", age)
	}
	o.must(stop())
	if _, still := o.collect()["pgoutbox.stats.up{}"]; still {
		t.Error("the gauges outlive stop")
	}
}

func TestExpiryIsCounted(t *testing.T) {
	o := observe(t, pgoutbox.WithTopicExpiration(topic, time.Millisecond), pgoutbox.WithMaintenanceInterval(100*time.Millisecond))
	o.request("a", "b")
	pgtest.Eventually(t, "both expire", func() bool { return o.collect()["pgoutbox.messages.expired{topic=orders}"] == 2 })
}

func TestUnreadableStatisticsKeepTheOtherMetrics(t *testing.T) {
	o := observe(t)
	_, err := o.observer.Watch(o.client)
	o.must(err)
	o.request("x")
	o.pool.Close()
	o.wantSeries(map[string]float64{"pgoutbox.stats.up{}": 0, "pgoutbox.messages.added{topic=orders}": 1})
}

func TestBadOptionsAreNamed(t *testing.T) {
	for name, opt := range map[string]outboxotel.Option{
		"WithTracerProvider": outboxotel.WithTracerProvider(nil),
		"WithMeterProvider":  outboxotel.WithMeterProvider(nil),
		"WithPropagator":     outboxotel.WithPropagator(nil),
		"WithTopicGroups":    outboxotel.WithTopicGroups(""),
	} {
		if _, err := outboxotel.New(opt); !errors.Is(err, pgoutbox.ErrInvalidOption) || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
