//go:build linux

package crash

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

const fleetSize, thisBuild = 3, "/proc/self/exe"

// process is one life of a worker.
type process struct {
	serial int
	lease  time.Duration
	cmd    *exec.Cmd
	input  io.Writer
	// busy gets a signal for each event, and pausedAt the event of a pause.
	busy          chan struct{}
	pausedAt      chan event
	ready, exited chan struct{}
	// wasKilled may be read once the process has exited.
	wasKilled bool
	// doomed is set before an intended SIGKILL.
	doomed atomic.Bool
}

// tell is lost on a process that has ended.
func (p *process) tell(c command) { _, _ = fmt.Fprintln(p.input, c) }

func (p *process) kill() {
	p.doomed.Store(true)
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// fleet keeps workers running, and replaces each that ends.
type fleet struct {
	t       *testing.T
	journal *journal
	log     *os.File

	mu       sync.Mutex
	settings settings
	// programs has the binary of each seat.
	programs [fleetSize]string
	current  [fleetSize]*process
	serial   int
	stopping bool
	seats    sync.WaitGroup
}

func (f *fleet) start() {
	f.stopping = false
	for seat := range fleetSize {
		p := f.spawn(seat)
		f.seats.Go(func() {
			for ; p != nil; p = f.spawn(seat) {
				if <-p.exited; !p.doomed.Load() {
					time.Sleep(100 * time.Millisecond)
				}
			}
		})
	}
}

// change edits the settings or the programs of the workers to come.
func (f *fleet) change(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit()
}

// at returns the latest process in a seat, which may have ended.
func (f *fleet) at(seat int) *process {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.current[seat]
}

func (f *fleet) tell(c command) {
	for seat := range fleetSize {
		f.at(seat).tell(c)
	}
}

// end applies how to every worker, and waits until all are gone.
func (f *fleet) end(how func(*process)) {
	f.mu.Lock()
	f.stopping = true
	f.mu.Unlock()
	for seat := range fleetSize {
		how(f.at(seat))
	}
	f.seats.Wait()
}

func (f *fleet) drain() {
	f.end(func(p *process) {
		p.tell(stop)
		hung := time.AfterFunc(*patience, func() { _ = p.cmd.Process.Signal(syscall.SIGQUIT) }) // logs the stacks
		f.seats.Go(func() {
			<-p.exited
			hung.Stop()
		})
	})
}

func (f *fleet) spawn(seat int) *process {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopping {
		return nil
	}
	encoded, _ := json.Marshal(f.settings)
	cmd := exec.Command(f.programs[seat])
	cmd.Env = append(os.Environ(), workerVariable+"="+string(encoded), "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	// A stopped process in our own group could get the whole group a SIGHUP.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Stderr = struct{ io.Writer }{f.log} // through a pipe, which no file size limit binds
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, cmd.Start()); err != nil {
		panic(err)
	}
	f.serial++
	p := &process{
		serial: f.serial, lease: f.settings.Lease, cmd: cmd, input: input, busy: make(chan struct{}), pausedAt: make(chan event, 1),
		ready: make(chan struct{}), exited: make(chan struct{}),
	}
	f.current[seat] = p
	go f.follow(p, output)
	return p
}

func (f *fleet) follow(p *process, output io.Reader) {
	defer close(p.exited)
	for lines := bufio.NewScanner(output); lines.Scan(); {
		var e event
		if err := json.Unmarshal(lines.Bytes(), &e); err != nil {
			f.t.Errorf("worker %d wrote %q", p.serial, lines.Text())
		}
		switch f.journal.record(e); e.Kind {
		case started:
			close(p.ready)
		case paused:
			p.pausedAt <- e
		case killed, killerStruck, diedAfterCommit, diedInPurge:
			p.doomed.Store(true)
			p.wasKilled = p.wasKilled || e.Kind == killed
		}
		select {
		case p.busy <- struct{}{}:
		default:
		}
	}
	err := p.cmd.Wait()
	switch code := p.cmd.ProcessState.ExitCode(); {
	case code == exitUnavailable:
		f.journal.add(callFailed)
	case code > 0 || code < 0 && !p.doomed.Load():
		f.t.Errorf("worker %d crashed by itself: %v", p.serial, err)
	}
}
