package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"
)

const startLimit = 3 * time.Minute

// Command describes a child process.
type Command struct {
	Path string
	Args []string
	// Env is added to this process's environment.
	Env []string
	Dir string
	// Unprivileged runs the command as the user "nobody" if this process is root.
	// Give it a folder from [UnprivilegedDir].
	Unprivileged bool
	// Favoured gives a server the cores ahead of the tests that flood it, which could
	// otherwise make it miss their deadlines.
	Favoured bool
	// Ready is polled until it returns nil. Nil means ready at once.
	Ready func() error
}

// Process is a running [Command]. Its methods may be called from any goroutine.
type Process struct {
	tb      testing.TB
	command Command
	logPath string

	mu     sync.Mutex
	child  *os.Process
	exited chan struct{}
}

// Start runs a command and waits until it is ready. The process and its
// children are killed when the test ends. On Linux the process itself also dies
// with a test binary that crashes, so a wrapper script must exec its server.
func Start(tb testing.TB, c Command) *Process {
	tb.Helper()
	p := &Process{tb: tb, command: c, logPath: filepath.Join(tb.TempDir(), "output.log")}
	tb.Cleanup(p.Kill)
	if err := p.start(); err != nil {
		tb.Fatal(err)
	}
	return p
}

// nobody is the id of the user and the group that own nothing.
const nobody = 65534

// Dir returns the folder that the process runs in, where a server keeps its data.
func (p *Process) Dir() string { return p.command.Dir }

// UnprivilegedDir returns a temporary folder that an unprivileged command owns.
func UnprivilegedDir(tb testing.TB) string {
	tb.Helper()
	dir, err := os.MkdirTemp("", "sagabus-test-") // only its owner may enter tb.TempDir
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	if os.Getuid() == 0 {
		if err := os.Chown(dir, nobody, nobody); err != nil {
			tb.Fatal(err)
		}
	}
	return dir
}

// Kill ends the process and its children without warning, and waits for it.
// A process that has ended is left alone.
func (p *Process) Kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.kill()
}

// Restart kills the process if it runs, starts the same command again and
// waits until it is ready. If that fails, so does the test.
func (p *Process) Restart() {
	p.tb.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.kill()
	if err := p.start(); err != nil {
		p.tb.Error(err)
	}
}

// Signal sends a signal to the process, for example to pause or drain it.
func (p *Process) Signal(sig os.Signal) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.child.Signal(sig)
}

// Exited returns a channel that is closed when the current run has ended.
func (p *Process) Exited() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.exited
}

// Output returns what all runs wrote to standard output and standard error.
func (p *Process) Output() string {
	output, _ := os.ReadFile(p.logPath)
	return string(output)
}

func (p *Process) kill() {
	if p.child == nil {
		return
	}
	select {
	case <-p.exited:
	default:
		killGroup(p.child)
		<-p.exited
	}
}

func (p *Process) start() error {
	log, err := os.OpenFile(p.logPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(p.command.Path, p.command.Args...)
	cmd.Env = append(os.Environ(), p.command.Env...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.command.Dir, log, log
	tieToParent(cmd, p.command.Favoured)
	if p.command.Unprivileged {
		DropRoot(cmd)
	}

	started, exited := make(chan error), make(chan struct{})
	go func() {
		// Linux ties the child to the thread that started it, not the process.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // being killed is the normal end
			killGroup(cmd.Process)
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	if p.child, p.exited = cmd.Process, exited; p.command.Favoured {
		favour(p.child)
	}
	return p.awaitReady()
}

func (p *Process) awaitReady() error {
	if p.command.Ready == nil {
		return nil
	}
	deadline := time.Now().Add(startLimit)
	for {
		err := p.command.Ready()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%s is not ready after %s: %w\n%s", p.command.Path, startLimit, err, p.Output())
		}
		select {
		case <-p.exited:
			return fmt.Errorf("%s ended before it was ready:\n%s", p.command.Path, p.Output())
		case <-time.After(25 * time.Millisecond):
		}
	}
}
