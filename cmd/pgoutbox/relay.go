package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/pgoutbox/pgoutbox/internal/cli/monitor"
	"github.com/pgoutbox/pgoutbox/internal/cli/relay"
	"github.com/pgoutbox/pgoutbox/internal/cli/relay/config"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
)

type relayFlags struct {
	routes, patternRoutes []string
	file                  string
	wakeUps               string
	check                 bool
	process               config.Process
}

func newRelayCommand(g *globals) *cobra.Command {
	var f relayFlags
	cmd := &cobra.Command{
		Use:   "relay",
		Short: "Deliver topics to brokers and webhooks",
		Long: `Deliver topics to brokers and webhooks, until stopped.

A route is TOPIC=URL. The URL is one of:

  kafka://HOST:9092[,HOST...][/TOPIC]                       or kafka+tls://
  nats://HOST:4222[,HOST...][/SUBJECT]                      or nats+tls://
  amqp://HOST:5672[/VHOST][?exchange=NAME&routing_key=KEY]  or amqps://
  redis://HOST:6379[/DB][?stream=NAME&maxlen=N]             or rediss://
  http://HOST/PATH                                          or https://
  stdout

Webhooks are signed with $` + config.WebhookSecretEnv + `, if it is set. A --config file
adds TLS, credentials, a target for each message, fan-out, settings for each route,
and several databases.

Several relays share the load; with --exclusive they stand by for each other.
SIGHUP reloads the file. SIGTERM finishes the flushes under way, and exits 0.`,
		Example: `  pgoutbox relay --route orders=http://127.0.0.1:9000/hook
  pgoutbox relay --route orders=kafka://127.0.0.1:9092 --route audit=stdout
  pgoutbox relay --route-pattern 'tenant.*=nats://127.0.0.1:4222'
  pgoutbox relay --config relay.yaml --check`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("relay takes no arguments: put --route before each TOPIC=URL, and --config before a file")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd, g) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&f.routes, "route", nil, "deliver a topic, as `TOPIC=URL`; can be repeated")
	flags.StringArrayVar(&f.patternRoutes, "route-pattern", nil, "deliver every topic that matches, as `PATTERN=URL`, where * matches anything; can be repeated")
	flags.StringVar(&f.file, "config", "", "YAML `file` of routes and databases")
	flags.BoolVar(&f.check, "check", false, "check the configuration, print it and exit, without connecting")
	for _, setting := range config.Settings {
		switch {
		case setting.Switch:
			flags.Bool(setting.Flag, false, setting.Usage)
		case setting.Repeatable:
			flags.StringArray(setting.Flag, nil, setting.Usage)
		default:
			flags.String(setting.Flag, "", setting.Usage)
		}
	}
	flags.StringVar(&f.wakeUps, "wake-ups", "on", "a direct database `URL` to listen at, from behind a transaction pooler; or off, to poll only")
	p, defaults := &f.process, config.DefaultProcess
	flags.BoolVar(&p.Migrate, "migrate", defaults.Migrate, "install or upgrade the schema at start; if false, wait for that")
	flags.Var(terminal.NewDurationFlag(&p.LeaseDuration, defaults.LeaseDuration), "lease-duration", "how long a relay that stops answering keeps its exclusive topics")
	flags.Var(terminal.NewDurationFlag(&p.ShutdownTimeout, defaults.ShutdownTimeout), "shutdown-timeout", "how long flushes get to finish after SIGTERM")
	flags.StringVar(&p.Listen, "listen", "", "serve the dashboard, /metrics, /healthz and /readyz at this `address`; beyond loopback it needs $"+monitor.TokenEnv)
	flags.StringVar(&p.MetricsListen, "metrics-listen", "", "serve only /metrics, /healthz and /readyz at this `address`, with no token")
	addMetricsGroupFlag(cmd, &p.MetricsGroups)
	addMaxAgeFlag(cmd, &p.MaxAge)
	flags.BoolVar(&p.ReadOnly, "read-only", false, "let the dashboard change nothing")
	flags.StringVar(&p.LogFormat, "log-format", defaults.LogFormat, "`format` of the log: text or json")
	flags.StringVar(&p.LogLevel, "log-level", defaults.LogLevel, "least `level` to log: debug, info, warn or error")
	commandLineOnly(cmd, "check")
	return cmd
}

