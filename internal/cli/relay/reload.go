package relay

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pgoutbox/pgoutbox/internal/cli/relay/config"
)

// keepInForce applies the first config, and then one for each reload, until the relay stops.
func (r *relay) keepInForce(first *config.Config) error {
	outlets, err := r.openOutlets(first)
	if err != nil {
		return err
	}
	r.apply(first, outlets)
	r.noteReload(false)
	for {
		select {
		case <-r.Reloads:
			err := r.reload()
			if r.noteReload(err != nil); err != nil {
				r.Logger.Error().Err(err).Msg("the reload is refused, and the config in force stays")
			} else {
				r.Logger.Info().Msg("reloaded the config")
			}
		case <-r.running.Done():
			r.apply(&config.Config{}, nil)
			return nil
		}
	}
}

func (r *relay) noteReload(refused bool) {
	if r.Monitor != nil {
		r.Monitor.NoteReload(refused)
	}
}

// reload changes nothing if it fails.
func (r *relay) reload() error {
	cfg, err := r.Load()
	if err != nil {
		return err
	}
	if r.fromFile && !cfg.FromFile { // The flags' routes alone could take topics that were not meant for them.
		return errors.New("the config file is empty, as it is while being written")
	}
	outlets, err := r.openOutlets(cfg)
	if err != nil {
		return err
	}
	r.reloaded.Store(true)
	r.shutdownTimeout.Store(int64(cfg.Process.ShutdownTimeout))
	_ = setLogLevel(cfg.Process.LogLevel) // It has been checked.
	if ignored := cfg.Process.NeedsRestart(r.started); len(ignored) > 0 {
		r.Logger.Warn().Str("settings", strings.Join(ignored, ", ")).Msg("some changes take effect only at the next start")
	}
	r.apply(cfg, outlets)
	return nil
}

// openOutlets returns an outlet for each of the config's routes. A route that has not
// changed keeps the one that it has, with its connections.
func (r *relay) openOutlets(cfg *config.Config) ([]*outlet, error) {
	open := map[config.Fingerprint]*outlet{}
	for _, o := range r.outlets {
		open[o.fingerprint()] = o
	}
	var outlets []*outlet
	for _, route := range cfg.Routes {
		fingerprint := route.Fingerprint()
		if open[fingerprint] == nil {
			o, err := openOutlet(route, r.Options)
			if err != nil {
				r.closeOutlets(outlets, r.outlets)
				return nil, fmt.Errorf("route of %s %q: %w", route.Field(), route.Topic, err)
			}
			open[fingerprint] = o
		}
		outlets = append(outlets, open[fingerprint])
	}
	return outlets, nil
}

// closeOutlets closes those of the outlets that are not kept, each once its flushes have finished.
func (r *relay) closeOutlets(outlets, kept []*outlet) {
	for _, o := range outlets {
		if !slices.Contains(kept, o) {
			r.tasks.Go(func() error { o.close(); return nil })
		}
	}
}

// apply puts a config in force, given the outlet of each route. When it returns, whatever the
// config no longer has starts no new flush. It waits for no flush, database or destination.
func (r *relay) apply(cfg *config.Config, outlets []*outlet) {
	for _, warning := range cfg.Warnings {
		r.Logger.Warn().Msg(warning)
	}
	for name, s := range r.sources {
		if !slices.ContainsFunc(cfg.Databases, func(db config.Database) bool { return db.Name == name && db.SameOutbox(s.db) }) {
			s.stop()
			delete(r.sources, name)
		}
	}
	for _, db := range cfg.Databases {
		var routes []route
		for i, each := range cfg.Routes {
			if each.RunsOn(db.Name) {
				routes = append(routes, route{Route: each, outlet: outlets[i], except: cfg.Exceptions(db.Name, each)})
			}
		}
		if s := r.sources[db.Name]; s != nil {
			s.logins.replace(db)
			s.setRoutes(routes)
		} else {
			r.sources[db.Name] = r.startSource(db, routes)
		}
	}
	r.closeOutlets(r.outlets, outlets)
	r.outlets, r.fromFile = outlets, cfg.FromFile
}
