package config

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/pattern"
	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

// Process holds the settings of the relay as a whole. Each has a flag, and a key at the top of the file.
type Process struct {
	// Listen and MetricsListen are host:port, or empty for no listener.
	Listen, MetricsListen string
	ReadOnly              bool
	LogFormat, LogLevel   string
	// Migrate installs or upgrades the schema. Without it the relay waits for someone else to.
	Migrate                        bool
	LeaseDuration, ShutdownTimeout time.Duration
	// MaxAge is how long a message may wait before the dashboard and the metrics call that a problem.
	MaxAge time.Duration
	// MetricsGroups has the patterns whose topics share one set of series.
	MetricsGroups []string
}

// DefaultProcess has the defaults of the flags.
var DefaultProcess = Process{
	LogFormat: "text", LogLevel: "info", Migrate: true, LeaseDuration: 30 * time.Second, ShutdownTimeout: 25 * time.Second, MaxAge: time.Minute,
}

// processFields returns the readers of the keys. One whose flag was given is checked, and then ignored.
func (l *loader) processFields() fields {
	known := fields{}
	key := func(name string, set func(p *Process, text string) error) {
		into := &l.cfg.Process
		if l.src.FlagGiven != nil && l.src.FlagGiven(strings.ReplaceAll(name, "_", "-")) {
			into = &Process{}
		}
		known[name] = text(func(s string) error { return set(into, s) })
	}
	key("listen", func(p *Process, s string) error { p.Listen = s; return checkAddress(s) })
	key("metrics_listen", func(p *Process, s string) error { p.MetricsListen = s; return checkAddress(s) })
	key("read_only", func(p *Process, s string) (err error) { p.ReadOnly, err = parseBool(s); return err })
	key("log_format", func(p *Process, s string) (err error) { p.LogFormat, err = oneOf(s, "text", "json"); return err })
	key("log_level", func(p *Process, s string) (err error) {
		p.LogLevel, err = oneOf(s, "debug", "info", "warn", "error")
		return err
	})
	key("migrate", func(p *Process, s string) (err error) { p.Migrate, err = parseBool(s); return err })
	key("lease_duration", func(p *Process, s string) (err error) { p.LeaseDuration, err = humantext.ParseDuration(s); return err })
	key("shutdown_timeout", func(p *Process, s string) (err error) {
		p.ShutdownTimeout, err = humantext.ParseDuration(s)
		return err
	})
	key("max_age", func(p *Process, s string) (err error) { p.MaxAge, err = humantext.ParseDuration(s); return err })
	key("metrics_group", func(p *Process, s string) error {
		p.MetricsGroups = append(p.MetricsGroups, s)
		_, err := pattern.Parse(s)
		return err
	})
	known["metrics_group"] = list(known["metrics_group"])
	return known
}

func checkAddress(address string) error {
	if _, port, err := net.SplitHostPort(address); err != nil || port == "" || strings.Contains(address, "/") {
		return errors.New(`want HOST:PORT, such as 127.0.0.1:8080, or ":8080" for every address`)
	}
	return nil
}

func oneOf(text string, words ...string) (string, error) {
	if text = strings.ToLower(text); !slices.Contains(words, text) {
		return "", fmt.Errorf("want one of: %s", strings.Join(words, ", "))
	}
	return text, nil
}

// changedFrom lists the keys whose values differ from those of old, each with its value.
func (p Process) changedFrom(old Process) details {
	var out details
	out.add(p.Listen != old.Listen, "listen %q", p.Listen)
	out.add(p.MetricsListen != old.MetricsListen, "metrics_listen %q", p.MetricsListen)
	out.add(p.ReadOnly != old.ReadOnly, "read_only %t", p.ReadOnly)
	out.add(p.LogFormat != old.LogFormat, "log_format %s", p.LogFormat)
	out.add(p.LogLevel != old.LogLevel, "log_level %s", p.LogLevel)
	out.add(p.Migrate != old.Migrate, "migrate %t", p.Migrate)
	out.add(p.LeaseDuration != old.LeaseDuration, "lease_duration %s", humantext.FormatDuration(p.LeaseDuration))
	out.add(p.ShutdownTimeout != old.ShutdownTimeout, "shutdown_timeout %s", humantext.FormatDuration(p.ShutdownTimeout))
	out.add(p.MaxAge != old.MaxAge, "max_age %s", humantext.FormatDuration(p.MaxAge))
	out.add(!slices.Equal(p.MetricsGroups, old.MetricsGroups), "metrics_group %q", p.MetricsGroups)
	return out
}

// NeedsRestart lists the settings that differ from those a relay was started with, and
// that a reload cannot change.
func (p Process) NeedsRestart(started Process) []string {
	started.LogLevel, started.ShutdownTimeout = p.LogLevel, p.ShutdownTimeout
	return p.changedFrom(started)
}
