package scenario

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"
)

// steady offers 10,000 messages a second for 10 minutes, and watches the size of the table and its index.
func steady(ctx context.Context, t *trial) (metrics, error) {
	queue, err := t.openFresh(ctx, backlog{}, oneTopic)
	if err != nil {
		return nil, err
	}
	p := t.producers(queue, oneTopic.Topics, 8, 10)
	p.pace = time.Millisecond
	consumer := t.consumeTimed(ctx, queue, p)

	var size, peak float64
	start, steps := time.Now(), t.size(60, 2)
	for step := range steps {
		if err := p.run(ctx, t.duration(10*time.Minute)/time.Duration(steps)); err != nil {
			return nil, err
		}
		err := t.pool.QueryRow(ctx, "SELECT pg_total_relation_size($1::regclass)::float8", queue.Table(topic).Name).Scan(&size)
		if err != nil {
			return nil, err
		}
		peak = max(peak, size)
		fmt.Fprintf(t.progress, "  %d/%d: %d delivered, table %.1f MiB\n", step+1, steps, consumer.Count(), size/mib)
	}
	if err := consumer.Wait(p.added()); err != nil {
		return nil, err
	}
	result := metrics{"": perSecond(p.added(), start), ".size": size / mib, ".peak": peak / mib}
	maps.Copy(result, latencies(p.watch.Waits(0, p.added())))
	return result, errors.Join(consumer.Stop(), consumer.Check(p.added()))
}