func (f *relayFlags) run(cmd *cobra.Command, g *globals) error {
	// This comes first, or a SIGHUP during the start would end the process.
	reloads := make(chan os.Signal, 1)
	if !f.check {
		signal.Notify(reloads, syscall.SIGHUP)
	}
	if f.process.LeaseDuration <= 0 {
		return errors.New("--lease-duration: want a positive duration")
	}
	if f.process.ShutdownTimeout <= 0 {
		return errors.New("--shutdown-timeout: want a positive duration")
	}
	if err := checkMetricsGroups(f.process.MetricsGroups); err != nil {
		return err
	}
	load := func() (*config.Config, error) { return f.load(cmd.Flags(), g) }
	cfg, err := load()
	if err != nil {
		return err
	}
	log, err := relay.NewLogger(cmd.ErrOrStderr(), cfg.Process.LogFormat, cfg.Process.LogLevel)
	if err != nil {
		return err
	}
	if f.check {
		for _, warning := range cfg.Warnings {
			fmt.Fprintln(terminal.Writer(cmd.ErrOrStderr()), "pgoutbox: warning:", warning)
		}
		_, err := io.WriteString(terminal.Writer(cmd.OutOrStdout()), cfg.String())
		return err
	}

	opts := relay.Options{Logger: log, Stdout: cmd.OutOrStdout(), Reloads: reloads, Load: load}
	if p := cfg.Process; p.Listen != "" || p.MetricsListen != "" {
		opts.Monitor, err = monitor.New(monitor.Config{
			Listen: p.Listen, Token: os.Getenv(monitor.TokenEnv), ReadOnly: p.ReadOnly, Groups: p.MetricsGroups, Logger: log,
		})
		if err != nil {
			return err
		}
		defer func() { _ = opts.Monitor.Close() }()
		if err := bind(opts.Monitor, p); err != nil {
			return err
		}
	}
	return relay.Run(cmd.Context(), cfg, opts)
}

func bind(m *monitor.Monitor, p config.Process) error {
	if p.Listen != "" {
		if err := m.BindDashboard(); err != nil {
			return fmt.Errorf("--listen: %w", err)
		}
	}
	if p.MetricsListen != "" {
		if err := m.BindMetrics(p.MetricsListen); err != nil {
			return fmt.Errorf("--metrics-listen: %w", err)
		}
	}
	return nil
}

func (f *relayFlags) load(flags *pflag.FlagSet, g *globals) (*config.Config, error) {
	_, inherited := lookUpVariable("database-url")
	src := config.Sources{
		FileName: f.file, Routes: f.routes, PatternRoutes: f.patternRoutes, Process: f.process, FlagGiven: flags.Changed,
		Schema: g.schema, WakeUps: f.wakeUps, LookupEnv: os.LookupEnv,
		DatabaseURL: g.databaseURL, DatabaseURLIsExplicit: g.databaseURL != strings.TrimSpace(inherited),
	}
	for _, setting := range config.Settings {
		flag := flags.Lookup(setting.Flag)
		if !flag.Changed {
			continue
		}
		values := []string{flag.Value.String()}
		if repeated, ok := flag.Value.(pflag.SliceValue); ok {
			values = repeated.GetSlice()
		}
		for _, value := range values {
			src.Overrides = append(src.Overrides, config.Override{Setting: setting, Value: value})
		}
	}
	if f.file != "" {
		var err error
		if src.File, err = os.ReadFile(f.file); err != nil {
			return nil, fmt.Errorf("--config: %w", err)
		}
	}
	return config.Load(src)
}
