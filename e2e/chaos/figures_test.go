package chaos

import (
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/e2e/internal/history"
)

// result is a finished run, with the checker's verdict.
type result struct {
	plan
	took     time.Duration
	postgres string
	history  *history.History
	report   *history.Report
}

// figures is what is kept of a run. The keys of its maps are those of [counts], [kinds] and [failovers].
type figures struct {
	Commit string `json:"commit"`
	Seed   uint64 `json:"seed"`
	// Flags, with the seed, repeats the run's schedule.
	Flags   string `json:"flags"`
	Setting string `json:"setting"`
	Seconds int    `json:"seconds"`

	Counts map[string]int `json:"counts"`
	Faults map[string]int `json:"faults"`
	// Failovers has each one's time in milliseconds, since a median of several runs cannot be had from their medians.
	Failovers map[string][]int64 `json:"failovers"`
}

// count is a number that is taken from each run, and added up over the runs.
type count struct {
	key, label string
	of         func(result) int
}

func breaches(kind history.Breach) func(result) int {
	return func(r result) int { return r.report.Breaches[kind] }
}

var counts = []count{
	{"committed", "Committed", func(r result) int { return r.report.Committed }},
	{"with_commit", "Of those, sent together with their `COMMIT`", func(r result) int { return r.committedBy(true) }},
	{"delivered", "Delivered", func(r result) int { return r.report.Delivered }},
	{"amid_faults", "Of those, delivered before the last fault ended", result.deliveredAmidFaults},
	{"dead", "Dead-lettered", func(r result) int { return r.report.Dead }},
	{"not_committed", "Not committed", func(r result) int { return r.report.RolledBack }},
	{"unanswered", "In a commit that got no answer", func(r result) int { return r.report.Unknown }},
	{"lost", "**Lost**", breaches(history.Lost)},
	{"out_of_order", "**Out of order**", breaches(history.OutOfOrder)},
	{"duplicates", "Duplicates", func(r result) int { return r.report.Duplicates }},
	{"needless_duplicates", "Duplicates without a cause", breaches(history.NeedlessRepeat)},
	{"phantoms", "Delivered but never committed", breaches(history.Phantom)},
	{"not_once", "`Tx()` writes missing or repeated", breaches(history.NotOnce)},
	{"unfenced", "Flushes that got past the fence", breaches(history.Unfenced)},
	{"mixed", "Delivered in a batch that mixed topics", result.deliveredInMixedBatches},
	{"beside_trouble", "Delivered beside troubled keys", func(r result) int { return r.report.BesideTrouble }},
	{"starved", "**Held up by troubled keys**", breaches(history.Starved)},
	{"detached", "Slow calls that were detached", func(r result) int { return r.history.Detached() }},
	{"detached_killed", "Detached when their consumer was killed", func(r result) int { return r.callsStruck(killConsumer, killCaller) }},
	{"detached_frozen", "Detached when their consumer was frozen", func(r result) int { return r.callsStruck(freezeConsumer, freezeCaller) }},
}

// failovers times the recovery from each fault of a kind.
var failovers = []struct {
	fault, label string
	times        func(r result, fault string) []time.Duration
}{
	{killConsumer, "Holder killed, until the next holder flushes", result.takeovers},
	{freezeConsumer, "Holder frozen, until the next holder flushes", result.takeovers},
	{crash, "PostgreSQL crashed, until delivery resumes", result.outages},
	{promote, "Primary lost, until delivery resumes", result.outages},
}

func (r result) figures(commit string) figures {
	f := figures{
		Commit: commit, Seed: r.seed, Seconds: int(r.took.Round(time.Second).Seconds()),
		Flags:   fmt.Sprintf("-messages %d -faults %d -rate %g -bulk %d", r.messages, r.faults, r.rate, r.bulk),
		Setting: fmt.Sprintf("PostgreSQL %s, %s/%s with %d cores, a lease of %v", r.postgres, runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), lease),
		Counts:  map[string]int{}, Faults: map[string]int{}, Failovers: map[string][]int64{},
	}
	for _, count := range counts {
		f.Counts[count.key] = count.of(r)
	}
	for _, fault := range r.history.Faults {
		f.Faults[fault.Kind]++
	}
	for _, failover := range failovers {
		for _, took := range failover.times(r, failover.fault) {
			f.Failovers[failover.fault] = append(f.Failovers[failover.fault], took.Milliseconds())
		}
	}
	return f
}

// deliveredAmidFaults shows whether the consumers kept up. Messages that were still
// waiting when the last fault ended were delivered in peace, and so prove less.
func (r result) deliveredAmidFaults() (n int) {
	var end history.Instant
	for _, fault := range r.history.Faults {
		end = max(end, fault.Ended)
	}
	seen := map[int]bool{}
	for _, flush := range r.history.Flushes {
		for _, offer := range flush.Offers {
			if flush.Began < end && offer.Accepted && offer.Number >= 0 && offer.Number < len(r.history.Messages) {
				seen[offer.Number] = true
			}
		}
	}
	for number := range seen {
		if r.history.Txs[r.history.Messages[number].Tx].Stored && !r.history.Dead[number] {
			n++
		}
	}
	return n
}

func (r result) deliveredInMixedBatches() (n int) {
	for _, pattern := range batchPatterns {
		n += r.history.Mixed(pattern)
	}
	return n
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

func (r result) faultsOf(kind string) []history.Fault {
	return slices.DeleteFunc(slices.Clone(r.history.Faults), func(f history.Fault) bool { return f.Kind != kind })
}

func (r result) takeovers(kind string) (times []time.Duration) {
	for _, fault := range r.faultsOf(kind) {
		times = append(times, r.history.Takeovers(fault)...)
	}
	return times
}

// callsStruck counts the detached calls that were running when faults of these kinds struck.
func (r result) callsStruck(kinds ...string) (calls int) {
	for _, kind := range kinds {
		for _, fault := range r.faultsOf(kind) {
			calls += r.history.CallsStruck(fault)
		}
	}
	return calls
}

func (r result) outages(kind string) (times []time.Duration) {
	for _, fault := range r.faultsOf(kind) {
		if outage, ok := r.history.Outage(fault); ok {
			times = append(times, outage)
		}
	}
	return times
}
