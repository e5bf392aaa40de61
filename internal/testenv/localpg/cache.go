package localpg

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// initFromCache fills the data directory with a copy of what initdb made for an earlier server,
// which takes a tenth of the time. The first server runs initdb, and leaves that copy behind.
func (s *Server) initFromCache(ctx context.Context) error {
	program, err := os.Stat(s.Bin("postgres"))
	if err != nil {
		return err
	}
	// An upgraded installation gets a copy of its own.
	installation := sha256.Sum256(fmt.Append(nil, s.bin, program.Size(), program.ModTime().UnixNano(), initdbFlags))
	cached := filepath.Join(s.config.Cache, fmt.Sprintf("cluster-%x", installation[:8]))
	if _, err := os.Stat(cached); err != nil {
		if err := s.initdb(ctx); err != nil {
			return err
		}
		_ = saveCopy(s.Dir(), cached) // If that fails, the next server runs initdb too.
		return nil
	}
	// PostgreSQL refuses a data directory that others may enter.
	if err := os.Mkdir(s.Dir(), 0o700); err != nil {
		return err
	}
	if err := os.CopyFS(s.Dir(), os.DirFS(cached)); err != nil {
		return err
	}
	return s.dir.HandOver()
}

// saveCopy makes the copy appear all at once, since other programs may be looking for it.
func saveCopy(from, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	partial, err := os.MkdirTemp(filepath.Dir(to), "partial-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(partial) }()
	if err := os.CopyFS(partial, os.DirFS(from)); err != nil {
		return err
	}
	return os.Rename(partial, to)
}
