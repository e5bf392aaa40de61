package localpg

import (
	"context"
	"errors"
	"strconv"
	"syscall"

	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
)

// Crash ends the server at once, with no checkpoint: WAL that is still in memory is lost, and the next start
// runs crash recovery. The server stays down until Restart.
func (s *Server) Crash(ctx context.Context) error { return s.shutDown(ctx, syscall.SIGQUIT) }

// Restart starts the server again on the same port, first shutting it down cleanly if it is running.
func (s *Server) Restart(ctx context.Context) error {
	if err := s.shutDown(ctx, syscall.SIGINT); err != nil {
		return err
	}
	return s.launch(ctx)
}

func (s *Server) shutDown(ctx context.Context, sig syscall.Signal) error {
	process := s.current()
	if err := process.Signal(sig); err != nil && !errors.Is(err, syscall.ESRCH) {
		return err
	}
	select {
	case <-process.Done():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// StartStandby clones s and starts the clone as a streaming hot standby, with name as its application_name.
// It is asynchronous until synchronous_standby_names on s names it, and it has a copy of the settings of s.
func (s *Server) StartStandby(ctx context.Context, name string) (*Server, error) {
	standby := &Server{config: s.config, bin: s.bin}
	return standby.create(ctx, func() error {
		backup := standby.command("pg_basebackup", "--pgdata", standby.Dir(),
			"--host=127.0.0.1", "--port", strconv.Itoa(s.port), "--username", superuser,
			"--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest")
		backup.Env = append(backup.Env, "PGAPPNAME="+name)
		return localproc.Run(ctx, backup)
	})
}

// Promote makes a standby a primary, and waits until it accepts writes.
func (s *Server) Promote(ctx context.Context) error {
	return localproc.Run(ctx, s.command("pg_ctl", "promote", "--wait", "--pgdata", s.Dir()))
}
