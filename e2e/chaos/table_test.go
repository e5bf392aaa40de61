package chaos

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// tables describes runs in Markdown: a line for each, and then their totals.
func tables(runs ...figures) string {
	var b strings.Builder
	var settings []string
	all := figures{Counts: map[string]int{}, Faults: map[string]int{}, Failovers: map[string][]int64{}}
	for _, run := range runs {
		if setting := fmt.Sprintf("%s, with `%s`.\n", run.Setting, run.Flags); !slices.Contains(settings, setting) {
			settings = append(settings, setting)
		}
		all.add(run)
	}
	b.WriteString(strings.Join(settings, ""))

	b.WriteString("\n| Seed | Commit | Time | Messages | Faults | Lost | Out of order | Duplicates |\n| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: |\n")
	for _, run := range runs {
		b.WriteString(run.line(strconv.FormatUint(run.Seed, 10)))
	}
	if len(runs) > 1 {
		b.WriteString(all.line("**All**"))
	}

	b.WriteString("\n| Messages | Total |\n| --- | ---: |\n")
	for _, count := range counts {
		fmt.Fprintf(&b, "| %s | %s |\n", count.label, thousands(all.Counts[count.key]))
	}
	b.WriteString("\n| Fault | Total |\n| --- | ---: |\n")
	for _, kind := range kinds {
		fmt.Fprintf(&b, "| %s | %s |\n", kind.name, thousands(all.Faults[kind.name]))
	}
	b.WriteString("\n| Failover | Count | Median | Longest |\n| --- | ---: | ---: | ---: |\n")
	for _, failover := range failovers {
		b.WriteString(timesRow(failover.label, all.Failovers[failover.fault]))
	}
	return b.String()
}

func (f *figures) add(run figures) {
	f.Seconds += run.Seconds
	for key, n := range run.Counts {
		f.Counts[key] += n
	}
	for kind, n := range run.Faults {
		f.Faults[kind] += n
	}
	for kind, times := range run.Failovers {
		f.Failovers[kind] = append(f.Failovers[kind], times...)
	}
}

func (f *figures) line(name string) string {
	faults := 0
	for _, n := range f.Faults {
		faults += n
	}
	cells := []string{name, f.Commit, (time.Duration(f.Seconds) * time.Second).String()}
	for _, n := range []int{f.Counts["committed"], faults, f.Counts["lost"], f.Counts["out_of_order"], f.Counts["duplicates"]} {
		cells = append(cells, thousands(n))
	}
	return "| " + strings.Join(cells, " | ") + " |\n"
}

func timesRow(name string, milliseconds []int64) string {
	if len(milliseconds) == 0 {
		return fmt.Sprintf("| %s | 0 | | |\n", name)
	}
	sorted := slices.Sorted(slices.Values(milliseconds))
	median, longest := sorted[len(sorted)/2], sorted[len(sorted)-1]
	return fmt.Sprintf("| %s | %d | %.2f s | %.2f s |\n", name, len(sorted), float64(median)/1000, float64(longest)/1000)
}

func thousands(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", thousands(n/1000), n%1000)
}

// madeUpRun is for the tests of the tables and of the record.
func madeUpRun(seed uint64, committed, duplicates int, crashes ...int64) figures {
	return figures{
		Commit: "abc1234", Seed: seed, Flags: "-faults 3", Setting: "A laptop", Seconds: 100,
		Counts:    map[string]int{"committed": committed, "duplicates": duplicates},
		Faults:    map[string]int{crash: len(crashes), killConsumer: 1},
		Failovers: map[string][]int64{crash: crashes},
	}
}

func TestTablesListEachRunAndAddThemUp(t *testing.T) {
	got := tables(madeUpRun(1, 2_500_000, 900, 4000, 1000), madeUpRun(2, 2_600_000, 200, 1500))
	for _, want := range []string{
		"A laptop, with `-faults 3`.",
		"| 1 | abc1234 | 1m40s | 2,500,000 | 3 | 0 | 0 | 900 |",
		"| 2 | abc1234 | 1m40s | 2,600,000 | 2 | 0 | 0 | 200 |",
		"| **All** |  | 3m20s | 5,100,000 | 5 | 0 | 0 | 1,100 |",
		"| Duplicates | 1,100 |",
		"| Crash and restart PostgreSQL | 3 |",
		"| PostgreSQL crashed, until delivery resumes | 3 | 1.50 s | 4.00 s |",
	} {
		if strings.Count(got, want+"\n") != 1 {
			t.Errorf("want the line %q once in:\n%s", want, got)
		}
	}
}
