// Package config turns the relay's flags and YAML file into one checked [Config].
//
// [Load] reads the files that the config names, but connects to nothing. It carries
// on after a fault, so that one run reports as many as it can. These always hold:
//
//   - What it does not understand, it refuses. It never skips an unknown key or
//     guesses at what was meant, since a misread route would send messages to the
//     wrong place.
//   - An error says where the fault is and what was wanted. It does not quote a
//     value that failed to parse: in a malformed config, any may hold a password.
//   - ${NAME} is expanded after parsing, so what a variable holds is never read
//     as YAML.
//   - A route's own setting beats a flag, and a flag beats the file's defaults.
//
// A new delivery setting is a line in [Settings], which gives it both a flag and a
// key. Other keys are read in file.go, process.go, fanout.go and webhook.go, and URLs in
// destination.go. reload.go has what a running relay needs: telling whether a route has
// changed, and reading its secret files again.
package config

import (
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox/internal/cli/dburl"
)

// Config is what a relay runs: every route on each of its databases.
type Config struct {
	Databases []Database
	Routes    []Route
	Process   Process
	// Warnings has what is allowed, but is likely to be a slip. Each says where it is.
	Warnings []string
	// FromFile says that a file was given, and has more than comments in it.
	FromFile bool
}

// Database is one outbox to relay from.
type Database struct {
	Name    string
	Schema  string
	Pool    *pgxpool.Config
	WakeUps WakeUps

	reread func() (Database, error)
}

// Sources is everything that the user said.
type Sources struct {
	// FileName names File in errors. It is empty when there is no file.
	FileName string
	File     []byte
	// Routes and PatternRoutes hold the TOPIC=URL and PATTERN=URL arguments, which add to the file's routes.
	Routes, PatternRoutes []string
	// Process holds the flags' values, given or not. The file's keys take the place of those
	// that FlagGiven, if it is not nil, does not report.
	Process   Process
	FlagGiven func(name string) bool
	// DatabaseURL serves when the file lists no databases. If it does list
	// some, an explicit URL is a conflict, while an inherited one is ignored.
	DatabaseURL           string
	DatabaseURLIsExplicit bool
	// Schema serves for each database that names none.
	Schema string
	// WakeUps is empty, "on", "off" or a URL. It serves for each database that
	// says nothing of its wake-ups, but a URL does not go with a file's databases.
	WakeUps string
	// Overrides beat the file's defaults, but not what a route sets for itself.
	Overrides []Override
	// LookupEnv resolves ${NAME} and [WebhookSecretEnv].
	LookupEnv func(name string) (string, bool)
}

// DefaultDatabase is the name of a database that was given none.
const DefaultDatabase = "default"

// WebhookSecretEnv holds the signing secret of the webhook routes that set none.
const WebhookSecretEnv = "PGOUTBOX_WEBHOOK_SECRET"

// Load checks src and reports every fault that it finds, one per line.
func Load(src Sources) (*Config, error) {
	l := &loader{src: src, defaults: defaultDelivery, cfg: Config{Process: src.Process}}
	l.readWakeUpsFlag()
	l.readFile()
	l.readRouteArguments("--route", src.Routes, false)
	l.readRouteArguments("--route-pattern", src.PatternRoutes, true)
	if len(l.errs) == 0 {
		l.complete()
	}
	if len(l.errs) > 0 {
		return nil, errors.Join(l.errs...)
	}
	return &l.cfg, nil
}

type loader struct {
	src      Sources
	cfg      Config
	defaults Delivery
	wakeUps  WakeUps
	errs     []error
	// inputs has all that was read for the route in hand, and readFiles says that some of it was in other files.
	inputs    []input
	readFiles bool
	// first is nil, unless this loader reads one part again. Then it is the one that read the whole.
	first      *loader
	emptyFiles []string
}

const maxErrors = 20

func (l *loader) fail(place string, err error) {
	if len(l.errs) < maxErrors {
		l.errs = append(l.errs, fmt.Errorf("%s: %w", place, err))
	}
}

func (l *loader) warn(place, format string, args ...any) {
	l.cfg.Warnings = append(l.cfg.Warnings, place+": "+fmt.Sprintf(format, args...))
}

func (l *loader) applyOverrides() {
	for _, o := range l.src.Overrides {
		if err := o.Setting.set(&l.defaults, o.Value); err != nil {
			l.fail("--"+o.Setting.Flag, err)
		}
	}
}

func (l *loader) readRouteArguments(flag string, args []string, isPattern bool) {
	for i, arg := range args {
		place := flag
		if len(args) > 1 {
			place = fmt.Sprintf("%s number %d", flag, i+1)
		}
		route, err := parseRoute(arg, isPattern)
		if err != nil {
			l.fail(place, err)
			continue
		}
		route.Delivery, route.place, route.inputs = l.defaults, place, []input{{flag, arg}}
		l.cfg.Routes = append(l.cfg.Routes, route)
	}
}

// complete fills in what no source gave, and checks the parts against each other.
func (l *loader) complete() {
	if len(l.cfg.Routes) == 0 {
		l.errs = append(l.errs, errors.New("no routes given: pass --route TOPIC=URL, or list routes in a --config file"))
	}
	if len(l.cfg.Databases) == 0 {
		l.addDefaultDatabase()
	} else if l.src.DatabaseURLIsExplicit {
		l.fail("--database-url", fmt.Errorf("%s lists the databases; leave out one or the other", l.src.FileName))
	} else if l.wakeUps.Pool != nil {
		l.fail("--wake-ups", fmt.Errorf(`%s lists the databases; give the URL as "wake_ups" of the one that it leads to`, l.src.FileName))
	}
	for i := range l.cfg.Routes {
		route := &l.cfg.Routes[i]
		l.completeRoute(route)
		if err := l.cfg.checkAgainstOthers(i); err != nil {
			l.fail(route.place, err)
		}
		l.warnOfSlips(*route)
	}
}

func (l *loader) addDefaultDatabase() {
	db := Database{Name: DefaultDatabase, Schema: l.src.Schema, WakeUps: l.wakeUps}
	var err error
	if l.src.DatabaseURL == "" {
		l.errs = append(l.errs, errors.New("no database given: pass --database-url, set DATABASE_URL, or list databases in a --config file"))
	} else if db.Pool, err = dburl.Parse(l.src.DatabaseURL); err != nil {
		l.fail("database URL", err)
	}
	if err := checkSchema(db.Schema); err != nil {
		l.fail("--schema", err)
	}
	db.reread = l.rereadDatabase((*loader).addDefaultDatabase)
	l.cfg.Databases = []Database{db}
}
