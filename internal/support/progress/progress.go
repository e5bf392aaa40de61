// Package progress lets the command show how far a long operation, such as a
// purge, has come. The callback travels in the context, so that the public API
// needs no parameter for it. The package has no state and no locks.
package progress

import "context"

type key struct{}

// With returns a context whose batched operations call report with their running total.
func With(ctx context.Context, report func(done int64)) context.Context {
	return context.WithValue(ctx, key{}, report)
}

// Report passes the running total to the watcher in ctx, if there is one.
func Report(ctx context.Context, done int64) {
	if report, ok := ctx.Value(key{}).(func(int64)); ok {
		report(done)
	}
}
