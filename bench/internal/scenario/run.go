// Package scenario defines what the benchmark measures, and measures it.
package scenario

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/pgoutbox/pgoutbox/bench/internal/contender"
	"github.com/pgoutbox/pgoutbox/bench/internal/report"
)

// Scenario is a group of measurements and the rows of the table that show them.
type Scenario struct {
	Name string
	// Long scenarios run only when asked for, and for one round.
	Long bool
	Rows []report.Row

	measurements []measurement
}

// Admits reports whether the scenario measures c.
func (s Scenario) Admits(c contender.Contender) bool {
	return slices.ContainsFunc(s.measurements, func(m measurement) bool { return m.admits(c) })
}

type measureFunc func(ctx context.Context, t *trial) (metrics, error)

type measurement struct {
	name    string
	admits  func(contender.Contender) bool
	measure measureFunc
}

func everyone(contender.Contender) bool      { return true }
func onlyOurs(c contender.Contender) bool    { return c.Name == contender.Pgoutbox.Name }
func ifExclusive(c contender.Contender) bool { return c.Exclusive }
func ifEach(c contender.Contender) bool      { return c.OpenEach != nil }

// Runner runs scenarios and records their figures.
type Runner struct {
	Env        *Env
	Contenders []contender.Contender
	Sheet      *report.Sheet
	Started    time.Time

	// Scenarios share baselines, which are measured once.
	done []string
}

// Run measures every round of a scenario.
func (r *Runner) Run(ctx context.Context, s Scenario) error {
	measurements := slices.DeleteFunc(slices.Clone(s.measurements), func(m measurement) bool {
		return slices.Contains(r.done, m.name)
	})
	rounds := r.Env.rounds
	if s.Long {
		rounds = 1
	}
	for round := range rounds {
		fmt.Fprintf(r.Env.progress, "%s, round %d of %d, %s in\n", s.Name, round+1, rounds, time.Since(r.Started).Round(time.Second))
		for _, m := range measurements {
			for i := range r.Contenders {
				// A different contender goes first in each round.
				c := r.Contenders[(i+round)%len(r.Contenders)]
				if !m.admits(c) {
					continue
				}
				if err := r.measure(ctx, m, c); err != nil {
					return fmt.Errorf("%s, %s: %w", m.name, c.Name, err)
				}
			}
		}
	}
	for _, m := range measurements {
		r.done = append(r.done, m.name)
	}
	return nil
}

func (r *Runner) measure(ctx context.Context, m measurement, c contender.Contender) (err error) {
	runtime.GC() // Nobody pays for the last contender's garbage.
	var result metrics
	start := time.Now()
	pprof.Do(ctx, pprof.Labels("measurement", m.name, "contender", c.Name), func(ctx context.Context) {
		t := &trial{Env: r.Env, contender: c}
		result, err = m.measure(ctx, t)
		err = errors.Join(err, t.finish())
	})
	if err != nil {
		return err
	}
	line := fmt.Sprintf("  %-24s %-10s %5.1fs", m.name, c.Name, time.Since(start).Seconds())
	for _, suffix := range slices.Sorted(maps.Keys(result)) {
		r.Sheet.Record(r.Started, m.name+suffix, c.Name, result[suffix])
		line += fmt.Sprintf(" %s %9s", strings.TrimPrefix(suffix, "."), report.Number(result[suffix]))
	}
	fmt.Fprintln(r.Env.progress, line)
	return nil
}
