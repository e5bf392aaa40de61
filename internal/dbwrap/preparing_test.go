package dbwrap

import (
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

func TestABatchIsSentAgainOnlyIfItWaitedToBePrepared(t *testing.T) {
	preparing := func(code string) error { return errors.Join(pgx.ErrPreprocessingBatch{}, &pgconn.PgError{Code: code}) }
	for name, c := range map[string]struct {
		err  error
		took time.Duration
		want bool
	}{
		"any lock_timeout":                      {preparing(LockNotAvailable), time.Millisecond, true},
		"a usual statement_timeout":             {preparing(QueryCanceled), time.Second, true},
		"one too short to prepare anything":     {preparing(QueryCanceled), time.Millisecond, false},
		"another error":                         {preparing(InsufficientPrivilege), time.Second, false},
		"a timeout once the batch is under way": {&pgconn.PgError{Code: LockNotAvailable}, time.Second, false},
	} {
		if got := timedOutWaiting(c.err, c.took); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
