package integration

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// recorder is a flusher that accepts everything and remembers it.
type recorder struct {
	mu   sync.Mutex
	msgs []*pgoutbox.Message
}

// record makes a new recorder the topic's flusher.
func (f *fixture) record(topic string) *recorder {
	r := &recorder{}
	f.AddFlusher(topic, r)
	return r
}

func (r *recorder) Flush(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
	r.note(msgs...)
	return nil
}

func (r *recorder) note(msgs ...*pgoutbox.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.msgs = append(r.msgs, msgs...)
}

func (r *recorder) messages() []*pgoutbox.Message {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.msgs)
}

func (r *recorder) payloads() []string { return payloads(r.messages()) }

// wait returns the payloads once there are at least n.
func (r *recorder) wait(t testing.TB, n int) []string {
	t.Helper()
	pgtest.Eventually(t, fmt.Sprintf("%d deliveries", n), func() bool { return len(r.messages()) >= n })
	return r.payloads()
}

// gate is a flusher that announces each batch on entered, and then blocks until it is opened.
type gate struct {
	entered chan []*pgoutbox.Message
	opened  chan struct{}
	open    func()
}

// gate makes a new gate the topic's flusher. It opens at cleanup at the latest.
func (f *fixture) gate(topic string) *gate {
	g := &gate{entered: make(chan []*pgoutbox.Message, 1024), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	// t.Context ends before any cleanup runs, so none of them waits on a shut gate.
	context.AfterFunc(f.t.Context(), g.open)
	f.AddFlusher(topic, g)
	return g
}

func (g *gate) Flush(_ pgoutbox.FlushContext, msgs []*pgoutbox.Message) error {
	g.entered <- msgs
	<-g.opened
	return nil
}
