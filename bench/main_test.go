package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox/bench/internal/contender"
	"github.com/pgoutbox/pgoutbox/bench/internal/report"
	"github.com/pgoutbox/pgoutbox/bench/internal/scenario"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// The run itself fails if a message is lost, repeated or out of its key's order.
func TestEveryScenarioRunsAtATinySize(t *testing.T) {
	long.Test(t, "it runs every scenario with every library")
	out := t.TempDir()
	args := []string{"-scenarios", "all", "-rounds", "1", "-scale", "0.0005", "-out", out}
	if err := run(t.Context(), args, pgtest.URL(t), io.Discard, t.Output()); err != nil {
		t.Fatal(err)
	}

	results, err := report.Load(out)
	if err != nil {
		t.Fatal(err)
	}
	table, err := os.ReadFile(filepath.Join(out, "results.md"))
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range scenario.Rows(scenario.All) {
		if !strings.Contains(string(table), "| "+row.Label) {
			t.Errorf("the table lacks the row %q", row.Label)
		}
		if got := len(results.Sheets[0].Metrics[row.Metric]); row.Compared && row.Fallback == "" && got != len(contender.All) {
			t.Errorf("%q has figures for %d contenders, want %d", row.Label, got, len(contender.All))
		}
		if figures := results.Sheets[0].Metrics; row.WithLatency {
			for name := range figures[row.Metric] {
				if p50 := figures[row.Metric+report.P50][name].Values; len(p50) == 0 || p50[0] <= 0 {
					t.Errorf("%q has the latency %v for %s", row.Label, p50, name)
				}
			}
		}
	}
	for _, gap := range []string{"not measured", "| – |", "NaN", "Inf"} {
		if strings.Contains(string(table), gap) {
			t.Errorf("the table has %q in it:\n%s", gap, table)
		}
	}

	var left int
	err = pgtest.Pool(t).QueryRow(t.Context(), "SELECT count(*) FROM pg_database WHERE datname LIKE 'pgoutbox_bench_%'").Scan(&left)
	if err != nil || left > 0 {
		t.Errorf("%d databases were left behind: %v", left, err)
	}
}

func TestLoadIsSetByPgoutboxEvenWhenOnlyAPeerIsChosen(t *testing.T) {
	var table strings.Builder
	args := []string{"-scenarios", "load", "-contenders", "river", "-rounds", "1", "-scale", "0.0005", "-out", t.TempDir()}
	if err := run(t.Context(), args, pgtest.URL(t), &table, t.Output()); err != nil {
		t.Fatal(err)
	}
	if want := "top rate (msg/s) | – | – | "; !strings.Contains(table.String(), want) {
		t.Errorf("%q is missing from:\n%s", want, &table)
	}
}

func TestBadFlagsAreRefusedByName(t *testing.T) {
	for args, want := range map[string]string{
		"-scenarios add,nope":                `unknown scenario "nope": choose from add,`,
		"-contenders kafka":                  `unknown contender "kafka"`,
		"-scenarios stats -contenders river": "add pgoutbox",
		"-rounds 0":                          "-rounds",
		"-scale NaN":                         "-scale",
		"drain":                              `unexpected argument "drain"`,
	} {
		if _, err := parseFlags(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
