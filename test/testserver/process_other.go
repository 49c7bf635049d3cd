//go:build !linux

package testserver

import (
	"os"
	"os/exec"
)

func tieToParent(*exec.Cmd, bool) {}

func killGroup(p *os.Process) { _ = p.Kill() }

// DropRoot does nothing here: run the tests as an ordinary user.
func DropRoot(*exec.Cmd) {}

func favour(*os.Process) {}
