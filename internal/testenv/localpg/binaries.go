package localpg

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

const binEnv = "PGOUTBOX_POSTGRES_BIN"

// ErrNotInstalled is returned by Start when no server binaries can be had. Its text says what to install.
var ErrNotInstalled = errors.New("no PostgreSQL server is installed: run `apt-get install postgresql` or `brew install postgresql@18`")

var usualPlaces = []string{
	"/usr/lib/postgresql/[1-9][0-9]/bin",
	"/usr/pgsql-*/bin",
	"/opt/homebrew/opt/postgresql*/bin",
	"/usr/local/opt/postgresql*/bin",
	"/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
	"/Applications/Postgres.app/Contents/Versions/latest/bin",
	"/usr/local/pgsql/bin",
}

// findBinaries sets s.bin, downloading into the server's directory as a last resort.
func (s *Server) findBinaries(ctx context.Context) error {
	if dir := os.Getenv(binEnv); dir != "" {
		if !hasServer(dir) {
			return fmt.Errorf("%s is %q, which does not hold initdb and postgres", binEnv, dir)
		}
		var err error
		s.bin, err = filepath.Abs(dir)
		return err
	}
	if s.bin = installed(); s.bin != "" {
		return nil
	}
	if s.config.Download == nil {
		return ErrNotInstalled
	}
	home := filepath.Join(s.dir.Path, "postgresql")
	if err := s.config.Download(ctx, home); err != nil {
		return fmt.Errorf("%w (a download failed: %w)", ErrNotInstalled, err)
	}
	s.bin = filepath.Join(home, "bin")
	return s.dir.HandOver()
}

func installed() string {
	if initdb, err := exec.LookPath("initdb"); err == nil {
		// The other programs are beside the link's target.
		if target, err := filepath.EvalSymlinks(initdb); err == nil && hasServer(filepath.Dir(target)) {
			return filepath.Dir(target)
		}
	}
	for _, pattern := range usualPlaces {
		dirs, _ := filepath.Glob(pattern)
		for _, dir := range slices.Backward(dirs) { // newest first
			if hasServer(dir) {
				return dir
			}
		}
	}
	return ""
}

// hasServer tells a full installation from a client-only one.
func hasServer(dir string) bool {
	_, noInitdb := os.Stat(filepath.Join(dir, "initdb"))
	_, noPostgres := os.Stat(filepath.Join(dir, "postgres"))
	return noInitdb == nil && noPostgres == nil
}
