package chaos

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox/e2e/internal/history"
)

const (
	tableBegins = "<!-- full run: begin -->\n"
	tableEnds   = "<!-- full run: end -->\n"
)

type result struct {
	seed     uint64
	took     time.Duration
	postgres string
	history  *history.History
	report   *history.Report
}

// table describes the run in Markdown.
func (r result) table() string {
	var b strings.Builder
	fmt.Fprintf(&b, "Seed %d, %v, PostgreSQL %s, %s/%s with %d cores, a lease of %v.\n",
		r.seed, r.took.Round(time.Second), r.postgres, runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), lease)
	row := func(name string, n int) { fmt.Fprintf(&b, "| %s | %s |\n", name, thousands(n)) }

	b.WriteString("\n| Messages | Count |\n| --- | ---: |\n")
	row("Committed", r.report.Committed)
	row("Of those, sent together with their `COMMIT`", r.committedBy(true))
	row("Delivered", r.report.Delivered)
	row("Dead-lettered", r.report.Dead)
	row("Not committed", r.report.RolledBack)
	row("In a commit that got no answer", r.report.Unknown)
	row("**Lost**", r.report.Breaches[history.Lost])
	row("**Out of order**", r.report.Breaches[history.OutOfOrder])
	row("Duplicates", r.report.Duplicates)
	row("Duplicates without a cause", r.report.Breaches[history.NeedlessRepeat])
	row("Delivered but never committed", r.report.Breaches[history.Phantom])
	row("`Tx()` writes missing or repeated", r.report.Breaches[history.NotOnce])
	row("Flushes that got past the fence", r.report.Breaches[history.Unfenced])
	mixed := 0
	for _, pattern := range batchPatterns {
		mixed += r.history.Mixed(pattern)
	}
	row("Delivered in a batch that mixed topics", mixed)
	row("Delivered beside troubled keys", r.report.BesideTrouble)
	row("**Held up by troubled keys**", r.report.Breaches[history.Starved])

	b.WriteString("\n| Slow calls | Count |\n| --- | ---: |\n")
	row("Detached", r.history.Detached())
	row("Detached when their consumer was killed", r.callsStruck(killConsumer, killCaller))
	row("Detached when their consumer was frozen", r.callsStruck(freezeConsumer, freezeCaller))

	b.WriteString("\n| Fault | Count |\n| --- | ---: |\n")
	for _, kind := range kinds {
		row(kind.name, len(r.faults(kind.name)))
	}
	row("**All**", len(r.history.Faults))

	b.WriteString("\n| Failover | Count | Median | Longest |\n| --- | ---: | ---: | ---: |\n")
	b.WriteString(timesRow("Holder killed, until the next holder flushes", r.takeovers(killConsumer)))
	b.WriteString(timesRow("Holder frozen, until the next holder flushes", r.takeovers(freezeConsumer)))
	b.WriteString(timesRow("PostgreSQL crashed, until delivery resumes", r.outages(crash)))
	b.WriteString(timesRow("Primary lost, until delivery resumes", r.outages(promote)))
	return b.String()
}

// committedBy counts the messages that were committed by the client's own transactions, or by the pool's.
func (r result) committedBy(gathered bool) (n int) {
	for _, msg := range r.history.Messages {
		if tx := r.history.Txs[msg.Tx]; tx.Stored && tx.Gathered == gathered {
			n++
		}
	}
	return n
}

func (r result) faults(kind string) []history.Fault {
	return slices.DeleteFunc(slices.Clone(r.history.Faults), func(f history.Fault) bool { return f.Kind != kind })
}

func (r result) takeovers(kind string) (times []time.Duration) {
	for _, fault := range r.faults(kind) {
		times = append(times, r.history.Takeovers(fault)...)
	}
	return times
}

// callsStruck counts the detached calls that were running when faults of these kinds struck.
func (r result) callsStruck(kinds ...string) (calls int) {
	for _, kind := range kinds {
		for _, fault := range r.faults(kind) {
			calls += r.history.CallsStruck(fault)
		}
	}
	return calls
}

func (r result) outages(kind string) (times []time.Duration) {
	for _, fault := range r.faults(kind) {
		if outage, ok := r.history.Outage(fault); ok {
			times = append(times, outage)
		}
	}
	return times
}

func timesRow(name string, times []time.Duration) string {
	if len(times) == 0 {
		return fmt.Sprintf("| %s | 0 | | |\n", name)
	}
	slices.Sort(times)
	return fmt.Sprintf("| %s | %d | %.2f s | %.2f s |\n", name, len(times), times[len(times)/2].Seconds(), times[len(times)-1].Seconds())
}

func thousands(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", thousands(n/1000), n%1000)
}

func rewriteTable(path, table string) error {
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), tableBegins)
	_, after, ok := strings.Cut(rest, tableEnds)
	if !ok {
		return fmt.Errorf("%s lacks the lines %q and %q", path, tableBegins, tableEnds)
	}
	return os.WriteFile(path, []byte(before+tableBegins+table+tableEnds+after), 0o644)
}

func TestRewritingTheTableKeepsTheRestOfThePage(t *testing.T) {
	page, err := os.ReadFile(faultTestsPage(t))
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "page.md")
	if err := os.WriteFile(path, page, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, table := range []string{"first\n", "second\n"} {
		if err := rewriteTable(path, table); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	before, after, ok := strings.Cut(string(got), tableBegins+"second\n"+tableEnds)
	if !ok || !strings.HasPrefix(string(page), before+tableBegins) || !strings.HasSuffix(string(page), tableEnds+after) {
		t.Errorf("the page became:\n%s", got)
	}
}
