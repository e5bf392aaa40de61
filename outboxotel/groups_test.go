package outboxotel_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/outboxotel"
)

func TestTopicsOfAGroupShareTheirSeries(t *testing.T) {
	o := observeWith(t, []outboxotel.Option{outboxotel.WithTopicGroups("tenant.*", "tenant.eu.*")})
	_, err := o.observer.Watch(o.client)
	o.must(err)
	ctx := t.Context()
	for _, name := range []string{"tenant.a", "tenant.b", "tenant.c", "tenant.d", "tenant.eu.a", topic} {
		o.must(pgx.BeginFunc(ctx, o.pool, func(tx pgx.Tx) error {
			return o.client.AddMessages(ctx, tx, name, []pgoutbox.MessageOpts{{Payload: []byte("x")}})
		}))
	}
	o.must(o.client.Pause(ctx, "tenant.a"))
	o.must(o.client.Pause(ctx, "tenant.b"))
	o.must(o.client.AcquireTopic(ctx, "tenant.c"))
	o.must(o.client.AcquireTopic(ctx, "tenant.d"))
	o.must(o.client.ReleaseTopic(ctx, "tenant.d"))
	o.client.AddFlusher("tenant.c", pgoutbox.NewNopFlusher())
	_, err = o.client.ProcessMessages(ctx, "tenant.c")
	o.must(err)

	const paused = "pgoutbox.topic.findings{severity=warning,state=paused,topic=tenant.*}"
	o.wantSeries(map[string]float64{
		"pgoutbox.messages.added{topic=tenant.*}":          4,
		"pgoutbox.messages.added{topic=tenant.eu.*}":       1,
		"pgoutbox.messages.added{topic=orders}":            1,
		"pgoutbox.delivery.lag{topic=tenant.*}":            1,
		"pgoutbox.topic.depth{state=ready,topic=tenant.*}": 3,
		"pgoutbox.topic.paused{topic=tenant.*}":            1,
		"pgoutbox.topic.lease_held{topic=tenant.*}":        0,
		paused: 2,
		"pgoutbox.topic.findings{severity=critical,state=no_holder,topic=tenant.*}": 1,
		"messaging.client.sent.messages{messaging.destination.template=tenant.*," +
			"messaging.operation.name=send,messaging.operation.type=send,messaging.system.name=pgoutbox}": 4,
	})
	if all := fmt.Sprint(o.collect()); strings.Contains(all, "tenant.c") {
		t.Errorf("a topic of a group has a series of its own: %s", all)
	}
	o.wantAttributes(o.ended("process tenant.c"), "messaging.destination.name=tenant.c")

	o.must(errors.Join(o.client.Resume(ctx, "tenant.a"), o.client.Resume(ctx, "tenant.b")))
	if _, still := o.collect()[paused]; still {
		t.Error("a finding's series outlives it")
	}
}
