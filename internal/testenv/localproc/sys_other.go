//go:build !unix

package localproc

import (
	"errors"
	"syscall"
)

// The command links this package, and has to build everywhere.
var errNotUnix = errors.New("throwaway servers need Linux, macOS or another Unix")

func childAttr(bool) (*syscall.SysProcAttr, error) { return nil, errNotUnix }

func handOver(string) error { return errNotUnix }

func signalGroup(int, syscall.Signal) error { return errNotUnix }
