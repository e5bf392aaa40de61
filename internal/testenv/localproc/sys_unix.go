//go:build unix

package localproc

import (
	"fmt"
	"os"
	"os/user"
	"strconv"
	"sync"
	"syscall"
)

// unprivilegedUser is nil unless we are root.
var unprivilegedUser = sync.OnceValues(func() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, fmt.Errorf("find a user other than root: %w", err)
	}
	uid, err := strconv.ParseInt(nobody.Uid, 10, 64)
	if err != nil {
		return nil, err
	}
	gid, err := strconv.ParseInt(nobody.Gid, 10, 64)
	if err != nil {
		return nil, err
	}
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, nil
})

func childAttr(unprivileged bool) (attr *syscall.SysProcAttr, err error) {
	attr = &syscall.SysProcAttr{Setpgid: true}
	if unprivileged {
		attr.Credential, err = unprivilegedUser()
	}
	return attr, err
}

func handOver(path string) error {
	owner, err := unprivilegedUser()
	if owner == nil {
		return err
	}
	return os.Lchown(path, int(owner.Uid), int(owner.Gid))
}

func signalGroup(pid int, sig syscall.Signal) error { return syscall.Kill(-pid, sig) }
