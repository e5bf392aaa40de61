package localproc

import (
	"fmt"
	"os/exec"
	"path/filepath"
)

// Find looks for a program on PATH, then in dirs, then where servers are installed off a user's PATH.
// Its error wraps exec.ErrNotFound.
func Find(name string, dirs ...string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	for _, group := range [][]string{dirs, {"/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin"}} {
		for _, dir := range group {
			if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
				return path, nil
			}
		}
	}
	return "", fmt.Errorf("%s is not installed: %w", name, exec.ErrNotFound)
}
