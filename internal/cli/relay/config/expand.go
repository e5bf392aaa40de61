package config

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	reference = regexp.MustCompile(`\$\$\{|\$\{[^}]*\}?`)
	variable  = regexp.MustCompile(`(?s)^\$\{([A-Za-z_][A-Za-z0-9_]*)(:-.*)?\}$`)
)

// expand replaces ${NAME}, ${NAME:-default} and ${file:PATH} in one value. It
// runs after parsing, so that what a variable holds is never read as YAML.
func (l *loader) expand(text string) (string, error) {
	var first error
	text = reference.ReplaceAllStringFunc(text, func(ref string) string {
		replacement, err := l.resolve(ref)
		if first == nil {
			first = err
		}
		// Secrets that pass through files tend to keep a final line end.
		return strings.TrimRight(replacement, "\r\n")
	})
	return text, first
}

func (l *loader) resolve(ref string) (string, error) {
	if ref == "$${" {
		return "${", nil
	}
	if path, ok := strings.CutPrefix(ref, "${file:"); ok && strings.HasSuffix(path, "}") {
		content, err := l.readReferencedFile(strings.TrimSuffix(path, "}"))
		return strings.TrimPrefix(string(content), "\ufeff"), err
	}
	parts := variable.FindStringSubmatch(ref)
	if parts == nil {
		return "", errors.New(`want ${NAME}, ${NAME:-default} or ${file:PATH}; write "$${" for a plain "${"`)
	}
	if content, _ := l.src.LookupEnv(parts[1]); content != "" {
		return content, nil
	}
	if fallback, ok := strings.CutPrefix(parts[2], ":-"); ok {
		return fallback, nil
	}
	return "", fmt.Errorf("the environment variable %s is not set, or is empty", parts[1])
}

// path resolves a relative path against the config file's directory.
func (l *loader) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(filepath.Dir(l.src.FileName), name)
}

func (l *loader) readReferencedFile(name string) ([]byte, error) {
	// The error would quote it, and a private key is one of the things that get pasted here.
	if strings.Contains(name, "-----BEGIN") {
		return nil, errors.New("want the path of a file, not its content")
	}
	path := l.path(name)
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	content, err := os.ReadFile(path)
	if err == nil && len(bytes.TrimSpace(content)) == 0 {
		if l.first == nil {
			l.emptyFiles = append(l.emptyFiles, path)
		} else if !slices.Contains(l.first.emptyFiles, path) {
			return nil, fmt.Errorf("%s has become empty", path) // Someone may be writing it just now.
		}
	}
	l.inputs, l.readFiles = append(l.inputs, input{path, string(content)}), true
	return content, err
}
