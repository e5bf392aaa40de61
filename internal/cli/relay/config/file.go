package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/pgoutbox/pgoutbox/internal/cli/dburl"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
)

func (l *loader) readFile() {
	var routes []value
	if root, ok := l.parseYAML(); ok {
		l.cfg.FromFile = true
		known := l.processFields()
		known["databases"] = list(l.readDatabase)
		known["defaults"] = func(v value) { v.read(deliveryFields(&l.defaults, "")) }
		known["routes"] = list(func(v value) { routes = append(routes, v) })
		root.read(known)
	}
	// Routes start from the defaults, wherever in the file those are.
	l.applyOverrides()
	for _, v := range routes {
		l.readRoute(v)
	}
}

// deliveryFields returns the readers of the settings whose keys start with prefix.
func deliveryFields(d *Delivery, prefix string) fields {
	known := fields{}
	for _, setting := range Settings {
		key, ok := strings.CutPrefix(setting.key, prefix)
		if !ok {
			continue
		}
		if group, _, nested := strings.Cut(key, "."); nested {
			known[group] = func(v value) { v.read(deliveryFields(d, prefix+group+".")) }
		} else if setting.read != nil {
			known[key] = func(v value) { setting.read(d, v) }
		} else {
			known[key] = text(func(s string) error { return setting.set(d, s) })
		}
	}
	return known
}

func checkSchema(name string) error {
	if _, ok := dbwrap.NewSchema(name); !ok {
		return errors.New(`want a letter or "_", then letters, digits or "_", 63 at most`)
	}
	return nil
}

func checkDatabaseName(name string) error {
	// Names are logged, so a URL with its password must not pass for one.
	if name == "" || strings.Contains(name, "://") || strings.ContainsFunc(name, unicode.IsControl) {
		return errors.New("want a name of one line, not a URL")
	}
	return nil
}

func (l *loader) readDatabase(v value) {
	db := Database{Name: DefaultDatabase, Schema: l.src.Schema, WakeUps: l.wakeUps}
	var password string
	if !v.read(fields{
		"name":     text(func(s string) error { db.Name = s; return checkDatabaseName(s) }),
		"url":      text(func(s string) (err error) { db.Pool, err = dburl.Parse(s); return err }),
		"password": textInto(&password),
		"schema":   text(func(s string) error { db.Schema = s; return checkSchema(s) }),
		"wake_ups": text(func(s string) (err error) { db.WakeUps, err = parseWakeUps(s); return err }),
	}, "url") {
		return
	}
	if err := checkSchema(db.Schema); err != nil {
		l.fail("--schema", err)
	}
	if password != "" {
		db.Pool.ConnConfig.Password = password
		if direct := db.WakeUps.Pool; direct != nil {
			direct.ConnConfig.Password = cmp.Or(direct.ConnConfig.Password, password)
		}
	}
	if slices.ContainsFunc(l.cfg.Databases, func(other Database) bool { return other.Name == db.Name }) {
		v.fail(fmt.Errorf(`another database is named %q; give each its own "name"`, db.Name))
	}
	db.reread = l.rereadDatabase(func(fresh *loader) { fresh.readDatabase(v.with(fresh)) })
	l.cfg.Databases = append(l.cfg.Databases, db)
}

func (l *loader) readRoute(v value) {
	route := Route{Delivery: l.defaults, place: v.place()}
	l.inputs, l.readFiles = nil, false
	d := &route.Destination
	known := deliveryFields(&route.Delivery, "")
	known["topic"] = text(func(s string) error { return route.setTopic(s, false) })
	known["topic_pattern"] = text(func(s string) error { return route.setTopic(s, true) })
	known["url"] = text(func(s string) (err error) { *d, err = parseDestination(s); return err })
	known["databases"] = list(text(func(s string) error {
		route.databases = append(route.databases, s)
		return checkDatabaseName(s)
	}))

	// These refine what the URL says, so they are read after it.
	var refinements []func()
	refine := func(key string, read func(value), kinds ...Kind) {
		known[key] = func(v value) {
			refinements = append(refinements, func() {
				if slices.Contains(kinds, d.Kind) {
					read(v)
				} else {
					v.fail(fmt.Errorf("does not apply to a %s route", d.Kind))
				}
			})
		}
	}
	networked := []Kind{Kafka, NATS, RabbitMQ, Redis, Webhook}
	refine("username", textInto(&d.Username), networked...)
	refine("password", textInto(&d.Password), networked...)
	refine("tls", func(v value) { l.readTLS(v, d) }, networked...)
	refine("target", text(d.setTemplate), networked...)
	refine("token", textInto(&d.Token), NATS)
	refine("credentials_file", text(func(s string) error {
		d.CredentialsFile = l.path(s)
		_, err := l.readReferencedFile(s)
		return err
	}), NATS)
	refine("webhook", func(v value) { d.Webhook.read(v, &route.Delivery) }, Webhook)
	var fanOut []Copy
	known["fan_out"] = list(func(v value) { fanOut = readCopy(v, fanOut) })

	if !v.read(known) {
		return
	}
	if route.Topic == "" {
		v.fail(errors.New(`"topic" is missing; for many topics, give "topic_pattern"`))
		return
	}
	if (d.Kind == "") == (fanOut == nil) {
		v.fail(errors.New(`want either "url" or "fan_out"`))
		return
	}
	if fanOut != nil {
		*d = Destination{Kind: FanOut, Copies: fanOut}
	}
	for _, apply := range refinements {
		apply()
	}
	if route.inputs = l.inputs; l.readFiles {
		route.reread = l.rereadRoute(v)
	}
	l.cfg.Routes = append(l.cfg.Routes, route)
}

// readTLS refines a URL's TLS. It does not turn TLS on: the scheme alone says
// whether a route is encrypted.
func (l *loader) readTLS(v value, d *Destination) {
	if d.TLS == nil {
		v.fail(fmt.Errorf("the URL is not encrypted; start it with %s://", secureScheme(d.Kind)))
		return
	}
	var cert, key []byte
	if !v.read(fields{
		"ca_file": text(func(s string) error {
			pem, err := l.readReferencedFile(s)
			d.TLS.RootCAs = x509.NewCertPool()
			if err == nil && !d.TLS.RootCAs.AppendCertsFromPEM(pem) {
				return errors.New("the file holds no PEM certificate")
			}
			return err
		}),
		"cert_file":            text(func(s string) (err error) { cert, err = l.readReferencedFile(s); return err }),
		"key_file":             text(func(s string) (err error) { key, err = l.readReferencedFile(s); return err }),
		"server_name":          textInto(&d.TLS.ServerName),
		"insecure_skip_verify": text(func(s string) (err error) { d.TLS.InsecureSkipVerify, err = parseBool(s); return err }),
	}) || cert == nil && key == nil {
		return
	}
	if cert == nil || key == nil {
		v.fail(errors.New(`"cert_file" and "key_file" go together`))
		return
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		v.fail(err)
		return
	}
	d.TLS.Certificates = []tls.Certificate{pair}
}
