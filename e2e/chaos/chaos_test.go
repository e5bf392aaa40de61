package chaos

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

var (
	full   = flag.Bool("full", false, "run TestFullRun, which takes several minutes")
	seed   = flag.Uint64("seed", 0, "seed of the schedule; by default 1 for the short run, and random for the full run")
	update = flag.Bool("update", false, "write the table of a full run that passes into docs/contributing/fault-tests.md")
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestShortRun(t *testing.T) {
	t.Parallel()
	outcome := execute(t, plan{seed: cmp.Or(*seed, 1), messages: 5000, faults: len(kinds), rate: 800})
	t.Log("\n" + outcome.table())
}

func TestFullRun(t *testing.T) {
	if !*full {
		t.Skip("needs -full")
	}
	outcome := execute(t, plan{seed: cmp.Or(*seed, uint64(rand.Uint32())), messages: 1_000_000, faults: 500, rate: 6000, durable: true})
	table := outcome.table()
	fmt.Print(table)
	if *update && !t.Failed() {
		if err := rewriteTable(faultTestsPage(t), table); err != nil {
			t.Fatal(err)
		}
	}
}

func faultTestsPage(t *testing.T) string {
	return filepath.Join(clitest.Root(t), "docs", "contributing", "fault-tests.md")
}
