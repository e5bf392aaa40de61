package config

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pgoutbox/pgoutbox/internal/cli/redact"
)

// input is one thing that the loader read: a key, a value with its ${…} expanded, or a file's content.
type input struct{ where, text string }

// Fingerprint stands for all that a route does. Two routes with the same one behave alike.
type Fingerprint [sha256.Size]byte

// Fingerprint changes with anything that the route says, with the files that it names, and with
// the defaults that it uses. It leaves out which databases it runs on, since to add one changes
// nothing for the others.
func (r Route) Fingerprint() Fingerprint {
	var all []byte
	for _, in := range r.inputs {
		if in.where != "routes.databases" {
			all = fmt.Appendf(all, "%q %q\n", in.where, in.text)
		}
	}
	return sha256.Sum256(append(all, r.withoutSecrets()...))
}

// withoutSecrets describes what a route does, in full but for its secrets and a webhook's path.
func (r Route) withoutSecrets() string {
	d := r.Destination
	return fmt.Sprintf("%q %q %q %q %q %q", r.Topic, d, d.Target, d.details(), r.Delivery.claims(), r.Delivery.failures())
}

// Reread returns the route with what its secret files and certificates hold now. It does not
// read the config file again, and refuses files that would change more than secrets.
func (r Route) Reread() (Route, error) {
	if r.reread == nil {
		return r, nil
	}
	fresh, err := r.reread()
	if err == nil && fresh.withoutSecrets() != r.withoutSecrets() {
		return Route{}, errors.New("they change more than the route's secrets, which takes a reload")
	}
	return fresh, err
}

// Reread is [Route.Reread] for a database. It covers the files that its URL names too.
func (db Database) Reread() (Database, error) { return db.reread() }

// SameOutbox reports whether the two differ in no more than their passwords and
// certificates, so that connections which are open can stay.
func (db Database) SameOutbox(other Database) bool {
	withoutPassword := func(pool *pgxpool.Config) string {
		if pool == nil {
			return ""
		}
		return describeServer(pool) + redact.Text(pool.ConnString())
	}
	return db.Schema == other.Schema && withoutPassword(db.Pool) == withoutPassword(other.Pool) &&
		db.WakeUps.Off == other.WakeUps.Off && withoutPassword(db.WakeUps.Pool) == withoutPassword(other.WakeUps.Pool)
}

// fresh returns a loader for reading one part of the config again. It has the flags and
// defaults that l ended with. Each call has its own, so that several can run at once.
func (l *loader) fresh() *loader {
	return &loader{src: l.src, defaults: l.defaults, first: cmp.Or(l.first, l)}
}

func (v value) with(l *loader) value {
	v.loader = l
	return v
}

func (l *loader) rereadRoute(v value) func() (Route, error) {
	return func() (Route, error) {
		fresh := l.fresh()
		if fresh.readRoute(v.with(fresh)); len(fresh.errs) == 0 {
			fresh.completeRoute(&fresh.cfg.Routes[0])
		}
		if len(fresh.errs) > 0 {
			return Route{}, errors.Join(fresh.errs...)
		}
		return fresh.cfg.Routes[0], nil
	}
}

func (l *loader) rereadDatabase(read func(fresh *loader)) func() (Database, error) {
	return func() (Database, error) {
		fresh := l.fresh()
		fresh.readWakeUpsFlag()
		if read(fresh); len(fresh.errs) > 0 {
			return Database{}, errors.Join(fresh.errs...)
		}
		return fresh.cfg.Databases[0], nil
	}
}
