package lifecycle

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

func wantStage(t *testing.T, l *Life, want Stage) {
	t.Helper()
	synctest.Wait()
	if got := l.Stage(); got != want {
		t.Fatalf("stage %d, want %d", got, want)
	}
}

func TestCloseEndsCallsAndThenBackgroundWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, events := New(t.Context()), make(chan string, 3)
		l.InBackground(func(ctx context.Context) { <-ctx.Done(); events <- "background" })
		if err := l.Admit(); err != nil {
			t.Fatal(err)
		}
		closed := make(chan error, 1)
		go func() { closed <- l.Close(t.Context(), func(context.Context) { events <- "last" }) }()

		wantStage(t, l, Closing)
		if err := l.Admit(); !errors.Is(err, errs.ErrClosed) {
			t.Errorf("Admit while closing: %v", err)
		}
		events <- "call"
		l.Leave()
		wantStage(t, l, Closed)
		if got, want := []string{<-events, <-events, <-events}, []string{"call", "background", "last"}; !slices.Equal(got, want) {
			t.Errorf("ended in the order %q, want %q", got, want)
		}
		if err := errors.Join(<-closed, l.Aborting.Err()); err != nil {
			t.Errorf("a Close that was in time failed or aborted: %v", err)
		}
	})
}

func TestCloseThatRunsOutOfTimeAbortsAndCanBeFinished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, lasts := New(t.Context()), 0
		last := func(context.Context) { lasts++ }
		if err := l.Admit(); err != nil {
			t.Fatal(err)
		}
		hurried, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := l.Close(hurried, last); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("Close: %v", err)
		}
		wantStage(t, l, Aborting)
		<-l.Aborting.Done()

		l.Leave()
		if err := errors.Join(l.Close(t.Context(), last), l.Close(hurried, last)); err != nil || lasts != 1 {
			t.Errorf("closing again: %v, with %d runs of last, want 1", err, lasts)
		}
		wantStage(t, l, Closed)
	})
}
