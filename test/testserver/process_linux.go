package testserver

import (
	"cmp"
	"os"
	"os/exec"
	"syscall"
)

func tieToParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

func killGroup(p *os.Process) { _ = syscall.Kill(-p.Pid, syscall.SIGKILL) }

// DropRoot makes a command run as the user "nobody" if this process is root.
func DropRoot(cmd *exec.Cmd) {
	if os.Getuid() == 0 {
		cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
}

// Favour gives a server of one thread its core ahead of the tests that flood it, which
// could otherwise make it miss their requests' deadlines. Only root may, and others do without.
func (p *Process) Favour() {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = syscall.Setpriority(syscall.PRIO_PROCESS, p.child.Pid, -5)
}
