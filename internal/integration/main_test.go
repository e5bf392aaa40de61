package integration

import (
	"context"
	"flag"
	"log"
	"os"
	"os/exec"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// children are the programs that the test binary becomes for a test that needs a process of its own.
var children = map[string]func(ctx context.Context, pool *pgxpool.Pool, schema string) error{
	"crash on poison":             crashOnPoison,
	"report memory":               drainAndReportMemory,
	"crash in small batches":      crashInSmallBatches.run,
	"crash in a detached call":    crashInADetachedCall.run,
	"crash beside another worker": crashBesideAnotherWorker.run,
	"crash beside another topic":  crashBesideAnotherTopic.run,
	"crash with a long lease":     crashWithALongLease.run,
	"crash under a pattern":       crashUnderAPattern,
	"die after a pass":            dieAfterAPass,
	"die in a detached call":      dieInADetachedCall,
}

func TestMain(m *testing.M) {
	if run, ok := children[os.Getenv("PGOUTBOX_TEST_CHILD")]; ok {
		ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
		defer cancel()
		pool, err := pgxpool.New(ctx, os.Args[1])
		if err == nil {
			err = run(ctx, pool, os.Args[2])
		}
		if err != nil {
			log.Fatal(err)
		}
		return
	}
	// Defaults: the command line is parsed later, and overrides them.
	for name, value := range map[string]string{
		"rapid.seed":       "1",
		"rapid.checks":     "40",
		"rapid.steps":      "40",
		"rapid.nofailfile": "true",
	} {
		if err := flag.Set(name, value); err != nil {
			log.Fatal(err)
		}
	}
	pgtest.Main(m)
}

// childName is the application_name of the connections of the fixture's children.
func (f *fixture) childName() string { return "child in " + f.schema }

// runChild runs one of children on the fixture's schema, and returns its output and exit code.
func (f *fixture) runChild(name string) (string, int) {
	f.t.Helper()
	self, err := os.Executable()
	noError(f.t, err)
	cmd := exec.CommandContext(f.ctx, self, f.url, f.schema)
	cmd.Env = append(os.Environ(), "PGOUTBOX_TEST_CHILD="+name, "GORACE=atexit_sleep_ms=0", "PGAPPNAME="+f.childName())
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		f.t.Fatal(err)
	}
	return string(output), cmd.ProcessState.ExitCode()
}
