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
	// Long scenarios run only when asked for.
	Long bool
	// Once scenarios have one round, however many were asked for.
	Once bool
	Rows []report.Row

	// first, if set, is measured before the rest, for pgoutbox even if that is not
	// among the contenders. The other measurements are given its median.
	first        *measurement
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

	// done holds what has been measured. Scenarios share baselines, which are measured once.
	done map[entry]bool
}

// entry is one contender in one measurement.
type entry struct{ measurement, contender string }

// Run measures every round of a scenario.
func (r *Runner) Run(ctx context.Context, s Scenario) error {
	var given float64
	if s.first != nil {
		if err := r.runRounds(ctx, s, []measurement{*s.first}, []contender.Contender{contender.Pgoutbox}, 0); err != nil {
			return err
		}
		given = report.Median(r.Sheet.Metrics[s.first.name][contender.Pgoutbox.Name].Values)
	}
	return r.runRounds(ctx, s, s.measurements, r.Contenders, given)
}

func (r *Runner) runRounds(ctx context.Context, s Scenario, measurements []measurement, contenders []contender.Contender, given float64) error {
	rounds := r.Env.rounds
	if s.Once {
		rounds = 1
	}
	measured := map[entry]bool{}
	for round := range rounds {
		fmt.Fprintf(r.Env.progress, "%s, round %d of %d, %s in\n", s.Name, round+1, rounds, time.Since(r.Started).Round(time.Second))
		for _, m := range measurements {
			for i := range contenders {
				// A different contender goes first in each round.
				c := contenders[(i+round)%len(contenders)]
				if !m.admits(c) || r.done[entry{m.name, c.Name}] {
					continue
				}
				if err := r.measure(ctx, m, c, given); err != nil {
					return fmt.Errorf("%s, %s: %w", m.name, c.Name, err)
				}
				measured[entry{m.name, c.Name}] = true
			}
		}
	}
	maps.Copy(measured, r.done)
	r.done = measured
	return nil
}

func (r *Runner) measure(ctx context.Context, m measurement, c contender.Contender, given float64) (err error) {
	runtime.GC() // Nobody pays for the last contender's garbage.
	var result metrics
	start := time.Now()
	pprof.Do(ctx, pprof.Labels("measurement", m.name, "contender", c.Name), func(ctx context.Context) {
		t := &trial{Env: r.Env, contender: c, given: given}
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
