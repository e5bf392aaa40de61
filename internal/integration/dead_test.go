package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// bury adds msgs and dead-letters everything on the topic.
func (f *fixture) bury(topic string, msgs ...pgoutbox.MessageOpts) []int64 {
	f.t.Helper()
	ids := f.add(topic, msgs...)
	f.onFlush(topic, func(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
		var failures pgoutbox.Failures
		for _, m := range msgs {
			failures.Add(m, pgoutbox.Permanent(errBoom))
		}
		return failures.Err()
	})
	pgtest.Eventually(f.t, "the messages to die", func() bool { return await(f.t, "a pass", f.goProcess(topic)) == nil })
	return ids
}

func (f *fixture) redrive(filter pgoutbox.DeadFilter) int64 {
	f.t.Helper()
	n, err := f.RedriveDead(f.ctx, filter)
	noError(f.t, err)
	return n
}

func TestDeadLetterKeepsTheMessageThroughARedrive(t *testing.T) {
	f := setup(t)
	before := f.now()
	ids := f.bury(topic,
		pgoutbox.MessageOpts{Payload: []byte("\x00\xff"), Priority: 2},
		pgoutbox.MessageOpts{Payload: []byte("keyed"), Key: "k", Headers: map[string]string{"h": "v"}, DedupKey: "d"})
	dead := f.dead(topic)
	equal(t, "redriven", f.redrive(pgoutbox.DeadFilter{IDs: ids}), 2)
	equal(t, "dead letters left", len(f.dead(topic)), 0)

	fields := func(m *pgoutbox.Message) string {
		return fmt.Sprint(m.Topic, string(m.Payload), m.EventID, m.Key, m.Headers, m.Priority)
	}
	again := f.drain(topic)
	equal(t, "deliveries", len(again), 2)
	for i, d := range dead {
		equal(t, "id", d.ID, ids[i])
		equal(t, "attempts", d.Attempts, 1)
		equal(t, "last error", d.LastError, "boom")
		equal(t, "died after it was added", d.DeadAt.After(before), true)
		equal(t, "fields", fields(again[i]), fields(&d.Message))
		equal(t, "attempts after the redrive", again[i].Attempts, 0)
		equal(t, "has a new id", again[i].ID > ids[1], true)
	}
	equal(t, "priority", again[0].Priority, 2)
	equal(t, "header", again[1].Headers["h"], "v")
}

func TestDeadFilters(t *testing.T) {
	f := setup(t)
	a := f.bury("a", append(plain("a1", "a2"), keyed("k", "a3")...)...)
	between := f.now()
	b := f.bury("b", keyed("k", "b1")...)

	for _, c := range []struct {
		filter pgoutbox.DeadFilter
		want   []string
	}{
		{pgoutbox.DeadFilter{}, []string{"a1", "a2", "a3", "b1"}},
		{pgoutbox.DeadFilter{Topic: "a"}, []string{"a1", "a2", "a3"}},
		{pgoutbox.DeadFilter{Topic: "%"}, nil},
		{pgoutbox.DeadFilter{IDs: []int64{b[0], a[1], -1}}, []string{"a2", "b1"}},
		{pgoutbox.DeadFilter{Topic: "a", IDs: b}, nil},
		{pgoutbox.DeadFilter{AfterID: a[0], Limit: 2}, []string{"a2", "a3"}},
		{pgoutbox.DeadFilter{Key: "k"}, []string{"a3", "b1"}},
		{pgoutbox.DeadFilter{Since: between}, []string{"b1"}},
		{pgoutbox.DeadFilter{Before: between, Key: "k"}, []string{"a3"}},
		{pgoutbox.DeadFilter{Since: between.Add(time.Hour)}, nil},
	} {
		dead, err := f.ListDead(f.ctx, c.filter)
		noError(t, err)
		sequence(t, fmt.Sprintf("list %+v", c.filter), deadPayloads(dead), c.want...)
		n, err := f.CountDead(f.ctx, c.filter)
		noError(t, err)
		equal(t, fmt.Sprintf("count %+v", c.filter), int(n), len(c.want))
	}

	n, err := f.DeleteDead(f.ctx, pgoutbox.DeadFilter{Topic: "a", Limit: 1})
	noError(t, err)
	equal(t, "deleted", n, 1)
	equal(t, "redriven", f.redrive(pgoutbox.DeadFilter{Topic: "a", Key: "k"}), 1)
	sequence(t, "deliveries", payloads(f.drain("a")), "a3")
	sequence(t, "left of a", deadPayloads(f.dead("a")), "a2")
	sequence(t, "left of b", deadPayloads(f.dead("b")), "b1")
}

func TestEmptyDeadFilterChangesNothing(t *testing.T) {
	f := setup(t)
	f.bury(topic, plain("a")...)
	for _, filter := range []pgoutbox.DeadFilter{{}, {IDs: []int64{}}, {Limit: 5}} {
		_, err := f.RedriveDead(f.ctx, filter)
		isError(t, err, pgoutbox.ErrEmptyFilter)
		_, err = f.DeleteDead(f.ctx, filter)
		isError(t, err, pgoutbox.ErrEmptyFilter)
	}
	_, err := f.DeleteDead(f.ctx, pgoutbox.DeadFilter{Topic: topic, Limit: -1})
	mentions(t, err, "imit")
	equal(t, "dead letters", len(f.dead(topic)), 1)
}

func TestManyDeadLettersArePagedAndRedrivenOnceInOrder(t *testing.T) {
	f := setup(t)
	want := numbered("m", 2500)
	f.bury(topic, plain(want...)...)

	page, err := f.ListDead(f.ctx, pgoutbox.DeadFilter{Topic: topic})
	noError(t, err)
	sequence(t, "the default page", deadPayloads(page), want[:100]...)
	page, err = f.ListDead(f.ctx, pgoutbox.DeadFilter{Topic: topic, AfterID: page[99].ID, Limit: 5000})
	noError(t, err)
	sequence(t, "the next page", deadPayloads(page), want[100:]...)

	equal(t, "redriven", f.redrive(pgoutbox.DeadFilter{Topic: topic, Limit: 1500}), 1500)
	sequence(t, "deliveries", payloads(f.drain(topic)), want[:1500]...)

	rival := async(func() error {
		_, err := f.RedriveDead(f.ctx, pgoutbox.DeadFilter{Topic: topic})
		return err
	})
	f.redrive(pgoutbox.DeadFilter{Topic: topic})
	noError(t, await(t, "the other redrive", rival))
	sameSet(t, "deliveries after two redrives at once", payloads(f.drain(topic)), want[1500:]...)
}

func TestRedriveWakesASubscriber(t *testing.T) {
	f := withoutClient(t).waking()
	f.bury(topic, plain("a")...)
	flusher := f.sleeper(topic)
	f.waking().redrive(pgoutbox.DeadFilter{Topic: topic})
	flusher.wait(t, 1)
}
