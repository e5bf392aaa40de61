// Package pgtest gives tests a real PostgreSQL: one server per test binary, and a
// schema or database per test. A package that uses it calls [Main] from its
// TestMain, which stops the server and fails on leaked goroutines.
//
// Tests run in parallel on the shared server, so each keeps to its own [Schema] or
// [Database]. One that crashes or reconfigures a server starts its own with
// [Server]. DATABASE_URL is never used.
//
// Where PostgreSQL is not installed a test is skipped, except with CI=true, where
// it fails: a run that tested nothing must not pass.
package pgtest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
)

// patience is generous because it only ever delays a failure.
const patience = 60 * time.Second

var shared struct {
	once   sync.Once
	server *localpg.Server
	err    error
}

// Main is a TestMain: it runs the tests, stops the shared server, fails on leaked goroutines, and exits.
func Main(m *testing.M, leakOptions ...goleak.Option) {
	// Tests mostly wait for a server or a timer, so Go's default of one for each processor is too few.
	Parallel(12)
	code := m.Run()
	var err error
	if shared.server != nil {
		err = shared.server.Stop()
	}
	if code == 0 && err == nil {
		err = goleak.Find(leakOptions...)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "pgtest:", err)
		code = 1
	}
	os.Exit(code)
}

// Parallel is for a TestMain. It sets how many tests run at once, unless an earlier call or -parallel does.
func Parallel(tests int) {
	const name = "test.parallel"
	isSet := false
	flag.Visit(func(f *flag.Flag) { isSet = isSet || f.Name == name })
	if !isSet {
		_ = flag.Set(name, strconv.Itoa(tests)) // The flag exists, and takes any number.
	}
}

// Shared returns the test binary's server, starting it at first use. It is for examples, which have no testing.TB.
func Shared() (*localpg.Server, error) {
	shared.once.Do(func() {
		shared.server, shared.err = start(localpg.Config{Settings: map[string]string{
			"max_connections":           "500",
			"max_prepared_transactions": "20",
		}})
	})
	return shared.server, shared.err
}

// URL returns the URL of the database that the binary's tests share.
func URL(t testing.TB) string {
	t.Helper()
	return sharedServer(t).URL()
}

// Bin returns the path of one of the server's programs, such as psql.
func Bin(t testing.TB, name string) string {
	t.Helper()
	return sharedServer(t).Bin(name)
}

// Server starts a server for this test alone, to crash or reconfigure.
func Server(t testing.TB, config localpg.Config) *localpg.Server {
	t.Helper()
	server, err := start(config)
	checkStarted(t, err)
	t.Cleanup(func() {
		if err := server.Stop(); err != nil {
			t.Errorf("stop PostgreSQL: %v", err)
		}
	})
	return server
}

// Missing skips a test whose server is not installed. With CI=true it fails the test.
func Missing(t testing.TB, err error) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(err)
	}
	t.Skip(err)
}

// Eventually waits for state that has no event, and fails the test if cond is not true within a minute.
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %v waiting for %s", patience, what)
		}
		time.Sleep(pause)
	}
}

func sharedServer(t testing.TB) *localpg.Server {
	t.Helper()
	server, err := Shared()
	checkStarted(t, err)
	return server
}

func start(config localpg.Config) (*localpg.Server, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	defer cancel()
	if cache, err := os.UserCacheDir(); err == nil {
		config.Cache = filepath.Join(cache, "pgoutbox-tests")
	}
	return localpg.Start(ctx, config)
}

func checkStarted(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, localpg.ErrNotInstalled) {
		Missing(t, err)
	}
	if err != nil {
		t.Fatalf("start PostgreSQL: %v", err)
	}
}
