// Package localpg runs a throwaway real PostgreSQL, for tests and for "pgoutbox
// demo". A [Server] can also be crashed, restarted, cloned as a standby and
// promoted. Most tests want package pgtest, which shares one server among them.
//
// A server listens only on 127.0.0.1, and keeps its files in a temporary directory.
// Both go away with the program that started it. PostgreSQL refuses to run as
// root, so under root it runs as the user nobody.
//
// The binaries come from $PGOUTBOX_POSTGRES_BIN, PATH, the usual places, and last Config.Download.
//
// There is one lock, Server.mu, for the current process, which a restart replaces.
// It is never held while waiting or while taking another lock.
package localpg

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
)

const superuser = "postgres"

var initdbFlags = []string{"--username", superuser, "--encoding=UTF8", "--locale=C", "--no-sync"}

// Config describes a server. The zero value is a fast one for tests.
type Config struct {
	// Durable keeps fsync on.
	Durable bool
	// Settings go into postgresql.conf, so ALTER SYSTEM can override them.
	Settings map[string]string
	// Password is the superuser's. Without one, every role is trusted on loopback.
	Password string
	// Cache is a directory that keeps a new cluster for later servers to copy, to spare them initdb.
	// A server with a Password does not use it.
	Cache string
	// Download installs PostgreSQL in dir when the machine has none. Programs for people pass download.Postgres;
	// it is not the default, because our tests' imports reach the go.sum of every user of the library.
	Download func(ctx context.Context, dir string) error
}

// Server is a running PostgreSQL. It goes away with the program even if Stop is never called.
type Server struct {
	config Config
	bin    string
	dir    *localproc.Dir
	port   int

	mu      sync.Mutex
	process *localproc.Process
}

// Start creates a cluster and waits until it accepts connections. ctx bounds only the start.
func Start(ctx context.Context, config Config) (*Server, error) {
	s := &Server{config: config}
	return s.create(ctx, func() error {
		if err := s.findBinaries(ctx); err != nil {
			return err
		}
		initialize := s.initdb
		if config.Cache != "" && config.Password == "" {
			initialize = s.initFromCache
		}
		if err := initialize(ctx); err != nil {
			return err
		}
		return s.configure()
	})
}

// create starts s on the data directory that fill makes.
func (s *Server) create(ctx context.Context, fill func() error) (_ *Server, err error) {
	if s.dir, err = localproc.TempDir("postgres"); err != nil {
		return nil, err
	}
	if err = fill(); err == nil {
		err = s.launchOnFreePort(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	return s, nil
}

func (s *Server) initdb(ctx context.Context) error {
	args := append([]string{"--pgdata", s.Dir()}, initdbFlags...)
	if s.config.Password == "" {
		args = append(args, "--auth=trust")
	} else {
		file, err := s.dir.WriteFile("password", s.config.Password)
		if err != nil {
			return err
		}
		args = append(args, "--auth=scram-sha-256", "--pwfile", file)
	}
	return localproc.Run(ctx, s.command("initdb", args...))
}

func (s *Server) configure() error {
	settings := map[string]string{"listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
	if !s.config.Durable {
		settings["fsync"], settings["wal_init_zero"] = "off", "off"
	}
	maps.Copy(settings, s.config.Settings)

	file := filepath.Join(s.Dir(), "postgresql.conf")
	conf, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	escape := strings.NewReplacer(`'`, `''`, `\`, `\\`)
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		conf = fmt.Appendf(conf, "%s = '%s'\n", name, escape.Replace(settings[name]))
	}
	return os.WriteFile(file, conf, 0o600)
}

func (s *Server) launchOnFreePort(ctx context.Context) (err error) {
	for range 3 { // another program may take the port first
		if s.port, err = localproc.FreePort(); err != nil {
			return err
		}
		if err = s.launch(ctx); err == nil || !strings.Contains(err.Error(), "could not bind") {
			break
		}
	}
	return err
}

func (s *Server) launch(ctx context.Context) error {
	spec := s.command("postgres", "-D", s.Dir(), "-p", strconv.Itoa(s.port))
	spec.StopSignal = syscall.SIGQUIT // immediate shutdown; unlike SIGKILL it ends the backends and frees shared memory
	process, err := localproc.Start(spec)
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.process = process
	s.mu.Unlock()
	return process.WaitUntil(ctx, func() bool { return s.ready(process.PID()) })
}

// ready reads the status line of postmaster.pid, as pg_ctl does.
func (s *Server) ready(pid int) bool {
	const statusLine = 7
	content, _ := os.ReadFile(filepath.Join(s.Dir(), "postmaster.pid"))
	lines := strings.Split(string(content), "\n")
	return len(lines) > statusLine && lines[0] == strconv.Itoa(pid) && strings.TrimSpace(lines[statusLine]) == "ready"
}

func (s *Server) command(name string, args ...string) localproc.Spec {
	// The user's PG* variables are about some other server.
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PG") })
	env = append(env, "LC_ALL=C", "HOME="+s.dir.Path, "PGPASSWORD="+s.config.Password)
	return localproc.Spec{Path: s.Bin(name), Args: args, Env: env, Dir: s.dir.Path, Unprivileged: true}
}

func (s *Server) current() *localproc.Process {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.process
}

// URL connects to the postgres database as the superuser.
func (s *Server) URL() string {
	user := url.User(superuser)
	if s.config.Password != "" {
		user = url.UserPassword(superuser, s.config.Password)
	}
	u := url.URL{Scheme: "postgres", User: user, Host: localproc.Addr(s.port), Path: "/postgres", RawQuery: "sslmode=disable"}
	return u.String()
}

// Port stays the same across restarts.
func (s *Server) Port() int { return s.port }

// Dir returns the data directory.
func (s *Server) Dir() string { return filepath.Join(s.dir.Path, "data") }

// Bin returns the path of one of the server's programs, such as psql.
func (s *Server) Bin(name string) string { return filepath.Join(s.bin, name) }

// Log returns what the server has logged since it last started.
func (s *Server) Log() string { return s.current().Output() }

// Stop ends the server and removes its files. It may be called twice.
func (s *Server) Stop() error {
	if process := s.current(); process != nil {
		process.Stop()
	}
	return s.dir.Remove()
}
