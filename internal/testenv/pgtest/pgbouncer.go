package pgtest

import (
	"context"
	"fmt"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
)

const pgbouncerConfig = `[databases]
* = host=%s port=%s

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = trust
auth_file = users.txt
pool_mode = %s
max_client_conn = 500
ignore_startup_parameters = extra_float_digits
`

// PgBouncer starts a real PgBouncer in transaction mode in front of databaseURL, and returns the URL through it.
// Before version 1.21 it has no prepared statements, so pgx needs a default_query_exec_mode that uses none.
func PgBouncer(t testing.TB, databaseURL string) string {
	t.Helper()
	return PgBouncerIn(t, "transaction", databaseURL)
}

// PgBouncerIn is [PgBouncer] with a pool_mode of the caller's choice.
func PgBouncerIn(t testing.TB, poolMode, databaseURL string) string {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("start PgBouncer: %v", err)
		}
	}
	path, err := localproc.Find("pgbouncer")
	if err != nil {
		Missing(t, err)
	}
	port, err := localproc.FreePort()
	must(err)
	dir, err := localproc.TempDir("pgbouncer")
	must(err)
	t.Cleanup(func() { must(dir.Remove()) })

	u := parse(t, databaseURL)
	password, _ := u.User.Password()
	_, err = dir.WriteFile("users.txt", fmt.Sprintf("%q %q\n", u.User.Username(), password))
	must(err)
	config, err := dir.WriteFile("pgbouncer.ini", fmt.Sprintf(pgbouncerConfig, u.Hostname(), u.Port(), port, poolMode))
	must(err)

	process, err := localproc.Start(localproc.Spec{Path: path, Args: []string{config}, Dir: dir.Path, Unprivileged: true})
	must(err)
	t.Cleanup(process.Stop)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	must(process.WaitUntil(ctx, func() bool { return localproc.Listening(port) }))

	u.Host = localproc.Addr(port)
	return u.String()
}
