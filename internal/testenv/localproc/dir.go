package localproc

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

// Dir is a temporary directory. It lasts until Remove, or until the program ends or drops the Dir.
type Dir struct {
	Path    string
	dismiss func()
}

// TempDir makes a private directory that an Unprivileged child can write to.
func TempDir(name string) (*Dir, error) {
	path, err := os.MkdirTemp("", "pgoutbox-"+name+"-")
	if err != nil {
		return nil, err
	}
	dog, err := startWatchdog(removeDirScript, path)
	if err != nil {
		return nil, errors.Join(err, os.Remove(path))
	}
	dir := &Dir{Path: path, dismiss: sync.OnceFunc(dog.dismiss)}
	if err := dir.HandOver(); err != nil {
		return nil, errors.Join(err, dir.Remove())
	}
	return dir, nil
}

// WriteFile writes a file that an Unprivileged child can read, and returns its path.
func (d *Dir) WriteFile(name, content string) (string, error) {
	path := filepath.Join(d.Path, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		return "", err
	}
	return path, handOver(path)
}

// HandOver gives everything in the directory to the user that Unprivileged children run as.
func (d *Dir) HandOver() error {
	return filepath.WalkDir(d.Path, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return handOver(path)
	})
}

// Remove deletes the directory. It may be called twice.
func (d *Dir) Remove() error {
	defer d.dismiss()
	return os.RemoveAll(d.Path)
}
