package chaos

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

var (
	full = flag.Bool("full", false, "run TestFullRun, which takes many minutes")
	seed = flag.Uint64("seed", 0, "seed of the schedule; by default 1 for the short run, and random for the full run")

	messages = flag.Int("messages", 2_500_000, "the least number of messages that the full run commits")
	faults   = flag.Int("faults", 500, "the number of faults in the full run")
	rate     = flag.Float64("rate", 3000, "the most messages a second that the producers of the full run offer")
	bulk     = flag.Int("bulk", 30, "each transaction of the full run has 1 to 60 messages, multiplied by a number from 1 to this")

	update = flag.Bool("update", false, "add a full run that passes to runs.jsonl, and to the tables in docs/contributing/fault-tests.md")
	afresh = flag.Bool("afresh", false, "with -update, a run that passes takes the place of those recorded so far")
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestShortRun(t *testing.T) {
	t.Parallel()
	outcome := execute(t, plan{seed: cmp.Or(*seed, 1), messages: 5000, faults: len(kinds), rate: 800, bulk: 1})
	t.Log("\n" + tables(outcome.figures(testedCommit(t))))
}

func TestFullRun(t *testing.T) {
	if !*full {
		t.Skip("needs -full")
	}
	record := checkoutsRecord(t)
	// Whatever can be wrong is found now, and not at the end of a long run.
	switch _, err := record.runs(); {
	case *messages < 1 || *bulk < 1 || !(*rate > 0):
		t.Fatal("-messages, -bulk and -rate must be above 0")
	case *faults < len(kinds):
		t.Fatalf("-faults must be at least %d, so that each kind comes once", len(kinds))
	case *afresh && !*update:
		t.Fatal("-afresh needs -update")
	case *update && !*afresh && err != nil:
		t.Fatal(err)
	}

	commit := testedCommit(t)
	run := execute(t, plan{
		seed: cmp.Or(*seed, uint64(rand.Uint32())), messages: *messages, faults: *faults, rate: *rate, bulk: *bulk, durable: true,
	}).figures(commit)
	fmt.Print(tables(run))
	if *update && !t.Failed() {
		if err := record.add(run, *afresh); err != nil {
			t.Fatal(err)
		}
	}
}
