package testserver

import (
	"cmp"
	"os"
	"os/exec"
	"syscall"
)

// tieToParent gives a favoured server a session of its own, since Linux shares the cores among sessions first.
func tieToParent(cmd *exec.Cmd, isFavoured bool) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: isFavoured, Setpgid: !isFavoured, Pdeathsig: syscall.SIGKILL}
}

func killGroup(p *os.Process) { _ = syscall.Kill(-p.Pid, syscall.SIGKILL) }

// DropRoot makes a command run as the user "nobody" if this process is root.
func DropRoot(cmd *exec.Cmd) {
	if os.Getuid() == 0 {
		cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
}

// favour is allowed only to root, and others do without.
func favour(p *os.Process) { _ = syscall.Setpriority(syscall.PRIO_PROCESS, p.Pid, -5) }
