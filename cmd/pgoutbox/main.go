// Pgoutbox installs the outbox's schema, relays its messages to brokers and
// webhooks, and lets an operator inspect and repair it. Run "pgoutbox help".
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/pgoutbox/pgoutbox/internal/cli/dburl"
	"github.com/pgoutbox/pgoutbox/internal/cli/redact"
)

func main() { os.Exit(run()) }

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The first signal asks the command to finish. A second one ends the process.
	context.AfterFunc(ctx, stop)

	if err := newRootCommand().ExecuteContext(ctx); err != nil {
		// The library's errors come with the prefix.
		fmt.Fprintln(os.Stderr, "pgoutbox:", strings.TrimPrefix(redact.Error(dburl.Explain(err)), "pgoutbox: "))
		return 1
	}
	return 0
}
