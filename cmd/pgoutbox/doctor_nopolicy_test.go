package main_test

import (
	"errors"
	"testing"

	"github.com/pgoutbox/pgoutbox"
)

func TestDoctorNamesAMissingRetryPolicy(t *testing.T) {
	s := newSite(t)
	s.add("orders", "", "a")
	cause := errors.New("cannot parse it")
	client, err := pgoutbox.New(s.ctx, s.pool, pgoutbox.WithSchema(s.schema)) // Every default: no policy, and no logger.
	s.must(err)
	defer func() { s.must(client.Close(s.ctx)) }()
	client.AddFlusher("orders", pgoutbox.FlusherFunc(func(pgoutbox.FlushContext, []*pgoutbox.Message) error { return cause }))
	if _, err := client.ProcessMessages(s.ctx, "orders"); !errors.Is(err, cause) {
		t.Fatalf("ProcessMessages: got %v, want %v", err, cause)
	}
	s.run("doctor").says("no retry policy, so one bad message blocks it", "Cause: cannot parse it", "WithRetry")
}
