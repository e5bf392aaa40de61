package localpg

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestDownloadIsTheLastResort(t *testing.T) {
	bin := installed()
	if bin == "" {
		t.Skip("needs an installation to stand in for the download")
	}
	places := usualPlaces
	t.Cleanup(func() { usualPlaces = places })
	usualPlaces = nil
	t.Setenv(binEnv, "")
	t.Setenv("PATH", "/bin")
	if installed() != "" {
		t.Skip("cannot hide an installation in /bin")
	}

	offline := errors.New("offline")
	_, err := Start(t.Context(), Config{Download: func(context.Context, string) error { return offline }})
	if !errors.Is(err, ErrNotInstalled) || !errors.Is(err, offline) {
		t.Fatalf("got %v, want ErrNotInstalled with the download's error", err)
	}

	server, err := Start(t.Context(), Config{Download: func(_ context.Context, dir string) error {
		return os.Symlink(filepath.Dir(bin), dir)
	}})
	if err != nil {
		t.Fatal(err)
	}
	if err := server.Stop(); err != nil {
		t.Fatal(err)
	}
}
