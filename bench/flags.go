package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/pgoutbox/pgoutbox/bench/internal/contender"
	"github.com/pgoutbox/pgoutbox/bench/internal/scenario"
)

type options struct {
	scenarios       []scenario.Scenario
	contenders      []contender.Contender
	rounds          int
	scale           float64
	cpuProfile, out string
	publish, render bool
}

func parseFlags(args []string, usage io.Writer) (opts options, err error) {
	scenarioName := func(s scenario.Scenario) string { return s.Name }
	contenderName := func(c contender.Contender) string { return c.Name }
	usual := slices.DeleteFunc(slices.Clone(scenario.All), func(s scenario.Scenario) bool { return s.Long })

	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(usage)
	scenarios := flags.String("scenarios", names(usual, scenarioName), "comma-separated `names`, or all, which adds the 10 minutes of steady")
	contenders := flags.String("contenders", names(contender.All, contenderName), "comma-separated `names`, or all")
	flags.IntVar(&opts.rounds, "rounds", 3, "how many times each contender is measured")
	flags.Float64Var(&opts.scale, "scale", 1, "factor on every backlog and time box, up to 10")
	flags.StringVar(&opts.cpuProfile, "cpuprofile", "", "write a CPU profile, tagged by measurement and contender, to this `file`")
	flags.StringVar(&opts.out, "out", "results", "`directory` of results.md, results.svg and results.json")
	flags.BoolVar(&opts.publish, "publish", false, "after measuring, keep the results in published/, and write their figures into the manual")
	flags.BoolVar(&opts.render, "render", false, "measure nothing; write the figures in published/ into the manual again")
	if err := flags.Parse(args); err != nil {
		return opts, err
	}
	switch {
	case flags.NArg() > 0:
		return opts, fmt.Errorf("unexpected argument %q: choose scenarios with -scenarios", flags.Arg(0))
	case opts.rounds < 1:
		return opts, errors.New("-rounds must be at least 1")
	case !(opts.scale > 0 && opts.scale <= 10):
		return opts, errors.New("-scale must be above 0 and at most 10")
	case opts.publish && opts.render:
		return opts, errors.New("give -publish to measure or -render to reuse the published results, not both")
	case opts.publish && opts.scale != 1:
		return opts, errors.New("-publish needs -scale 1, since the manual names the full sizes")
	}
	if opts.scenarios, err = choose("scenario", *scenarios, scenario.All, scenarioName); err != nil {
		return opts, err
	}
	if opts.contenders, err = choose("contender", *contenders, contender.All, contenderName); err != nil {
		return opts, err
	}
	opts.scenarios = slices.DeleteFunc(opts.scenarios, func(s scenario.Scenario) bool {
		return !slices.ContainsFunc(opts.contenders, s.Admits)
	})
	if len(opts.scenarios) == 0 {
		return opts, errors.New("these scenarios measure none of these contenders: add pgoutbox to -contenders")
	}
	return opts, nil
}

func names[T any](items []T, name func(T) string) string {
	list := make([]string, len(items))
	for i, item := range items {
		list[i] = name(item)
	}
	return strings.Join(list, ",")
}

// choose returns the items that list names, in their own order.
func choose[T any](kind, list string, items []T, name func(T) string) ([]T, error) {
	if list == "all" {
		return slices.Clone(items), nil
	}
	wanted := strings.Split(list, ",")
	for _, want := range wanted {
		if !slices.ContainsFunc(items, func(item T) bool { return name(item) == want }) {
			return nil, fmt.Errorf("unknown %s %q: choose from %s", kind, want, names(items, name))
		}
	}
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !slices.Contains(wanted, name(item)) }), nil
}
