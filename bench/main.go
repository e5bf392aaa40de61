// Command bench measures pgoutbox beside its peers. README.md describes the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/pprof"
	"syscall"
	"time"

	"github.com/pgoutbox/pgoutbox/bench/internal/report"
	"github.com/pgoutbox/pgoutbox/bench/internal/scenario"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg/download"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Getenv("DATABASE_URL"), os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, url string, stdout, stderr io.Writer) (err error) {
	opts, err := parseFlags(args, stderr)
	if err != nil {
		return err
	}
	if opts.render {
		sheet, loadErr := published(repository)
		if loadErr != nil {
			return loadErr
		}
		return publish(repository, sheet)
	}
	results, err := report.Load(opts.out)
	if err != nil {
		return err
	}

	if opts.cpuProfile != "" {
		file, createErr := os.Create(opts.cpuProfile)
		if createErr != nil {
			return createErr
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	if url == "" {
		// Room enough that a checkpoint or an eviction does not decide a two-second measurement.
		server, startErr := localpg.Start(ctx, localpg.Config{Durable: true, Download: download.Postgres, Settings: map[string]string{
			"shared_buffers": "1GB", "max_wal_size": "8GB",
		}})
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, server.Stop()) }()
		url = server.URL()
	}
	return measure(ctx, opts, url, results, stdout, stderr)
}

func measure(ctx context.Context, opts options, url string, results *report.Results, stdout, stderr io.Writer) (err error) {
	env, err := scenario.NewEnv(ctx, url, opts.scale, opts.rounds, stderr)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, env.Close(ctx)) }()
	server, err := env.Server(ctx)
	if err != nil {
		return err
	}
	runner := scenario.Runner{
		Env:        env,
		Contenders: opts.contenders,
		Sheet:      results.Sheet(report.Setup{Hardware: hardware(), Postgres: server, Software: software(), Scale: opts.scale}),
		Started:    time.Now(),
	}
	for _, s := range opts.scenarios {
		if err := runner.Run(ctx, s); err != nil {
			return err
		}
		// After each scenario, so that an interrupted run keeps what it finished.
		if err := results.Save(opts.out, scenario.Rows(scenario.All)); err != nil {
			return err
		}
	}
	fmt.Fprintf(stderr, "Every message is accounted for. The results are in %s, after %s.\n\n", opts.out, time.Since(runner.Started).Round(time.Second))
	if _, err := fmt.Fprint(stdout, runner.Sheet.Markdown(scenario.Rows(opts.scenarios))); err != nil || !opts.publish {
		return err
	}
	return publish(repository, runner.Sheet)
}
